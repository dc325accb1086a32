//! Linux: namespaces for the view, Landlock and seccomp for the kernel policy.

pub(super) mod cover;
pub(crate) mod hosting;
pub(crate) mod identity;
pub(crate) mod landlock;
pub(crate) mod limits;
pub(crate) mod mounts;
mod own_process;
pub(crate) mod processes;
pub(crate) mod seccomp;
mod session;
mod site;
mod stage;
pub(crate) mod sys;
mod watcher;

pub(crate) use own_process::confine_self;
pub(super) use rustix::pty::ioctl_tiocgptpeer as terminal_peer;
pub(super) use site::Site;
pub(super) use stage::Stage;
pub(super) use watcher::Watcher;

pub(super) use super::native::launcher;
