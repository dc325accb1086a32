//! What the plan reads of the host, and makes there, by name.

use std::fs::{DirEntry, Metadata};
use std::io;
use std::path::{Path, PathBuf};

/// Follows symlinks. `None` if the path is missing or out of reach.
#[expect(clippy::disallowed_methods, reason = "the plan looks for what the host has installed")]
pub(super) fn metadata(path: &Path) -> Option<Metadata> {
    path.metadata().ok()
}

pub(super) fn exists(path: &Path) -> bool {
    metadata(path).is_some()
}

pub(super) fn is_folder(path: &Path) -> bool {
    metadata(path).is_some_and(|it| it.is_dir())
}

/// Empty if the folder is missing or can't be listed.
#[expect(clippy::disallowed_methods, reason = "the plan looks for what the host has installed")]
pub(super) fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten()
}

#[expect(clippy::disallowed_methods, reason = "the launcher holds no handle on the whole state")]
pub(super) fn make_folder(path: &Path) -> io::Result<()> {
    std::fs::create_dir_all(path)
}

/// The absolute folders of the server's `PATH`.
pub(super) fn search_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).filter(|folder| folder.is_absolute()).collect()
}
