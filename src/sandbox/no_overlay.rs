//! Stands in for `linux::overlay` on the systems that have no overlayfs.

use std::os::fd::OwnedFd;
use std::path::Path;

use super::{Drafted, Overlay, SandboxError, Step};
use crate::root::Root;

pub(crate) fn mount(
    _: &Root,
    _: &[Overlay],
    _: &Overlay,
    _: &Path,
    _: OwnedFd,
) -> Result<Drafted, SandboxError> {
    Err("only Linux has overlayfs").step("mount a draft")
}

pub(crate) fn finish(_: &[rustix::process::Pid]) -> Result<(), SandboxError> {
    Ok(())
}

pub(super) fn forget_lookups(_: &Drafted) {}
