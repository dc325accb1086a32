//! FreeBSD 14 can't say which names are new in a tree, so every update is a scan.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::marker::PhantomData;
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

/// Only the private git configuration has one, and FreeBSD has none of that.
pub(crate) struct NameWatcher<T>(PhantomData<T>);

impl<T> NameWatcher<T> {
    pub(crate) fn new() -> Self {
        Self(PhantomData)
    }

    pub(crate) fn watch(&mut self, _: &T, _: &Folder, _: Option<&OsStr>) {}

    pub(crate) fn events(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    pub(crate) fn changed(&mut self) -> Option<BTreeSet<T>> {
        None
    }
}
