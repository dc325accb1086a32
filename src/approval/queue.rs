//! The requests of one list of roots: a folder with a file for each.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use cap_std::fs::MetadataExt;
use serde::{Deserialize, Serialize};

use super::disk::{self, Durability, Paths};
use super::listeners::{Listener, Listeners, Live};
use super::request::Details;
use super::{Change, MAX_BYTES, QueueError, Request, RequestId, RequestKind, Status, Wanted};
use crate::policy::hosts::HostPattern;
use crate::root::{BypassPolicy, Folder};
use crate::state::{State, StateFolder};

pub(super) const FOLDER: &str = "requests";
const WATCHERS: &str = "watchers";
/// Each kind has a bound of its own, so that a flood of hosts costs no file its place.
const MAX_CHANGES: usize = 256;
const MAX_HOSTS: usize = 64;
/// Of each kind.
const MAX_ANSWERED: usize = 256;
/// Two files in base64, and the rest.
const MAX_STORED: u64 = 4 * MAX_BYTES as u64;
/// Time for the guard to see the file that `allow` has written. If the same bytes appear again
/// later, the user has removed them in between, and is asked anew.
const ALLOWED_FOR_SECONDS: u64 = 60;

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    shared: Folder,
    /// A draft has changes of its own. Hosts are the same for all who serve these roots.
    pub(super) own_changes: Option<Folder>,
    pub(super) roots: Vec<PathBuf>,
    /// Those that ask, each with its [`Asking`].
    pub(super) providers: Listeners,
    /// Each `requests --watch` on this state, with the directories that it is for.
    watchers: Listeners,
    /// `playground`, with the flag that names this state if it needs one.
    program: String,
    /// Any other flag that a command needs to reach this queue.
    flag: String,
}

/// What a running provider says of itself.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Asking {
    /// Its policy's `network.ask`.
    pub(super) ceiling: Vec<HostPattern>,
    pub(super) requests: Vec<RequestId>,
}

/// Listens for the requests of roots that hold all of `dirs`. While it does, they are waited for.
pub(crate) fn watch(state: &State, dirs: &[PathBuf]) -> Result<Listener, QueueError> {
    Ok(Listeners(disk::in_state(state, &[WATCHERS])?).join(&Paths::new(dirs))?)
}

impl Queue {
    /// The queue of these canonical roots. It is made if need be.
    pub(crate) fn open(state: &State, roots: Vec<PathBuf>) -> Result<Self, QueueError> {
        let folder = disk::in_state(state, &["roots", &State::name_for(&roots), FOLDER])?;
        Ok(Self { roots, program: state.command(), ..Self::at(state, folder)? })
    }

    /// With its changes in a provider's own `folder`, such as a draft's.
    pub(crate) fn open_in(
        folder: &StateFolder,
        state: &State,
        roots: Vec<PathBuf>,
    ) -> Result<Self, QueueError> {
        let StateFolder { dir, path } = folder.child(FOLDER)?;
        Ok(Self::open(state, roots)?.with_changes_in(Folder::new(dir, path)))
    }

    pub(super) fn folder(&self, kind: RequestKind) -> &Folder {
        self.own_changes.as_ref().filter(|_| kind == RequestKind::Change).unwrap_or(&self.shared)
    }

    /// The queue in `folder`, for answering only.
    pub(super) fn at(state: &State, folder: Folder) -> Result<Self, QueueError> {
        Ok(Self {
            providers: Listeners(folder.clone()),
            watchers: Listeners(disk::in_state(state, &[WATCHERS])?),
            shared: folder,
            own_changes: None,
            roots: Vec::new(),
            program: String::new(),
            flag: String::new(),
        })
    }

    /// The same queue as a draft has it, with its changes in `folder`.
    pub(super) fn with_changes_in(&self, folder: Folder) -> Self {
        Self { own_changes: Some(folder), ..self.clone() }
    }

    /// A tenant doesn't know where the operator's state is.
    pub(crate) fn name_tenant(&mut self, name: &str) {
        (self.program, self.flag) = ("playground".into(), format!(" --tenant {name}"));
    }

    /// What the user types, in any folder, to run `playground WORDS` on this queue.
    pub(crate) fn command(&self, words: impl std::fmt::Display) -> String {
        format!("{} {words}{}", self.program, self.flag)
    }

    pub(crate) fn allow_command(&self, id: RequestId) -> String {
        self.command(format_args!("allow {id}"))
    }

    /// The folders in which whoever asks has to write.
    pub(crate) fn descriptors(&self) -> [BorrowedFd<'_>; 3] {
        [self.folder(RequestKind::Change), &self.shared, &self.watchers.0]
            .map(|it| it.dir().as_fd())
    }

    /// Whether the user has just allowed exactly this change.
    pub(crate) fn is_allowed(&self, change: &Change) -> io::Result<bool> {
        let digest = Wanted::Change(change.clone()).digest()?;
        Ok(self.list()?.iter().any(|it| it.digest == digest && self.is_just_allowed(it)))
    }

    fn is_just_allowed(&self, request: &Request) -> bool {
        request.status == Status::Allowed
            && disk::now().saturating_sub(self.last_changed(request)) <= ALLOWED_FOR_SECONDS
    }

    /// Stores `change` durably. A repeat gives the earlier request, with its answer if it has one.
    pub(crate) fn ask(&self, change: &Change, command: &str) -> Result<Request, QueueError> {
        let details = Details::new(&self.roots, command, None, Wanted::Change(change.clone()));
        self.add(&details, |it| it.status != Status::Allowed || self.is_just_allowed(it))
    }

    /// Stores a request durably, unless it repeats one that `still_holds`.
    pub(super) fn add(
        &self,
        details: &Details,
        still_holds: impl Fn(&Request) -> bool,
    ) -> Result<Request, QueueError> {
        let mut contents = details.change().into_iter().flat_map(Change::contents);
        if contents.any(|it| it.bytes().len() > MAX_BYTES) {
            return Err(QueueError::TooLarge);
        }
        let (all, digest, kind) = (self.list()?, details.wanted.digest()?, details.wanted.kind());
        if let Some(earlier) = all.iter().find(|it| it.digest == digest && still_holds(it)) {
            return Ok(*earlier);
        }
        let waiting: Vec<_> =
            all.into_iter().filter(|it| it.kind == kind && it.status == Status::Waiting).collect();
        match kind {
            RequestKind::Change if waiting.len() >= MAX_CHANGES => {
                return Err(QueueError::Full(MAX_CHANGES));
            }
            RequestKind::Host if waiting.len() >= MAX_HOSTS => self.drop_abandoned(waiting)?,
            _ => {}
        }
        let request = Request { id: RequestId::random()?, kind, digest, status: Status::Waiting };
        disk::write(self.folder(kind), &request.file_name(), details, Durability::Synced)?;
        self.folder(kind).sync()?;
        self.watchers.wake();
        Ok(request)
    }

    /// Makes room among the requests for hosts, by the oldest that no running provider has made.
    fn drop_abandoned(&self, mut waiting: Vec<Request>) -> Result<(), QueueError> {
        let running = self.running();
        waiting.retain(|it| !running.iter().any(|(_, asking)| asking.requests.contains(&it.id)));
        let oldest = waiting.iter().min_by_key(|it| self.last_changed(it));
        self.withdraw(&oldest.ok_or(QueueError::Full(MAX_HOSTS))?.id);
        Ok(())
    }

    /// The providers that run on these roots and ask.
    pub(super) fn running(&self) -> Vec<(RequestId, Asking)> {
        let described = |it: Live| (it.id, self.providers.about(it.id).unwrap_or_default());
        self.providers.live().into_iter().map(described).collect()
    }

    /// Each `requests --watch` that shows this queue.
    pub(super) fn watchers(&self) -> Vec<Live> {
        let roots = Paths::new(&self.roots);
        let mut live = self.watchers.live();
        live.retain(|it| {
            self.watchers.about::<Paths>(it.id).is_some_and(|dirs| roots.hold_all(&dirs.to_vec()))
        });
        live
    }

    /// Call it once an answer has taken effect.
    pub(super) fn wake_listeners(&self) {
        self.providers.wake();
        self.watchers.wake();
    }

    /// Drops a request that still waits, and that a newer one replaces.
    pub(crate) fn withdraw(&self, id: &RequestId) {
        if let Ok(Some(request @ Request { status: Status::Waiting, .. })) = self.find(id) {
            // It is gone already if the user has just answered it.
            let _ = self.folder(request.kind).dir().remove_file(request.file_name());
            self.wake_listeners();
        }
    }

    /// Records an answer. The bytes stay until [`MAX_ANSWERED`] newer answers push them out.
    pub(super) fn answer(&self, request: Request, status: Status) -> Result<Request, QueueError> {
        let (answered, dir) = (Request { status, ..request }, self.folder(request.kind).dir());
        match dir.rename(request.file_name(), dir, answered.file_name()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(QueueError::Answered),
            renamed => renamed?,
        }
        self.folder(request.kind).sync()?;
        let mut old = self.list()?;
        old.retain(|it| it.kind == request.kind && it.status != Status::Waiting && *it != answered);
        old.sort_by_cached_key(|it| self.last_changed(it));
        for request in old.iter().rev().skip(MAX_ANSWERED - 1) {
            let _ = dir.remove_file(request.file_name());
        }
        Ok(answered)
    }

    pub(crate) fn find(&self, id: &RequestId) -> io::Result<Option<Request>> {
        Ok(self.list()?.into_iter().find(|request| request.id == *id))
    }

    /// Whether it is still here, with the same status.
    pub(super) fn has(&self, request: &Request) -> bool {
        self.folder(request.kind).metadata(request.file_name().as_ref()).is_ok()
    }

    /// Answered ones too, in no order.
    pub(crate) fn list(&self) -> io::Result<Vec<Request>> {
        let list = |folder| {
            let names = disk::names(folder)?;
            io::Result::Ok(Vec::from_iter(
                names.iter().filter_map(|it| Request::from_file_name(it)),
            ))
        };
        let mut all = list(&self.shared)?;
        if let Some(own) = &self.own_changes {
            all.retain(|it| it.kind == RequestKind::Host);
            all.extend(list(own)?);
        }
        Ok(all)
    }

    pub(super) fn details(&self, request: &Request) -> Result<Details, QueueError> {
        disk::parse(&disk::read(self.folder(request.kind), &request.file_name(), MAX_STORED)?)
    }

    /// When it was made or answered, in seconds since 1970. A rename sets a file's ctime.
    fn last_changed(&self, request: &Request) -> u64 {
        let found = self.folder(request.kind).metadata(request.file_name().as_ref());
        found.map_or(0, |it| it.ctime().try_into().unwrap_or_default())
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
        assert!(matches!(queue.answer(first, Status::Allowed), Err(QueueError::Answered)));
    }

    #[test]
    fn the_queue_and_each_request_are_bounded() {
        let (_folder, queue) = queue();
        let largest = queue.ask(&change(vec![0xff; MAX_BYTES]), "").unwrap();
        let stored = queue.details(&largest).unwrap();
        assert_eq!(stored.change(), Some(&change(vec![0xff; MAX_BYTES])));
        let too_large = queue.ask(&change(vec![0; MAX_BYTES + 1]), "");
        assert!(matches!(too_large, Err(QueueError::TooLarge)));

        for number in 1..MAX_CHANGES {
            let request = Request { id: format!("{number:010}").parse().unwrap(), ..largest };
            queue.shared.dir().write(request.file_name(), "").unwrap();
        }
        assert!(matches!(queue.ask(&change("more"), ""), Err(QueueError::Full(_))));
        queue.answer(largest, Status::Denied).unwrap();
        queue.ask(&change("more"), "").unwrap();
    }
}
