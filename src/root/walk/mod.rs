//! A parallel walk over descriptors. It follows no link, and its memory and open descriptors don't
//! grow with the number of files.

mod queue;
mod worker;

use std::ffi::{OsStr, OsString};
use std::io;
use std::num::NonZero;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread;

use cap_std::fs::{File, Metadata};

use self::worker::Shared;
use super::{Folder, Kind, Root, beneath};
use crate::policy::Rule;

/// Past this, threads mostly wait for the kernel's locks on the same folders.
const MAX_THREADS: usize = 8;

/// A walk of all that lies below one folder. A folder is visited before its contents; there is no
/// other order.
pub(crate) struct Walk<'a> {
    root: &'a Root,
    start: &'a Folder,
    show_hidden: bool,
    filter: Option<Arc<dyn Filter>>,
}

/// Leaves entries out of a walk, by rules to which each folder can add.
pub(crate) trait Filter: Send + Sync {
    /// The filter for what lies in `folder`, if that isn't this one. A large folder is entered more
    /// than once. For a small one, `all_names` saves looking for files that aren't there.
    fn enter(
        &self,
        root: &Root,
        folder: &Folder,
        all_names: Option<&[(OsString, Kind)]>,
    ) -> Option<Arc<dyn Filter>>;

    fn skips(&self, entry: &Entry) -> bool;
}

/// What a walk does after a visit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    Continue,
    /// Don't enter this folder.
    Prune,
    /// End the walk. Other threads may each finish one more visit.
    Stop,
}

/// One name that a walk found.
pub(crate) struct Entry<'a> {
    pub(crate) parent: &'a Folder,
    pub(crate) name: &'a OsStr,
    /// The true, absolute path.
    pub(crate) path: &'a Path,
    pub(crate) kind: Kind,
    walk: &'a Walk<'a>,
}

/// A folder whose contents a walk couldn't read, or that lies too deep.
/// One that vanished meanwhile is not reported.
pub(crate) struct Skipped<'a> {
    pub(crate) path: &'a Path,
    pub(crate) error: io::Error,
}

impl Root {
    /// A parallel walk below `start` that leaves out what is hidden.
    pub(crate) fn walk<'a>(&'a self, start: &'a Folder) -> Walk<'a> {
        Walk { root: self, start, show_hidden: false, filter: None }
    }
}

impl Walk<'_> {
    /// Also visits hidden entries, and enters hidden folders unless they are pruned.
    pub(crate) fn show_hidden(mut self) -> Self {
        self.show_hidden = true;
        self
    }

    pub(crate) fn filter(mut self, filter: Option<Arc<dyn Filter>>) -> Self {
        self.filter = filter;
        self
    }

    /// Walks on several threads. Each has a state of its own, made by `new_state` and returned.
    pub(crate) fn run<S: Send>(
        &self,
        new_state: impl Fn() -> S + Sync,
        visit: impl Fn(&mut S, Result<&Entry, Skipped>) -> Flow + Sync,
    ) -> Vec<S> {
        let shared = Shared::new(self);
        let work = || {
            let mut state = new_state();
            shared.work(&mut |found| visit(&mut state, found));
            state
        };
        thread::scope(|scope| {
            // A thread that can't be had only makes the walk slower.
            let helpers: Vec<_> = (1..threads())
                .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
                .collect();
            let mut states = vec![work()];
            for helper in helpers {
                match helper.join() {
                    Ok(state) => states.push(state),
                    Err(panic) => std::panic::resume_unwind(panic),
                }
            }
            states
        })
    }

    /// Walks on the calling thread alone.
    pub(crate) fn run_serial(&self, mut visit: impl FnMut(Result<&Entry, Skipped>) -> Flow) {
        Shared::new(self).work(&mut visit);
    }
}

fn threads() -> usize {
    static THREADS: OnceLock<usize> = OnceLock::new();
    *THREADS.get_or_init(|| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        cores.min(MAX_THREADS)
    })
}

impl Entry<'_> {
    /// The path from the folder at which the walk started.
    pub(crate) fn relative(&self) -> &Path {
        beneath(self.path, self.walk.start.path()).unwrap_or(self.path)
    }

    /// The rule that governs this entry. It is worked out on each call.
    pub(crate) fn rule(&self) -> Option<Rule> {
        self.walk.root.rule_for(self.path, self.kind)
    }

    pub(crate) fn metadata(&self) -> io::Result<Metadata> {
        self.parent.metadata(self.name)
    }

    pub(crate) fn open_file(&self) -> io::Result<(File, Metadata)> {
        self.parent.open_file(self.name)
    }
}
