//! Where there is no ZFS to clone, a tenant's root is a plain folder, and these have no work.

use std::path::Path;

use super::SandboxError;

pub(crate) fn provide(_: &Path, _: &str, _: &Path, _: Option<u32>) -> Result<(), SandboxError> {
    Ok(())
}

pub(crate) fn attach(_: &Path, _: &str, _: &Path) -> Result<(), SandboxError> {
    Ok(())
}

pub(crate) fn destroy(_: &Path, _: &str, _: &Path) -> Result<(), SandboxError> {
    Ok(())
}

pub(crate) fn refuse_if_any(_: &Path, _: &str) -> Result<(), SandboxError> {
    Ok(())
}
