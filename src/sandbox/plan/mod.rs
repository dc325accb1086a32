//! The plan: what a session sees and who it is, worked out from the policy and this host.
//!
//! `data` is the result, and `make` the steps that lead to it. Every host path that a session sees
//! beside its roots has passed through `grants`.

mod data;
mod devices;
mod environment;
mod grants;
#[cfg(any(target_os = "linux", target_os = "freebsd"))]
mod home_file;
mod layered;
#[cfg(any(target_os = "linux", target_os = "freebsd"))]
mod logins;
mod make;
mod packaged;
mod preferences;
mod programs;
mod stores;
mod system;
mod toolchains;
mod user;

pub(crate) use data::{Access, Grant, HOME, Plan};
#[cfg(test)]
pub(super) use data::{KERNEL_POLICY_IS_OFF, LEAK};
pub(crate) use devices::Device;
pub(crate) use layered::{LayerFolders, Layered};
#[cfg(any(target_os = "linux", target_os = "freebsd"))]
pub(super) use logins::Logins;
pub(crate) use make::PlanInputs;
pub(crate) use stores::store_paths;
#[cfg(target_os = "linux")]
pub(crate) use {
    data::{HostView, Layer, Sources},
    user::{choose as choose_user, make_folders},
};
