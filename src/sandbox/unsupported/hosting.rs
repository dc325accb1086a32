//! A gateway can run here, for tenants that run elsewhere.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::{refusal, sys};
use crate::policy::Policy;
use crate::sandbox::{SandboxError, Step};

pub(crate) struct View<'a> {
    pub(crate) cover: &'a Path,
    pub(crate) mounts: Vec<(PathBuf, &'a Path)>,
    pub(crate) uid: Option<u32>,
}

impl View<'_> {
    pub(crate) fn enter(&self, _: &Policy) -> Result<(), SandboxError> {
        Err(refusal("run a tenant on this host"))
    }
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Gives up root for good, for a uid and the gid of the same number.
pub(crate) fn become_user(id: u32) -> Result<(), SandboxError> {
    sys::become_user(id).step(format_args!("become uid {id}"))
}

/// No flag is ever set here, so there is none to clear.
pub(crate) fn set_append_flag(_: &File, wanted: bool) -> io::Result<()> {
    if wanted { Err(io::ErrorKind::Unsupported.into()) } else { Ok(()) }
}

/// Nothing is made here that could outlive a process.
pub(crate) fn remove_abandoned() -> usize {
    0
}
