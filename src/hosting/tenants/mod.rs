//! Tenants: what is stored about each, and how one is created and destroyed.
//!
//! The `database` says who the tenants are, and the gateway can write it. How a tenant is run (its
//! backend, policy and uid) is in its `record`, which only the operator can write.

mod backend;
mod config;
mod control;
pub(super) mod copying;
pub(super) mod database;
mod disk;
mod error;
mod hosting_dir;
mod inspection;
mod kept_audit;
mod key_record;
mod lifecycle;
mod log;
mod name;
mod pile;
mod processes;
mod record;
mod runs;
mod sandbox_dir;
mod state_path;
mod status;
mod tenant_dir;
pub(super) mod walk;

pub(super) use backend::Backend;
pub(crate) use backend::{FetchBounds, PileAction};
pub(super) use config::TenantConfig;
pub(crate) use config::{hosting_policy, lasting_name};
pub(crate) use database::{Credential, Label, TenantCredential, TenantSecret, now, timestamp};
pub(crate) use error::HostingError;
pub(super) use error::IoContext;
pub(crate) use hosting_dir::{GATEWAY_UID, HostingDir};
pub(crate) use inspection::{Detail, LogPosition, Usage};
pub(super) use inspection::{Ending, Inspection, LogPart};
pub(super) use key_record::KeyRecord;
pub(crate) use lifecycle::{DestroyOptions, Placement, Tenants};
pub(crate) use name::TenantName;
pub(super) use pile::Pile;
pub(crate) use processes::ProcessKind;
pub(super) use processes::ProcessLock;
pub(crate) use record::{BackendKind, LimaVm, Remote, SshHost};
pub(super) use record::{Phase, SandboxOrigin, TenantRecord};
pub(crate) use status::TenantStatus;
pub(super) use tenant_dir::TenantDir;
