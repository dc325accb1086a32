//! Linux: namespaces for the view, Landlock and seccomp for the kernel policy.

mod guard;
pub(crate) mod hosting;
pub(crate) mod identity;
pub(crate) mod landlock;
pub(crate) mod launcher;
pub(crate) mod limits;
pub(crate) mod mounts;
mod network;
mod own_process;
pub(crate) mod processes;
pub(crate) mod seccomp;
mod session;
mod stage;
pub(crate) mod sys;

pub(crate) use own_process::{confine_self, leave_the_client};
pub(crate) use sys::fork;
