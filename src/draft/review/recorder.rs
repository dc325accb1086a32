//! Notes what the real folder holds at each path, soon after the draft first covers it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cap_std::fs::Dir;

use super::entry::{Entry, Found, are_same, matches, split};
use super::journal::{self, Base, Journal, Role, SHOWN, Seen, nanoseconds};
use super::layers::{Layers, MAX_DEPTH, MAX_ENTRIES, Sides};
use crate::draft::error::DraftError;
use crate::draft::store::Draft;
use crate::git::layout::DOT_GIT;
use crate::git::refs;
use crate::git::repository::Repository;
use crate::root::{BypassPolicy, Kind, Root};

/// A larger file is known by its inode and ctime alone, so that `touch` counts as a change.
const MAX_DIGESTED_BYTES: u64 = 1 << 20;
/// A folder that changed so lately could change again, and keep its ctime.
const TICK: Duration = Duration::from_millis(20);

pub(super) struct Recorder {
    pub(super) layers: Layers,
    pub(super) journal: Journal,
    /// The folders that both sides have, each with the upper one's ctime when it was read.
    listed: BTreeMap<PathBuf, Option<i64>>,
}

impl Recorder {
    /// For a run. Call it before the draft is mounted, with the real roots.
    pub(super) fn start(draft: &Draft, root: &Root, checkpoints: &Dir) -> Result<Self, DraftError> {
        let (now, dir) = (nanoseconds(SystemTime::now()), draft.review_folder()?.dir);
        let layers = Layers::open(draft, root)?;
        let start = || {
            let _lock = journal::lock(&dir)?;
            let mut recorder = Self::new(layers, Journal::open(&dir, draft.created())?);
            // The last run may have been killed. What it covered goes by its start, not by ours.
            recorder.update();
            if recorder.journal.record_restores(checkpoints).is_ok() {
                recorder.catch_up_with_the_user();
            }
            root.dirs().iter().filter_map(Repository::of).for_each(|it| recorder.note_refs(&it));
            recorder.journal.history.since = now;
            // On a full disk the earlier start stands, which can only make more conflicts.
            _ = recorder.journal.rewrite(&dir);
            journal::remove_if_present(&dir, SHOWN)?;
            wait_for_the_files_clock(now);
            io::Result::Ok(recorder)
        };
        start().map_err(|cause| draft.unusable(cause))
    }

    pub(super) fn new(layers: Layers, journal: Journal) -> Self {
        let listed = layers.roots().map(|it| (it.real.path().to_owned(), None)).collect();
        Self { layers, journal, listed }
    }

    /// Reads only the upper folders that have changed since the last time.
    pub(super) fn update(&mut self) {
        let is_stale = |(path, ctime): &(&PathBuf, &Option<i64>)| {
            ctime.is_none() || self.upper_ctime(path) != **ctime
        };
        let mut pending: Vec<_> =
            self.listed.iter().filter(is_stale).map(|it| it.0.clone()).collect();
        while let Some(path) = pending.pop() {
            let settled = nanoseconds(SystemTime::now() - TICK);
            let ctime = self.upper_ctime(&path).filter(|ctime| *ctime < settled);
            match self.layers.folder(&path) {
                Ok(sides) if sides.is_merged() => {
                    let is_read = self.list(&path, &sides, &mut pending).is_ok();
                    self.listed.insert(path, ctime.filter(|_| is_read));
                }
                apart => {
                    // The folder above isn't listed again if only the user has removed this one.
                    if apart.is_ok_and(|it| it.upper.is_some() && !it.is_covered) {
                        self.keep_bases(&path);
                    }
                    self.listed.remove(&path);
                }
            }
        }
        _ = self.journal.flush();
    }

    fn upper_ctime(&self, path: &Path) -> Option<i64> {
        let (layer, names) = self.layers.holding(path)?;
        let metadata = layer.upper.dir().symlink_metadata(Path::new(".").join(names));
        Some(Entry::of(&metadata.ok()?).ctime)
    }

    fn list(&mut self, folder: &Path, sides: &Sides, pending: &mut Vec<PathBuf>) -> io::Result<()> {
        let depth = self.layers.holding(folder).map_or(0, |(_, names)| names.iter().count());
        let Some(upper) = sides.upper.as_ref().filter(|_| depth < MAX_DEPTH) else { return Ok(()) };
        for entry in upper.entries()?.take(MAX_ENTRIES) {
            let (name, kind) = entry?;
            let path = folder.join(&name);
            let inner = (kind == Kind::Folder).then(|| sides.enter(&name));
            let role = match inner {
                _ if name == DOT_GIT => continue,
                Some(Ok(inner)) if inner.is_merged() => Role::Merged,
                // A folder that the user doesn't have, or that the agent has made unreadable.
                Some(Ok(Sides { is_covered: false, .. }) | Err(_)) => {
                    self.keep_bases(&path);
                    Role::Cover
                }
                _ => Role::Cover,
            };
            if self.journal.history.lacks(&path, role)
                && self.journal.history.bases.len() < MAX_ENTRIES
            {
                let since = self.seen_until(folder);
                let seen = look_at(sides, &name, since).unwrap_or(Seen::Unknown);
                self.journal.record_first(&path, Base { seen, since, role });
            }
            if role == Role::Merged && !self.listed.contains_key(&path) {
                self.listed.insert(path.clone(), None);
                pending.push(path);
            }
        }
        Ok(())
    }

    /// The draft has seen what is older than this in `folder`. That is the run's start, unless the
    /// draft was covering this folder or one above it: the user may have moved another there since.
    fn seen_until(&self, folder: &Path) -> i64 {
        let history = &self.journal.history;
        let covering = folder.ancestors().filter_map(|path| {
            let base = history.bases.get(path).filter(|it| it.role != Role::Merged)?;
            let real = self.layers.folder(path).ok().and_then(|it| it.real?.own_metadata().ok());
            Some(real.map_or(0, |it| base.seen_until(&Entry::of(&it))))
        });
        covering.fold(history.since, i64::min)
    }

    /// The draft's folder hides what the user did at and below its path. If the draft removes a
    /// folder there in a later run, a new base would let that pass for something that it has seen.
    fn keep_bases(&mut self, folder: &Path) {
        let bases = self.journal.history.bases.range(folder.to_owned()..);
        let below = bases.take_while(|(path, _)| path.starts_with(folder));
        let merged = below.filter(|(_, base)| base.role == Role::Merged);
        let kept: Vec<_> = merged.map(|(path, base)| (path.clone(), base.clone())).collect();
        for (path, base) in kept {
            self.journal.record_first(&path, Base { role: Role::Cover, ..base });
        }
    }

    /// While nothing is mounted: forgets the paths that the draft no longer covers, and uncovers
    /// those that only the user has changed since both sides agreed, as they do after `apply`.
    fn catch_up_with_the_user(&mut self) {
        let (layers, history) = (&self.layers, &mut self.journal.history);
        let undone = history.saved.keys().filter(|path| history.before_apply(path).is_some());
        let undone: BTreeSet<_> = undone.cloned().collect();
        let mut parent = (PathBuf::new(), Sides::default());
        history.bases.retain(|path, base| {
            let (folder, name) = split(path);
            if parent.0 != folder {
                let Ok(sides) = layers.folder(folder) else { return true };
                parent = (folder.to_owned(), sides);
            }
            let sides = &parent.1;
            let is_touched = sides.upper.as_ref().is_some_and(|it| it.metadata(name).is_ok());
            if !is_touched || !sides.is_merged() {
                return is_touched || sides.is_covered || layers.holding(path).is_none();
            }
            catch_up(sides, name, base, undone.contains(path)).unwrap_or(true)
        });
        history
            .saved
            .retain(|path, _| history.bases.contains_key(path) || history.unfinished.is_some());
    }

    fn note_refs(&mut self, repository: &Repository) {
        let Ok(drafted) = self.layers.folder(repository.common.path()) else { return };
        let (real, drafted) = (refs::read(&Sides::only(&repository.common)), refs::read(&drafted));
        let agreed = self.journal.history.refs.entry(repository.common.path().into()).or_default();
        agreed.retain(|name, _| drafted.contains_key(name));
        agreed.extend(drafted.into_iter().filter(|(name, id)| real.get(name) == Some(id)));
    }
}

fn look_at(sides: &Sides, name: &OsStr, since: i64) -> io::Result<Seen> {
    let Some(mut real) = Found::at(sides.real.as_ref(), name)? else {
        let folder = sides.real.as_ref().ok_or(io::ErrorKind::NotFound)?.own_metadata()?;
        let is_still = Entry::of(&folder).is_older_than(since);
        return Ok(if is_still { Seen::Nothing } else { Seen::NothingNow });
    };
    if real.entry.kind() != Kind::Folder {
        if !real.entry.is_older_than(since) {
            return Ok(Seen::Unknown);
        } else if real.entry.size <= MAX_DIGESTED_BYTES {
            real.digest()?;
        }
    }
    Ok(Seen::Entry(real.entry))
}

/// Whether the draft still covers `name` afterwards. After an `apply` that `is_undone`, it has to.
fn catch_up(sides: &Sides, name: &OsStr, base: &mut Base, is_undone: bool) -> io::Result<bool> {
    let mut real = Found::at(sides.real.as_ref(), name)?;
    let mut drafted = Found::at(sides.upper.as_ref(), name)?;
    if drafted.as_ref().is_some_and(|it| it.entry.kind() == Kind::Folder) {
        if sides.enter(name)?.is_merged() {
            base.role = Role::Merged;
        }
        return Ok(true);
    }
    let known = match &base.seen {
        Seen::Entry(entry) => Some(Some(entry)),
        Seen::Nothing | Seen::NothingNow => Some(None),
        Seen::Older | Seen::Unknown => None,
    };
    if known.map_or(Ok(false), |known| matches(real.as_mut(), known))? {
        return Ok(true);
    } else if are_same(real.as_mut(), drafted.as_mut())? {
        base.seen = real.map_or(Seen::Nothing, |it| Seen::Entry(it.entry));
        base.role = Role::Agreed;
        return Ok(true);
    }
    let is_users_alone =
        !is_undone && known.map_or(Ok(false), |known| matches(drafted.as_mut(), known))?;
    match sides.upper.as_ref().filter(|_| is_users_alone) {
        Some(upper) => upper.dir().remove_file(name).map(|()| false),
        None => Ok(true),
    }
}

/// Files get their times from a clock that lags by up to a tick. Once that has passed `time`, a file
/// that seems older than `time` was written before the draft could see anything.
fn wait_for_the_files_clock(time: i64) {
    #[cfg(target_os = "linux")]
    for _ in 0..100 {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
        if now.tv_sec * 1_000_000_000 + now.tv_nsec >= time {
            return;
        }
        std::thread::sleep(Duration::from_micros(250));
    }
    _ = time;
}
