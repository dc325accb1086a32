//! FreeBSD 14 can't say which names are new in a tree, so every update is a scan.

use std::ffi::OsStr;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use crate::root::Folder;

#[derive(Default)]
pub(crate) struct Watcher(());

impl Watcher {
    pub(crate) fn start(&mut self) {}

    pub(crate) fn forget(&mut self) {}

    pub(crate) fn watch(&mut self, _: &Folder, _: &OsStr, _: &Path) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn events(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// `None` asks for a scan.
    pub(crate) fn changes(
        &mut self,
        _: impl Fn(&Path, &OsStr) -> bool,
    ) -> Option<(Vec<PathBuf>, Vec<PathBuf>)> {
        None
    }
}
