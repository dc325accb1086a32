//! Linux: namespaces for the view, Landlock and seccomp for the kernel policy.

pub(super) mod cover;
pub(crate) mod hosting;
pub(crate) mod identity;
pub(crate) mod landlock;
pub(crate) mod limits;
pub(crate) mod mounts;
mod own_process;
pub(crate) mod processes;
mod reader;
pub(crate) mod seccomp;
mod session;
mod site;
mod stage;
pub(crate) mod sys;
mod watcher;

pub(crate) use own_process::confine_self;
pub(crate) use reader::confine_to_reading;
pub(super) use rustix::pty::ioctl_tiocgptpeer as terminal_peer;
pub(super) use site::Site;
pub(super) use stage::Stage;
pub(super) use watcher::Watcher;

pub(super) use super::native::launcher;

/// The parts of the system that a session sees.
#[rustfmt::skip]
pub(crate) const PROGRAMS: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store",
    // Runtimes count the processors here.
    "/sys/devices/system/cpu",
];

/// `None` on a system that has no such thing.
pub(crate) fn landlock_abi() -> Option<Result<u32, super::SandboxError>> {
    Some(landlock::abi())
}
