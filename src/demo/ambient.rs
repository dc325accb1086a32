//! What the demo opens by name or starts: its own temporary folder, and this program.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Child;

use rustix::fs::{Mode, OFlags};

#[expect(clippy::disallowed_methods, reason = "TMPDIR may lead through a symlink")]
pub(super) fn canonicalize(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize()
}

#[expect(clippy::disallowed_methods, reason = "the demo's own folder")]
pub(super) fn create_folder(path: &Path, mode: u32) -> io::Result<()> {
    std::fs::DirBuilder::new().mode(mode).create(path)
}

/// Refuses a symlink, which another user could have put at this predictable name.
#[expect(clippy::disallowed_methods, reason = "the demo's own folder")]
pub(super) fn open_folder(path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty())
}

#[expect(clippy::disallowed_methods, reason = "the demo's own folder, once it is empty")]
pub(super) fn remove_folder(path: &Path) -> io::Result<()> {
    std::fs::remove_dir(path)
}

/// This program again, on `root`, with our standard streams or else with `socket`.
#[expect(clippy::disallowed_types, reason = "the demo runs the real server")]
pub(crate) fn spawn_self(
    arguments: &[OsString],
    root: &Path,
    socket: Option<UnixStream>,
) -> io::Result<Child> {
    let mut command = std::process::Command::new(std::env::current_exe()?);
    command.args(arguments).env("PLAYGROUND_ROOT", root).env_remove("TRUMAN_PLAYGROUND_ROOT");
    if let Some(socket) = socket.map(OwnedFd::from) {
        command.stdin(socket.try_clone()?).stdout(socket);
    }
    command.spawn()
}
