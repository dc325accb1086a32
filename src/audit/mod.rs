//! Audit events and their hash chain.
#![forbid(unsafe_code)]

mod ambient;
mod caller;
mod chain;
mod event;
mod log;
mod record;
mod redact;
mod roots;
pub(crate) mod storage;

pub(crate) use caller::Caller;
pub(crate) use event::Event;
pub(crate) use log::Log;
pub(crate) use record::Record;
pub(crate) use redact::{may_hold_secret, redact};
pub(crate) use roots::RootsByProcess;
