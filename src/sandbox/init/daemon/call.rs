//! What one call works with, and its channel to the provider, which keeps the audit log.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tokio::io::Interest;
use tokio::net::UnixStream;

use super::error::{ApiError, Code};
use crate::sandbox::channel;
use crate::sandbox::posix::session_files::SessionPath;
use crate::sandbox::protocol::{CallNote, CallTerms};
use crate::sandbox::rpc::polled_socket;

/// What fits into one note, however its text is escaped.
const PATHS_NOTED: usize = 16;
const PATH_NOTED: usize = 400;
const COMMAND_PART: usize = 6 << 10;
/// More than the audit log keeps, so that a secret on its edge is still seen whole, and redacted.
const COMMAND_NOTED: usize = 24 << 10;

/// What the session gives every command.
pub(super) struct Defaults {
    pub(super) environment: BTreeMap<OsString, OsString>,
    pub(super) directory: PathBuf,
    home: PathBuf,
}

impl Defaults {
    pub(super) fn new(environment: &BTreeMap<OsString, OsString>, directory: &Path) -> Self {
        let home = environment.get(OsStr::new("HOME")).map_or(directory, Path::new).to_owned();
        Self { environment: environment.clone(), directory: directory.to_owned(), home }
    }
}

/// The provider counts the call as running until this is dropped.
pub(super) struct Call {
    pub(super) defaults: Rc<Defaults>,
    pub(super) terms: CallTerms,
    provider: UnixStream,
    paths: RefCell<Vec<String>>,
}

impl Call {
    pub(super) async fn begin(provider: OwnedFd, defaults: Rc<Defaults>) -> io::Result<Self> {
        let provider = polled_socket(provider)?;
        let (terms, _) =
            provider.async_io(Interest::READABLE, || channel::receive(&provider)).await?;
        Ok(Self { defaults, terms, provider, paths: RefCell::default() })
    }

    /// A relative path starts at HOME, and so does `~`. It is noted for the call's record.
    pub(super) fn path(&self, named: &str) -> SessionPath {
        let mut paths = self.paths.borrow_mut();
        if paths.len() < PATHS_NOTED {
            paths.push(named[..named.floor_char_boundary(PATH_NOTED)].to_owned());
        }
        let relative = Path::new(named).strip_prefix("~").unwrap_or(named.as_ref());
        SessionPath(self.defaults.home.join(relative).components().collect())
    }

    pub(super) fn take_paths(&self) -> Vec<String> {
        self.paths.take()
    }

    pub(super) async fn note(&self, note: &CallNote) -> io::Result<()> {
        let send = || channel::send(&self.provider, note, &[] as &[OwnedFd]);
        self.provider.async_io(Interest::WRITABLE, send).await
    }

    /// A command must not start unless this succeeds.
    pub(super) async fn note_command(&self, text: &str) -> io::Result<()> {
        let mut rest = &text[..text.floor_char_boundary(COMMAND_NOTED)];
        while !rest.is_empty() {
            let part;
            (part, rest) = rest.split_at(rest.floor_char_boundary(COMMAND_PART));
            self.note(&CallNote::CommandText(part.to_owned())).await?;
        }
        self.note(&CallNote::Command).await
    }

    /// Returns when the provider wants the call's work ended, for filling the disk.
    pub(super) async fn until_disk_is_full(&self) -> ApiError {
        let receive = || channel::receive::<()>(&self.provider);
        let _ = self.provider.async_io(Interest::READABLE, receive).await;
        disk_is_full()
    }

    pub(super) fn require_room(&self) -> Result<(), ApiError> {
        if self.terms.disk_is_full { Err(disk_is_full()) } else { Ok(()) }
    }
}

fn disk_is_full() -> ApiError {
    ApiError::new(Code::NoSpace, "the sandbox has passed the policy's limits.disk; remove files")
}
