//! A gateway can run here, for tenants that run elsewhere.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::refusal;
use crate::policy::Policy;
use crate::sandbox::posix::check;
pub(crate) use crate::sandbox::posix::is_root;
use crate::sandbox::{LayerFolders, SandboxError, Step};

pub(crate) struct TenantView<'a> {
    pub(crate) cover: &'a Path,
    pub(crate) mounts: Vec<(PathBuf, &'a Path)>,
    pub(crate) uid: Option<u32>,
    pub(crate) layer: Option<LayerFolders>,
}

impl TenantView<'_> {
    pub(crate) fn enter(&self, _: &Policy) -> Result<(), SandboxError> {
        Err(refusal("run a tenant on this host"))
    }
}

/// Gives up root for good, for a uid and the gid of the same number.
pub(crate) fn become_user(id: u32) -> Result<(), SandboxError> {
    set_ids(id).step(format_args!("become uid {id}"))
}

/// For root: changes the real, effective and saved ids.
#[expect(unsafe_code, reason = "rustix sets ids only on Linux")]
fn set_ids(id: u32) -> io::Result<()> {
    // SAFETY: it reads one id.
    check(unsafe { libc::setgroups(1, &id) })?;
    // SAFETY: it takes no pointer.
    check(unsafe { libc::setgid(id) })?;
    // SAFETY: it takes no pointer.
    check(unsafe { libc::setuid(id) }).map(drop)
}

/// No flag is ever set here, so there is none to clear.
pub(crate) fn set_append_flag(_: &File, wanted: bool) -> io::Result<()> {
    if wanted { Err(io::ErrorKind::Unsupported.into()) } else { Ok(()) }
}

/// Nothing is made here that could outlive a process.
pub(crate) fn remove_abandoned() -> usize {
    0
}

/// No tenant's files are here, so none has a mode to get past.
pub(crate) fn override_own_modes() -> io::Result<()> {
    Ok(())
}

/// No tenant's process runs here, so there is none to measure or to end.
pub(crate) fn memory_and_cpu(_: Vec<Pid>) -> Option<(u64, f64)> {
    None
}

#[derive(Default)]
pub(crate) struct Descendants(());

impl Descendants {
    pub(crate) fn add(&mut self, _: Pid) {}

    pub(crate) fn end(&self) -> bool {
        true
    }
}
