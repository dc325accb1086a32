//! Stands in for the daemon where there is no sandbox API.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

#[derive(Default)]
pub(super) struct Daemon(());

impl Daemon {
    pub(super) fn connect(
        &mut self,
        _: &BTreeMap<OsString, OsString>,
        _: &Path,
    ) -> io::Result<Vec<OwnedFd>> {
        Err(io::Error::other("the sandbox API needs Linux, and the feature `hosting`"))
    }
}
