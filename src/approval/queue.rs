//! The requests of one list of roots: a folder with a file for each.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use cap_std::fs::{Dir, DirEntry, MetadataExt};

use super::request::Details;
use super::{Change, MAX_BYTES, QueueError, Request, RequestId, Status};
use crate::state::{State, StateError, StateFolder};

const FOLDER: &str = "requests";
const MAX_WAITING: usize = 256;
const MAX_ANSWERED: usize = 256;
/// Two files in base64, and the rest.
const MAX_STORED: u64 = 4 * MAX_BYTES as u64;
/// Time for the guard to see the file that `allow` has written. If the same bytes appear again
/// later, the user has removed them in between, and is asked anew.
const ALLOWED_FOR_SECONDS: i64 = 60;

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    dir: Arc<Dir>,
    roots: Vec<PathBuf>,
    /// `playground`, with the flag that names this state if it needs one.
    program: String,
}

impl Queue {
    /// The queue of these canonical roots. It is made if need be.
    pub(crate) fn open(state: &State, roots: Vec<PathBuf>) -> Result<Self, StateError> {
        Self::open_in(&state.for_roots(&roots)?, state, roots)
    }

    /// The queue in a provider's own `folder`, such as a draft's.
    pub(crate) fn open_in(
        folder: &StateFolder,
        state: &State,
        roots: Vec<PathBuf>,
    ) -> Result<Self, StateError> {
        let dir = folder.child(FOLDER)?.dir;
        Ok(Self { dir: dir.into(), roots, program: state.command() })
    }

    /// The queue in one of the state's folders for roots, for answering only.
    pub(super) fn existing(folder: &DirEntry) -> io::Result<Option<Self>> {
        use io::ErrorKind::{NotADirectory, NotFound};
        match folder.open_dir().and_then(|folder| folder.open_dir(FOLDER)) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
            dir => Ok(Some(Self { dir: dir?.into(), roots: Vec::new(), program: String::new() })),
        }
    }

    /// What the user types to allow a request, in any folder.
    pub(crate) fn allow_command(&self, id: RequestId) -> String {
        format!("{} allow {id}", self.program)
    }

    /// Whether the user has just allowed exactly this change.
    pub(crate) fn is_allowed(&self, change: &Change) -> io::Result<bool> {
        let earlier = self.earlier(&self.list()?, digest(change)?);
        Ok(earlier.is_some_and(|it| it.status == Status::Allowed))
    }

    fn earlier(&self, all: &[Request], digest: blake3::Hash) -> Option<Request> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
        let holds = |it: &Request| {
            it.status != Status::Allowed || now - self.last_changed(it) <= ALLOWED_FOR_SECONDS
        };
        all.iter().copied().find(|it| it.digest == digest && holds(it))
    }

    /// Stores `change` durably. A repeat gives the earlier request, with its answer if it has one.
    pub(crate) fn ask(&self, change: &Change, command: &str) -> Result<Request, QueueError> {
        if change.before.iter().chain([&change.after]).any(|it| it.bytes().len() > MAX_BYTES) {
            return Err(QueueError::TooLarge);
        }
        let (all, digest) = (self.list()?, digest(change)?);
        if let Some(earlier) = self.earlier(&all, digest) {
            return Ok(earlier);
        }
        if all.iter().filter(|it| it.status == Status::Waiting).count() >= MAX_WAITING {
            return Err(QueueError::Full(MAX_WAITING));
        }
        let request = Request { id: RequestId::random()?, digest, status: Status::Waiting };
        self.store(&request, &Details::new(&self.roots, command, change.clone()))?;
        Ok(request)
    }

    fn store(&self, request: &Request, details: &Details) -> io::Result<()> {
        let mut file = cap_tempfile::TempFile::new(&self.dir)?;
        file.write_all(&serde_json::to_vec(details)?)?;
        file.as_file().sync_all()?;
        file.replace(request.file_name())?;
        self.dir.open(".")?.sync_all()
    }

    /// Drops a request that still waits, and that a newer one replaces.
    pub(crate) fn withdraw(&self, id: &RequestId) {
        if let Ok(Some(request @ Request { status: Status::Waiting, .. })) = self.find(id) {
            // It is gone already if the user has just answered it.
            let _ = self.dir.remove_file(request.file_name());
        }
    }

    /// Records an answer. The bytes stay until [`MAX_ANSWERED`] newer answers push them out.
    pub(super) fn answer(&self, request: Request, status: Status) -> io::Result<Request> {
        let answered = Request { status, ..request };
        self.dir.rename(request.file_name(), &self.dir, answered.file_name())?;
        self.dir.open(".")?.sync_all()?;
        let mut old = self.list()?;
        old.retain(|it| it.status != Status::Waiting && *it != answered);
        old.sort_by_cached_key(|it| self.last_changed(it));
        for request in old.iter().rev().skip(MAX_ANSWERED - 1) {
            let _ = self.dir.remove_file(request.file_name());
        }
        Ok(answered)
    }

    pub(crate) fn find(&self, id: &RequestId) -> io::Result<Option<Request>> {
        Ok(self.list()?.into_iter().find(|request| request.id == *id))
    }

    /// Answered ones too, in no order.
    pub(crate) fn list(&self) -> io::Result<Vec<Request>> {
        let mut requests = Vec::new();
        for entry in self.dir.entries()? {
            requests.extend(entry?.file_name().to_str().and_then(Request::from_file_name));
        }
        Ok(requests)
    }

    pub(super) fn details(&self, request: &Request) -> Result<Details, QueueError> {
        let mut json = Vec::new();
        self.dir.open(request.file_name())?.take(MAX_STORED).read_to_end(&mut json)?;
        Details::parse(&json)
    }

    /// When it was made or answered, in seconds since 1970. A rename sets a file's ctime.
    fn last_changed(&self, request: &Request) -> i64 {
        self.dir.symlink_metadata(request.file_name()).map_or(0, |it| it.ctime())
    }
}

fn digest(change: &Change) -> io::Result<blake3::Hash> {
    Ok(blake3::hash(&serde_json::to_vec(change)?))
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.dir.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::super::Content;
    use super::*;

    fn queue() -> (tempfile::TempDir, Queue) {
        let folder = tempfile::tempdir().unwrap();
        let state = State::open(Some(folder.path())).unwrap();
        (folder, Queue::open(&state, vec!["/srv/a".into()]).unwrap())
    }

    fn change(bytes: impl Into<Vec<u8>>) -> Change {
        let after = Content::File { bytes: bytes.into(), executable: false };
        Change { path: "/srv/a/.mcp.json".into(), before: None, after }
    }

    #[test]
    fn a_repeat_is_merged_and_keeps_its_answer() {
        let (_folder, queue) = queue();
        let first = queue.ask(&change("one"), "make").unwrap();
        assert_eq!(queue.ask(&change("one"), "make again").unwrap(), first);
        assert_ne!(queue.ask(&change("two"), "make").unwrap().id, first.id);

        let denied = queue.answer(first, Status::Denied).unwrap();
        queue.withdraw(&first.id);
        assert_eq!(queue.ask(&change("one"), "make").unwrap(), denied);
        assert!(queue.answer(first, Status::Allowed).is_err(), "the first answer counts");
    }

    #[test]
    fn the_queue_and_each_request_are_bounded() {
        let (_folder, queue) = queue();
        let largest = queue.ask(&change(vec![0xff; MAX_BYTES]), "").unwrap();
        assert_eq!(queue.details(&largest).unwrap().change, change(vec![0xff; MAX_BYTES]));
        let too_large = queue.ask(&change(vec![0; MAX_BYTES + 1]), "");
        assert!(matches!(too_large, Err(QueueError::TooLarge)));

        for number in 1..MAX_WAITING as u64 {
            let request = Request { id: number.to_string().parse().unwrap(), ..largest };
            queue.dir.write(request.file_name(), "").unwrap();
        }
        assert!(matches!(queue.ask(&change("more"), ""), Err(QueueError::Full(_))));
        queue.answer(largest, Status::Denied).unwrap();
        queue.ask(&change("more"), "").unwrap();
    }
}
