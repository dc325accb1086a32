//! Watches folders with inotify, for a client that holds a stream open or one that polls.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::call::Call;
use super::entries::describe;
use super::error::{ApiError, Code};
use super::wire::{EventSender, Events};
use crate::sandbox::posix::session_files::SessionPath;

/// Events that wait for a client, before the kernel's own queue.
const BACKLOG: usize = 4096;
/// Inotify's instances and watches are counted by user, whom sandboxes may share.
const MAX_WATCHERS: usize = 32;
const MAX_FOLDERS: usize = 16_384;

const KINDS: [(ReadFlags, &str); 5] = [
    (ReadFlags::CREATE.union(ReadFlags::MOVED_TO), "EVENT_TYPE_CREATE"),
    (ReadFlags::MODIFY, "EVENT_TYPE_WRITE"),
    (ReadFlags::DELETE, "EVENT_TYPE_REMOVE"),
    (ReadFlags::MOVED_FROM, "EVENT_TYPE_RENAME"),
    (ReadFlags::ATTRIB, "EVENT_TYPE_CHMOD"),
];
const WANTED: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::ONLYDIR);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WatchRequest {
    path: String,
    recursive: bool,
    include_entry: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct WatcherRequest {
    watcher_id: String,
}

#[derive(Default)]
pub(super) struct Watchers {
    all: RefCell<Vec<mpsc::WeakSender<Result<Value, ApiError>>>>,
    polled: RefCell<HashMap<String, Events>>,
    last_id: Cell<u64>,
}

impl Watchers {
    /// It ends when the stream is dropped.
    pub(super) fn stream(&self, call: &Call, request: &WatchRequest) -> Result<Events, ApiError> {
        let mut all = self.all.borrow_mut();
        all.retain(|it| it.upgrade().is_some_and(|it| !it.is_closed()));
        if all.len().max(self.polled.borrow().len()) >= MAX_WATCHERS {
            let message = format!("{MAX_WATCHERS} watchers are running; stop one");
            return Err(ApiError::new(Code::TooMany, message));
        }
        let top = call.path(&request.path);
        let watcher = Watcher::new(top.clone(), request).map_err(ApiError::at("watch", &top))?;
        let (sender, events) = mpsc::channel(BACKLOG);
        let _ = sender.try_send(Ok(json!({ "start": {} })));
        all.push(sender.downgrade());
        spawn_local(watcher.report_to(sender));
        Ok(events)
    }

    pub(super) fn create(&self, call: &Call, request: &WatchRequest) -> Result<Value, ApiError> {
        let events = self.stream(call, request)?;
        self.last_id.update(|it| it + 1);
        // With the daemon's number, so that an id from before its restart names nothing.
        let id = format!("w{}-{}", std::process::id(), self.last_id.get());
        self.polled.borrow_mut().insert(id.clone(), events);
        Ok(json!({ "watcherId": id }))
    }

    pub(super) fn poll(&self, request: &WatcherRequest) -> Result<Value, ApiError> {
        let mut polled = self.polled.borrow_mut();
        let waiting = polled.get_mut(&request.watcher_id).ok_or_else(no_watcher)?;
        let mut events = Vec::new();
        while let Ok(message) = waiting.try_recv() {
            events.extend(message?.get_mut("filesystem").map(Value::take));
        }
        if events.is_empty() && waiting.is_closed() {
            return Err(ApiError::new(Code::FailedPrecondition, "the watcher has failed; stop it"));
        }
        Ok(json!({ "events": events }))
    }

    pub(super) fn remove(&self, request: &WatcherRequest) -> Result<(), ApiError> {
        self.polled.borrow_mut().remove(&request.watcher_id).map(drop).ok_or_else(no_watcher)
    }
}

fn no_watcher() -> ApiError {
    ApiError::new(Code::NotFound, "there is no such watcher")
}

struct Watcher {
    top: SessionPath,
    recursive: bool,
    include_entry: bool,
    /// Tokio's safe way to poll any descriptor.
    inotify: Receiver,
    /// By watch, from `top`.
    folders: HashMap<i32, PathBuf>,
}

impl Watcher {
    fn new(top: SessionPath, request: &WatchRequest) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let mut watcher = Self {
            top,
            recursive: request.recursive,
            include_entry: request.include_entry,
            inotify: Receiver::from_owned_fd_unchecked(inotify)?,
            folders: HashMap::new(),
        };
        let number = inotify::add_watch(&watcher.inotify, &watcher.top.0, WANTED)?;
        watcher.folders.insert(number, PathBuf::new());
        if watcher.recursive {
            watcher.add_beneath(PathBuf::new(), |_| {})?;
        }
        Ok(watcher)
    }

    /// False if it has gone, or can't be read.
    fn add(&mut self, folder: &Path) -> io::Result<bool> {
        let too_many = || io::Error::other("it has more folders than can be watched");
        let (path, flags) = (self.top.join(folder), WANTED | WatchFlags::DONT_FOLLOW);
        match inotify::add_watch(&self.inotify, &path.0, flags) {
            Ok(_) if self.folders.len() >= MAX_FOLDERS => Err(too_many()),
            Err(Errno::NOSPC) => Err(too_many()),
            Ok(number) => {
                self.folders.insert(number, folder.to_owned());
                Ok(true)
            }
            Err(_) => Ok(false),
        }
    }

    fn add_beneath(&mut self, folder: PathBuf, mut found: impl FnMut(&Path)) -> io::Result<()> {
        let mut pending = vec![folder];
        while let Some(folder) = pending.pop() {
            for entry in self.top.join(&folder).entries().into_iter().flatten().flatten() {
                let name = folder.join(entry.file_name());
                found(&name);
                if entry.file_type().is_ok_and(|it| it.is_dir()) && self.add(&name)? {
                    pending.push(name);
                }
            }
        }
        Ok(())
    }

    async fn report_to(mut self, client: EventSender) {
        let reporting = async {
            loop {
                for (flags, name) in self.next().await? {
                    if let Some(event) = self.event(flags, &name) {
                        let _ = client.send(Ok(json!({ "filesystem": event }))).await;
                    }
                }
            }
        };
        let failed: io::Result<()> = tokio::select! {
            () = client.closed() => return,
            failed = reporting => failed,
        };
        if let Err(cause) = failed {
            let _ = client.send(Err(ApiError::at("go on watching", &self.top)(cause))).await;
        }
    }

    /// Some changes, each with its path from `top`.
    async fn next(&mut self) -> io::Result<Vec<(ReadFlags, PathBuf)>> {
        let mut changes = Vec::new();
        for (number, flags, name) in self.read().await? {
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                return Err(io::Error::other("events came faster than they were read"));
            } else if flags.contains(ReadFlags::IGNORED) {
                self.folders.remove(&number);
            }
            let Some((folder, name)) = self.folders.get(&number).zip(name) else { continue };
            let path = folder.join(name);
            changes.push((flags, path.clone()));
            if !self.recursive || !flags.contains(ReadFlags::ISDIR) {
                continue;
            }
            if flags.contains(ReadFlags::MOVED_FROM) {
                for (number, _) in self.folders.extract_if(|_, it| it.starts_with(&path)) {
                    let _ = inotify::remove_watch(&self.inotify, number);
                }
            } else if flags.intersects(KINDS[0].0) && self.add(&path)? {
                // What was made in a new folder before its watch has had no event.
                let is_new = flags.contains(ReadFlags::CREATE);
                self.add_beneath(path, |name| {
                    changes.extend(is_new.then(|| (ReadFlags::CREATE, name.to_owned())));
                })?;
            }
        }
        Ok(changes)
    }

    async fn read(&self) -> io::Result<Vec<(i32, ReadFlags, Option<PathBuf>)>> {
        let read = || {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let (mut reader, mut events) =
                (inotify::Reader::new(&self.inotify, &mut buffer), vec![]);
            while events.is_empty() || !reader.is_buffer_empty() {
                let event = reader.next()?;
                let name = event.file_name().map(|it| OsStr::from_bytes(it.to_bytes()).into());
                events.push((event.wd(), event.events(), name));
            }
            Ok(events)
        };
        loop {
            tokio::task::consume_budget().await;
            self.inotify.readable().await?;
            match self.inotify.try_io(read) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                events => return events,
            }
        }
    }

    fn event(&self, flags: ReadFlags, name: &Path) -> Option<Value> {
        let (_, kind) = KINDS.iter().find(|(of_kind, _)| flags.intersects(*of_kind))?;
        let is_gone = flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM);
        let entry = (self.include_entry && !is_gone).then(|| describe(&self.top.join(name)).ok());
        Some(json!({ "name": name.to_string_lossy(), "type": kind, "entry": entry.flatten() }))
    }
}
