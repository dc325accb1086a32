//! The demo's folder and the programs that it runs.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use cap_std::fs::{Dir, Permissions, PermissionsExt};
use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tokio::runtime::Runtime;
use tokio::signal::unix::{self, SignalKind};

use crate::git::ambient::GitError;
use crate::hosting::tenants::shell_status;

/// Longer than a tour, so that two at once take turns.
const LOCK_WAIT: Duration = Duration::from_secs(10);
const LOCK_POLL: Duration = Duration::from_millis(20);
const PRIVATE: u32 = 0o700;

#[derive(Debug, thiserror::Error)]
pub(crate) enum DemoError {
    #[error("{0} is a link, a file, or a folder that isn't yours alone; remove it, or set TMPDIR")]
    Untrusted(PathBuf),
    #[error("another demo is using {0}; end it, or set TMPDIR")]
    Busy(PathBuf),
    #[error("can't make the demo's folder {path}: {cause}")]
    Folder { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Git(#[from] GitError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The demo's folder: private, empty at first, and removed on drop unless it is to be kept.
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    pub(crate) dir: Dir,
    keep: bool,
}

impl Folder {
    /// The name is predictable and its parent is shared, so anybody may have got there first.
    pub(crate) fn claim(keep: bool) -> Result<Self, DemoError> {
        let temporary = std::env::var_os("TMPDIR").filter(|path| !path.is_empty());
        let temporary = PathBuf::from(temporary.unwrap_or("/tmp".into()));
        let name = format!("playground-demo-{}", geteuid().as_raw());
        let failed = |cause| DemoError::Folder { path: temporary.join(&name), cause };
        let path = temporary.canonicalize().map_err(failed)?.join(&name);

        let deadline = Instant::now() + LOCK_WAIT;
        loop {
            match std::fs::DirBuilder::new().mode(PRIVATE).create(&path) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(failed(error));
                }
                _ => {}
            }
            if let Some(dir) = lock_if_ours(&path)? {
                empty(&dir).map_err(failed)?;
                return Ok(Self { path, dir, keep });
            }
            if Instant::now() > deadline {
                return Err(DemoError::Busy(path));
            }
            std::thread::sleep(LOCK_POLL);
        }
    }

    /// Makes a link with an absolute target, which a `Dir` refuses to.
    pub(crate) fn link(&self, link: &str, target: &str) -> io::Result<()> {
        Ok(rustix::fs::symlinkat(self.path.join(target), &self.dir, link)?)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if !self.keep
            && let Err(error) = empty(&self.dir).and_then(|()| std::fs::remove_dir(&self.path))
        {
            tracing::warn!(%error, "can't remove {}", self.path.display());
        }
    }
}

/// `None` while another demo holds the folder, or if it has just removed it.
fn lock_if_ours(path: &Path) -> Result<Option<Dir>, DemoError> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = match rustix::fs::open(path, flags, Mode::empty()) {
        Ok(folder) => folder,
        Err(Errno::NOENT) => return Ok(None),
        Err(_) => return Err(DemoError::Untrusted(path.to_owned())),
    };
    let locked = rustix::fs::flock(&folder, FlockOperation::NonBlockingLockExclusive).is_ok();
    let status = rustix::fs::fstat(&folder).map_err(io::Error::from)?;
    let shared = Mode::from_raw_mode(status.st_mode).intersects(Mode::WGRP | Mode::WOTH);
    if status.st_uid != geteuid().as_raw() || shared {
        return Err(DemoError::Untrusted(path.to_owned()));
    }
    Ok((locked && status.st_nlink > 0).then(|| Dir::from_std_file(folder.into())))
}

fn empty(dir: &Dir) -> io::Result<()> {
    let remove_entries = || {
        dir.entries()?.try_for_each(|entry| match entry? {
            entry if entry.file_type()?.is_dir() => dir.remove_dir_all(entry.file_name()),
            entry => entry.remove_file(),
        })
    };
    remove_entries().or_else(|_| unlock_folders(dir).and_then(|()| remove_entries()))
}

/// Whoever played here may have left folders that their owner can't enter or change.
fn unlock_folders(dir: &Dir) -> io::Result<()> {
    let mut pending = vec![PathBuf::from(".")];
    while let Some(folder) = pending.pop() {
        dir.set_permissions(&folder, Permissions::from_mode(PRIVATE))?;
        for entry in dir.read_dir(&folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                pending.push(folder.join(entry.file_name()));
            }
        }
    }
    Ok(())
}

/// Runs this program again as a child. A confined provider can't remove its own root, so the
/// process that made the folder outlives it, and is not ended by the signals that end it.
pub(crate) struct Parent {
    runtime: Runtime,
    /// SIGINT, SIGTERM, SIGHUP and SIGCHLD.
    signals: [unix::Signal; 4],
}

impl Parent {
    pub(crate) fn new() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let _context = runtime.enter();
        let signals = [
            unix::signal(SignalKind::interrupt())?,
            unix::signal(SignalKind::terminate())?,
            unix::signal(SignalKind::hangup())?,
            unix::signal(SignalKind::child())?,
        ];
        Ok(Self { runtime, signals })
    }

    /// Starts the child on `root`, with this process's standard streams or with `link`.
    pub(crate) fn spawn(
        &self,
        arguments: &[OsString],
        root: &Path,
        link: Option<UnixStream>,
    ) -> io::Result<Child> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments).env("PLAYGROUND_ROOT", root).env_remove("TRUMAN_PLAYGROUND_ROOT");
        if let Some(link) = link.map(OwnedFd::from) {
            command.stdin(link.try_clone()?).stdout(link);
        }
        command.spawn()
    }

    /// Passes signals on until the child ends, and gives its status as a shell would.
    pub(crate) fn wait(&mut self, mut child: Child) -> io::Result<u8> {
        let [interrupt, terminate, hangup, changed] = &mut self.signals;
        self.runtime.block_on(async {
            loop {
                if let Some(status) = child.try_wait()? {
                    return Ok(shell_status(status));
                }
                let signal = tokio::select! {
                    _ = interrupt.recv() => Signal::INT,
                    _ = terminate.recv() => Signal::TERM,
                    _ = hangup.recv() => Signal::HUP,
                    _ = changed.recv() => continue,
                };
                kill_process(Pid::from_child(&child), signal)?;
            }
        })
    }
}
