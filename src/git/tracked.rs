//! Asks git which files it tracks, in a repository that an agent may have written.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::git::ambient::Git;

const PATIENCE: Duration = Duration::from_secs(20);
const LONGEST_LISTING: u64 = 1 << 30;

/// Calls `visit` with the absolute path of each tracked file under `folder`.
pub(crate) fn for_each(folder: &Path, mut visit: impl FnMut(PathBuf)) -> io::Result<()> {
    let git = Git::start(folder, &["ls-files", "-z", "--cached"], PATIENCE)?;
    let mut listing = BufReader::new(git).take(LONGEST_LISTING);
    for name in listing.by_ref().split(0) {
        visit(folder.join(OsString::from_vec(name?)));
    }
    if listing.limit() > 0 && listing.into_inner().into_inner().finish()? {
        return Ok(());
    }
    Err(io::Error::other("`git ls-files` failed there"))
}
