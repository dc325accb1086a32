//! Asks git which files it tracks, in a repository that an agent may have written.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

/// A repository's configuration can include a FIFO, on which git would wait for ever.
const PATIENCE: Duration = Duration::from_secs(20);
const LONGEST_LISTING: u64 = 1 << 30;

/// Calls `visit` with the absolute path of each tracked file under `folder`.
pub(super) fn for_each(folder: &Path, mut visit: impl FnMut(PathBuf)) -> io::Result<()> {
    let inherited = std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "HOME");
    let mut git = Command::new("git")
        .env_clear()
        .envs(inherited)
        // Listing the index runs a program of the repository's choosing in two ways: its file
        // monitor, and the transport that fetches a partial clone's missing trees.
        .args(["-c", "core.fsmonitor=", "--no-optional-locks", "--no-pager"])
        .env("GIT_NO_LAZY_FETCH", "1")
        .env("GIT_ALLOW_PROTOCOL", "")
        .arg("-C")
        .arg(folder)
        .args(["ls-files", "-z", "--cached"])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let listing = BufReader::new(git.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
    let (done, is_done) = mpsc::channel::<()>();
    let (read, status) = std::thread::scope(|scope| {
        let watchdog = scope.spawn(move || {
            if is_done.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
                git.kill()?;
            }
            git.wait()
        });
        let read = listing
            .take(LONGEST_LISTING)
            .split(0)
            .try_for_each(|name| name.map(|name| visit(folder.join(OsString::from_vec(name)))));
        drop(done);
        (read, watchdog.join())
    });
    match status {
        Ok(Ok(status)) if status.success() => read,
        _ => Err(io::Error::other("`git ls-files` failed there")),
    }
}
