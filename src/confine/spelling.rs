//! Paths that Linux can spell through /proc, and other systems can't.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

/// On Linux, still this program after an upgrade has replaced its file.
pub(crate) fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// A path to `folder`, as short as can be had. It holds while `opened` is open.
pub(crate) fn short_path(folder: &Path, opened: &File) -> PathBuf {
    match cfg!(target_os = "linux") {
        true => format!("/proc/self/fd/{}", opened.as_raw_fd()).into(),
        false => folder.to_owned(),
    }
}
