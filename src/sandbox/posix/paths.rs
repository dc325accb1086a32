//! Paths to open things: through /proc on Linux, and by their last known names elsewhere.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::root::BypassPolicy;
use crate::root::Folder;

/// On Linux, still this program after an upgrade has replaced its file.
pub(crate) fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// A path to `folder`, as short as can be had. It holds while `opened` is open.
pub(crate) fn short_path(folder: &Path, opened: impl AsFd) -> PathBuf {
    match cfg!(target_os = "linux") {
        true => format!("/proc/self/fd/{}", opened.as_fd().as_raw_fd()).into(),
        false => folder.to_owned(),
    }
}

/// Where `folder` is now. Only Linux can tell, if it has been renamed since it was opened.
#[expect(clippy::disallowed_methods, reason = "it reads /proc")]
pub(crate) fn path_now(folder: &Folder) -> io::Result<PathBuf> {
    match cfg!(target_os = "linux") {
        true => short_path(folder.path(), folder.dir()).read_link(),
        false => Ok(folder.path().to_owned()),
    }
}

/// Changes the mode of an open folder.
#[expect(clippy::disallowed_methods, reason = "fchmod(2) refuses an O_PATH descriptor")]
pub(crate) fn set_mode(folder: &Folder, mode: u32) -> io::Result<()> {
    std::fs::set_permissions(
        short_path(folder.path(), folder.dir()),
        PermissionsExt::from_mode(mode),
    )
}
