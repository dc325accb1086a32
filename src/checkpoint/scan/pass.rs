//! One pass over the roots, children before their folder.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cap_std::fs::{Metadata, MetadataExt};
use rustix::io::Errno;

use super::crew::Crew;
use super::{Scan, Snapshot};
use crate::checkpoint::omission::Gap;
use crate::checkpoint::selection::Reach;
use crate::checkpoint::store::{Id, LARGE, Span};
use crate::checkpoint::tree::{self, Access, Entry, File, MAX_ENTRIES, Node, Stamp, Tree};
use crate::checkpoint::{CheckpointError, Omissions, Reason};
use crate::files::{is_interim, remove_if_abandoned};
use crate::policy::RuleKind;
use crate::root::{Folder, Kind};

/// Bounds the stack and the descriptors.
const MAX_DEPTH: usize = 128;

/// A second write within one tick of a filesystem's clock leaves the times as they were. So a stamp
/// counts only if it was already older than a tick when the file was read.
const TICK: Duration = Duration::from_millis(50);
const TICK_OF_WHOLE_SECONDS: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub(super) enum Room {
    /// For so many changed bytes. More end the pass.
    Assumed(u64),
    Measured {
        largest: u64,
    },
}

pub(super) enum Halt {
    OutOfRoom,
    Failed(CheckpointError),
}

/// Why one entry wasn't saved.
enum Miss {
    Source(io::Error),
    Gap(Gap),
    Halt(Halt),
}

impl From<io::Error> for Miss {
    fn from(error: io::Error) -> Self {
        Self::Source(error)
    }
}

impl From<CheckpointError> for Miss {
    fn from(error: CheckpointError) -> Self {
        Self::Halt(Halt::Failed(error))
    }
}

pub(super) struct Pass<'a> {
    scan: &'a Scan<'a>,
    room: Room,
    crew: Crew,
    started: Duration,
    read: AtomicU64,
    files: AtomicU64,
    bytes: AtomicU64,
    left_out: Mutex<Omissions>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(scan: &'a Scan<'a>, room: Room) -> Self {
        Self {
            scan,
            room,
            crew: Crew::new(),
            started: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(),
            read: AtomicU64::new(0),
            files: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
            left_out: Mutex::default(),
        }
    }

    pub(super) fn run(self) -> Result<Snapshot, Halt> {
        let mut trees = Vec::new();
        for (position, top) in self.scan.checkpoints.tops().enumerate() {
            let before = self.scan.baseline.and_then(|it| it.trees.get(position));
            let path = top.path().to_owned();
            trees.push(self.folder(top, before, 0).map_err(|miss| match miss {
                Miss::Halt(halt) => halt,
                Miss::Source(cause) => Halt::Failed(CheckpointError::Source { path, cause }),
                Miss::Gap(gap) => {
                    Halt::Failed(CheckpointError::Unsaveable { path, reason: Reason::Gap(gap) })
                }
            })?);
        }
        Ok(Snapshot {
            trees,
            files: self.files.into_inner(),
            bytes: self.bytes.into_inner(),
            left_out: self.left_out.into_inner().unwrap_or_else(PoisonError::into_inner),
        })
    }

    fn folder(&self, folder: &Folder, before: Option<&Tree>, depth: usize) -> Result<Tree, Miss> {
        let Scan { objects, watcher, .. } = self.scan;
        if watcher.is_cancelled() {
            return Err(CheckpointError::Cancelled.into());
        }
        let names = self.names(folder)?;
        let known = before.map(|it| tree::load(objects, it.object)).transpose();
        let known = known.map_err(CheckpointError::Store)?.flatten();

        let weight = |(_, kind): &(OsString, Kind)| if *kind == Kind::Folder { 32 } else { 1 };
        let visit = |(name, kind): &(OsString, Kind)| {
            let before = known.as_ref().and_then(|known| tree::find(known, name));
            let node = self.entry(folder, name, *kind, before, depth)?;
            Ok(node.map(|node| Entry { name: name.clone(), node }))
        };
        let entries = self.crew.filter_map(&names, weight, &visit).map_err(Miss::Halt)?;
        self.count(&entries);
        match before {
            Some(tree) if known.as_ref() == Some(&entries) => Ok(*tree),
            _ => Ok(tree::store(objects, &entries).map_err(CheckpointError::Store)?),
        }
    }

    fn names(&self, folder: &Folder) -> Result<Vec<(OsString, Kind)>, Miss> {
        let mut names = folder.entries()?.take(MAX_ENTRIES + 1).collect::<io::Result<Vec<_>>>()?;
        let selection = self.scan.selection;
        if names.len() > MAX_ENTRIES {
            return Err(Miss::Gap(Gap::OutOfBounds));
        } else if selection.reach(folder.path()) != Reach::Selected {
            names.retain(|(name, _)| selection.reach(&folder.path().join(name)) != Reach::Apart);
        }
        names.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        // A name that is replaced while its folder is read can be seen twice.
        names.dedup_by(|a, b| a.0 == b.0);
        Ok(names)
    }

    fn count(&self, entries: &[Entry]) {
        let sizes = entries.iter().filter_map(|entry| match &entry.node {
            Node::File(file) => Some(file.stamp.size),
            Node::Link(..) => Some(0),
            Node::Folder(..) | Node::LeftOut(_) => None,
        });
        let (files, bytes) = sizes.fold((0, 0), |(files, bytes), size| (files + 1, bytes + size));
        self.files.fetch_add(files, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
        self.scan.watcher.advance(files);
    }

    /// `None` for an entry that has vanished, or is a server's unfinished work.
    fn entry(
        &self,
        parent: &Folder,
        name: &OsStr,
        kind: Kind,
        before: Option<&Node>,
        depth: usize,
    ) -> Result<Option<Node>, Halt> {
        let root = &self.scan.checkpoints.root;
        let path = parent.path().join(name);
        if root.hiding(&path, kind.matches_as_folder()).is_some() {
            return Ok(Some(Node::LeftOut(Gap::Hidden)));
        }
        if kind != Kind::Folder && is_interim(name) && root.rule_for(&path, kind).is_none() {
            if self.scan.stores_files && !root.is_read_only() {
                remove_if_abandoned(parent, name);
            }
            return Ok(None);
        }
        let node = match kind {
            _ if self.scan.checkpoints.excludes(&path, kind.matches_as_folder()) => {
                Err(Miss::Gap(Gap::Excluded))
            }
            Kind::File => self.file(parent, name, &path, before).map(Node::File),
            Kind::Folder => self.subfolder(parent, name, before, depth + 1),
            Kind::Symlink => link(parent, name),
            Kind::Special => Err(Miss::Gap(Gap::Special)),
        };
        let (gap, path) = match (node, root.shorten(&path)) {
            (Ok(node), _) => return Ok(Some(node)),
            (Err(Miss::Halt(halt)), _) => return Err(halt),
            (Err(Miss::Gap(gap)), path) => (gap, path),
            (Err(Miss::Source(cause)), path) => match Errno::from_io_error(&cause) {
                Some(Errno::NOENT) => return Ok(None),
                // These say nothing about the file.
                Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => {
                    return Err(Halt::Failed(CheckpointError::Source {
                        path: path.to_owned(),
                        cause,
                    }));
                }
                _ => (Gap::Unreadable, path),
            },
        };
        let mut left_out = self.left_out.lock().unwrap_or_else(PoisonError::into_inner);
        left_out.add(path, Reason::Gap(gap));
        Ok(Some(Node::LeftOut(gap)))
    }

    fn subfolder(
        &self,
        parent: &Folder,
        name: &OsStr,
        before: Option<&Node>,
        depth: usize,
    ) -> Result<Node, Miss> {
        if depth > MAX_DEPTH {
            return Err(Miss::Gap(Gap::OutOfBounds));
        }
        let folder = parent.open_folder(name)?;
        let access = Access::of(&folder.dir().dir_metadata()?);
        let before = match before {
            Some(Node::Folder(_, tree)) => Some(tree),
            _ => None,
        };
        Ok(Node::Folder(access, self.folder(&folder, before, depth)?))
    }

    fn file(
        &self,
        parent: &Folder,
        name: &OsStr,
        path: &Path,
        before: Option<&Node>,
    ) -> Result<File, Miss> {
        if let Some(Node::File(before)) = before
            && before.settled
            && before.stamp == Stamp::of(&parent.metadata(name)?)
            && !self.is_too_large(before.stamp.size)
        {
            return Ok(*before);
        }
        let rule = self.scan.checkpoints.root.rule(path, false);
        if rule.is_some_and(|rule| rule.kind == RuleKind::AppendOnly) {
            return Err(Miss::Gap(Gap::AppendOnly));
        }
        let (file, metadata) = parent.open_file(name)?;
        let mut stamp = Stamp::of(&metadata);
        self.reserve(stamp.size)?;
        let sparse = stamp.size >= LARGE && metadata.blocks().saturating_mul(512) < stamp.size / 2;
        let span = Span { file: &file.into_std(), offset: 0, len: stamp.size };
        let content;
        (content, stamp.size) = self.contents(span, sparse)?;
        let settled = self.is_settled(&metadata);
        Ok(File { access: Access::of(&metadata), content, stamp, settled, sparse })
    }

    fn contents(&self, span: Span, sparse: bool) -> Result<(Id, u64), Miss> {
        let Scan { objects, stores_files, watcher, .. } = *self.scan;
        if span.len < LARGE {
            let bytes = span.read()?;
            let id = Id::of(&bytes);
            if stores_files {
                objects.put(id, &bytes).map_err(CheckpointError::Store)?;
            }
            Ok((id, bytes.len() as u64))
        } else if watcher.is_cancelled() {
            Err(CheckpointError::Cancelled.into())
        } else if stores_files {
            Ok(objects.put_span(span.hash()?, span, sparse).map_err(CheckpointError::Store)?)
        } else {
            Ok((span.hash()?, span.len))
        }
    }

    fn is_too_large(&self, size: u64) -> bool {
        matches!(self.room, Room::Measured { largest } if size > largest)
    }

    fn reserve(&self, size: u64) -> Result<(), Miss> {
        let fits_in = |room: u64| {
            let add = |read: u64| read.checked_add(size).filter(|total| *total <= room);
            self.read.fetch_update(Relaxed, Relaxed, add).is_ok()
        };
        match self.room {
            Room::Assumed(room) if fits_in(room) => Ok(()),
            Room::Assumed(_) => Err(Miss::Halt(Halt::OutOfRoom)),
            // Files may have grown since they were measured.
            _ if !self.is_too_large(size) && fits_in(self.scan.checkpoints.limits.budget) => Ok(()),
            Room::Measured { .. } => Err(Miss::Gap(Gap::OverBudget)),
        }
    }

    fn is_settled(&self, metadata: &Metadata) -> bool {
        let tick = if metadata.ctime_nsec() == 0 { TICK_OF_WHOLE_SECONDS } else { TICK };
        Duration::from_nanos(Stamp::of(metadata).changed) + tick < self.started
    }
}

fn link(parent: &Folder, name: &OsStr) -> Result<Node, Miss> {
    Ok(Node::Link(Access::of(&parent.metadata(name)?), parent.read_link(name)?.into()))
}
