//! What each thread of a walk does.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::queue::Queue;
use super::{Entry, Filter, Flow, Skipped, Walk};
use crate::root::folder::Entries;
use crate::root::{Folder, Kind, MAX_DEPTH};

/// How many entries a thread takes from a folder before it lets another have the rest.
const BATCH: usize = 256;
/// How many folders may stay open for queued jobs, at up to two descriptors each. Below those, a
/// folder is reached again by name from the nearest one that is open.
const MAX_HELD: usize = 16;

type Visit<'v> = dyn FnMut(Result<&Entry, Skipped>) -> Flow + 'v;

/// The way to a folder: an open ancestor and the names from there down.
#[derive(Clone)]
struct Route {
    held: Arc<Held>,
    names: PathBuf,
    depth: usize,
    filter: Option<Arc<dyn Filter>>,
}

struct Held {
    folder: Folder,
    _ticket: Arc<()>,
}

enum Job {
    Enter(Route),
    Resume(Route, Folder, Entries),
}

pub(super) struct Shared<'a> {
    walk: &'a Walk<'a>,
    queue: Queue<Job>,
    /// Its count of references is the number of held folders.
    tickets: Arc<()>,
}

impl<'a> Shared<'a> {
    pub(super) fn new(walk: &'a Walk<'a>) -> Self {
        let tickets = Arc::new(());
        let start = Route {
            held: Held::new(walk.start, &tickets),
            names: PathBuf::new(),
            depth: 0,
            filter: walk.filter.clone(),
        };
        Self { walk, queue: Queue::new(Job::Enter(start)), tickets }
    }

    pub(super) fn work(&self, visit: &mut Visit) {
        while let Some((job, _turn)) = self.queue.take() {
            match job {
                Job::Resume(route, folder, entries) => self.list(route, folder, entries, visit),
                Job::Enter(mut route) => match self.enter(&mut route) {
                    Ok((folder, entries)) => self.list(route, folder, entries, visit),
                    Err(error) => self.report(&route, error, visit),
                },
            }
        }
    }

    fn enter(&self, route: &mut Route) -> io::Result<(Folder, Entries)> {
        if route.depth > MAX_DEPTH {
            let cause = format!("Nested more than {MAX_DEPTH} folders deep");
            return Err(io::Error::other(cause));
        }
        let mut folder = route.held.folder.clone();
        for name in &route.names {
            folder = folder.open_folder(name)?;
        }
        let entries = folder.entries()?;
        if Arc::strong_count(&self.tickets) <= MAX_HELD {
            route.held = Held::new(&folder, &self.tickets);
            route.names.clear();
        }
        Ok((folder, entries))
    }

    fn list(&self, mut route: Route, folder: Folder, mut entries: Entries, visit: &mut Visit) {
        let mut batch = self.read_batch(&route, &mut entries, visit);
        let all_names = (batch.len() < BATCH).then_some(batch.as_slice());
        let inner =
            route.filter.as_ref().and_then(|it| it.enter(self.walk.root, &folder, all_names));
        route.filter = inner.or(route.filter);
        // Only a held folder may wait in the queue, with its descriptors open.
        let is_held = route.names.as_os_str().is_empty();
        while batch.len() == BATCH && !is_held && !self.queue.is_stopped() {
            self.visit_batch(&route, &folder, batch, visit);
            batch = self.read_batch(&route, &mut entries, visit);
        }
        if batch.len() == BATCH {
            let rest = Job::Resume(route.clone(), folder.clone(), entries);
            self.queue.push(rest);
        }
        self.visit_batch(&route, &folder, batch, visit);
    }

    fn read_batch(
        &self,
        route: &Route,
        entries: &mut Entries,
        visit: &mut Visit,
    ) -> Vec<(OsString, Kind)> {
        entries
            .take(BATCH)
            .map_while(|entry| entry.map_err(|it| self.report(route, it, visit)).ok())
            .collect()
    }

    fn visit_batch(
        &self,
        route: &Route,
        parent: &Folder,
        batch: Vec<(OsString, Kind)>,
        visit: &mut Visit,
    ) {
        let walk = self.walk;
        let mut path = PathBuf::new();
        for (name, kind) in batch {
            if self.queue.is_stopped() {
                return;
            }
            path.clear();
            path.push(parent.path());
            path.push(&name);
            let entry = Entry { parent, name: &name, path: &path, kind, walk };
            if !walk.show_hidden && walk.root.hiding(&path, kind.matches_as_folder()).is_some() {
                continue;
            }
            if route.filter.as_ref().is_some_and(|filter| filter.skips(&entry)) {
                continue;
            }
            match visit(Ok(&entry)) {
                Flow::Continue if kind == Kind::Folder => self.queue.push(Job::Enter(Route {
                    held: Arc::clone(&route.held),
                    names: route.names.join(name),
                    depth: route.depth + 1,
                    filter: route.filter.clone(),
                })),
                Flow::Continue | Flow::Prune => {}
                Flow::Stop => self.queue.stop(),
            }
        }
    }

    fn report(&self, route: &Route, error: io::Error, visit: &mut Visit) {
        let mut path = route.held.folder.path().to_owned();
        path.extend(&route.names);
        if error.kind() != io::ErrorKind::NotFound
            && visit(Err(Skipped { path: &path, error })) == Flow::Stop
        {
            self.queue.stop();
        }
    }
}

impl Held {
    fn new(folder: &Folder, tickets: &Arc<()>) -> Arc<Self> {
        Arc::new(Self { folder: folder.clone(), _ticket: Arc::clone(tickets) })
    }
}
