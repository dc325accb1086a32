//! Asks git which files it tracks, in a repository that an agent may have written.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::ambient::{Confine, Git};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_LISTING_BYTES: u64 = 1 << 30;

/// Calls `visit` with the absolute path of each tracked file under `folder`.
pub(crate) fn for_each(
    folder: &Path,
    confine: Confine,
    mut visit: impl FnMut(PathBuf),
) -> io::Result<()> {
    let git = Git::start(folder, &["ls-files", "-z", "--cached"], TIMEOUT, confine)?;
    let mut listing = BufReader::new(git).take(MAX_LISTING_BYTES);
    for name in listing.by_ref().split(0) {
        visit(folder.join(OsString::from_vec(name?)));
    }
    if listing.limit() > 0 && listing.into_inner().into_inner().finish()? {
        return Ok(());
    }
    Err(io::Error::other("`git ls-files` failed there"))
}
