//! What the real folder held when the draft first covered each path, and what was applied since.
//!
//! The two sides alone can't tell who changed a file: a save by rename gives it a new time of birth,
//! and a deletion leaves no trace. The journal is JSON, a [`Line`] a line. It only grows while the
//! draft runs, and is written afresh at each start.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use cap_std::fs::{Dir, File, OpenOptions};
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use crate::checkpoint::{Checkpoints, Number};
use crate::git::refs::Refs;
use crate::root::{escape, unescape};

const VERSION: u32 = 1;
const FILE: &str = "journal";
const STAGED: &str = "journal.new";
/// Marks what `diff` has shown of a running draft.
pub(super) const SHOWN: &str = "shown";
const LOCK_WAIT: Duration = Duration::from_mins(10);

/// What the draft's version of a path was made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Base {
    pub(super) seen: Seen,
    /// The start of the run that covered the path. The draft saw all that is older.
    pub(super) since: i64,
    pub(super) role: Role,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Seen {
    Nothing,
    /// Nothing, but its folder changed during the run, so the user may have just deleted it.
    NothingNow,
    Entry(Entry),
    /// It was in a folder that the draft removed, and is unchanged if it is older than `since`.
    Older,
    /// It changed during the run. A running draft may go on seeing an old version.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    /// A folder whose real entries the draft still sees.
    Merged,
    Cover,
    /// Both sides came to agree on it, and on all below it that has a base of its own.
    Agreed,
}

/// What `apply` found at a path that it was about to change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Saved {
    pub(super) checkpoint: Number,
    pub(super) real: Option<Entry>,
    pub(super) was_conflict: bool,
    /// The user has restored the checkpoint, so `real` is the path's base again.
    pub(super) is_undone: bool,
}

/// Paths are absolute and escaped.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Version(u32),
    Start(i64),
    Base(String, Base),
    /// As `Base`, unless the path has one. A recorder doesn't see what a `diff` beside it writes.
    FirstBase(String, Base),
    Saved(String, Saved),
    IgnoreRules(String, String),
    Refs(String, Refs),
    Unfinished(Option<Number>),
    /// A restore's own checkpoint, and the checkpoint of an `apply` that it went back to.
    Restored(Number, Number),
}

#[derive(Default)]
pub(super) struct History {
    /// The start of the latest run, in nanoseconds.
    pub(super) since: i64,
    pub(super) bases: BTreeMap<PathBuf, Base>,
    pub(super) saved: BTreeMap<PathBuf, Vec<Saved>>,
    /// Each `.gitignore` as it was before `apply` first changed it.
    pub(super) ignore_rules: BTreeMap<PathBuf, String>,
    /// For each repository, the value on which both sides of each ref last agreed.
    pub(super) refs: BTreeMap<PathBuf, Refs>,
    /// The checkpoint of an `apply` that has begun, and has not ended well.
    pub(super) unfinished: Option<Number>,
    restores: Vec<(Number, Number)>,
}

pub(super) struct Journal {
    pub(super) history: History,
    file: File,
    unwritten: Vec<u8>,
}

impl Base {
    /// The draft has seen what is older than this in the `real` folder. If that isn't the folder
    /// that was noted, it has seen nothing: a move leaves the times of a folder's files.
    pub(super) fn seen_until(&self, real: &Entry) -> i64 {
        match &self.seen {
            Seen::Entry(noted) if noted.inode == real.inode => self.since,
            Seen::Older => self.since,
            _ => 0,
        }
    }
}

impl History {
    /// Whether a `Base` may be recorded with this role.
    pub(super) fn lacks(&self, path: &Path, role: Role) -> bool {
        self.bases.get(path).is_none_or(|base| base.role == Role::Merged && role != Role::Merged)
    }

    /// What the last `apply` found at `path`, if that was undone or didn't end.
    pub(super) fn before_apply(&self, path: &Path) -> Option<&Saved> {
        let last = self.saved.get(path)?.last();
        last.filter(|it| it.is_undone || Some(it.checkpoint) == self.unfinished)
    }

    fn take(&mut self, line: Line) -> io::Result<()> {
        let path = |text: &str| PathBuf::from(unescape(text).into_owned());
        match line {
            Line::Version(VERSION) => {}
            Line::Version(_) => {
                return Err(io::Error::other("a later release of playground wrote it"));
            }
            Line::Start(time) => self.since = time,
            Line::FirstBase(at, base) if !self.lacks(&path(&at), base.role) => {}
            Line::FirstBase(at, base) => _ = self.bases.insert(path(&at), base),
            Line::Base(at, base) => {
                let saved = self.saved.get_mut(&path(&at)).into_iter().flatten();
                saved.for_each(|it| it.is_undone = false);
                self.bases.insert(path(&at), base);
            }
            Line::Restored(undo, checkpoint) => {
                for saved in self.saved.values_mut() {
                    if let Some(at) = saved.iter().position(|it| it.checkpoint == checkpoint) {
                        saved.truncate(at + 1);
                        saved[at].is_undone = true;
                    }
                }
                self.unfinished.take_if(|it| *it == checkpoint);
                self.restores.push((undo, checkpoint));
            }
            Line::Saved(at, saved) => self.saved.entry(path(&at)).or_default().push(saved),
            Line::IgnoreRules(at, text) => _ = self.ignore_rules.entry(path(&at)).or_insert(text),
            Line::Refs(at, refs) => _ = self.refs.insert(path(&at), refs),
            Line::Unfinished(checkpoint) => self.unfinished = checkpoint,
        }
        Ok(())
    }
}

impl Journal {
    /// A line that a kill or a full disk has cut short is passed over. What is lost so can only make
    /// a path a conflict, or look new.
    pub(super) fn open(dir: &Dir, created: SystemTime) -> io::Result<Self> {
        let file = dir.open_with(FILE, OpenOptions::new().append(true).create(true))?;
        let history = History { since: nanoseconds(created), ..History::default() };
        let mut journal = Self { history, file, unwritten: Vec::new() };
        let text = dir.read(FILE)?;
        for line in text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            serde_json::from_slice(line).map_or(Ok(()), |line| journal.history.take(line))?;
        }
        if text.is_empty() {
            journal.add(Line::Version(VERSION));
        }
        Ok(journal)
    }

    pub(super) fn record_first(&mut self, path: &Path, base: Base) {
        self.add(Line::FirstBase(escape(path).into(), base));
    }

    pub(super) fn record(&mut self, path: &Path, base: Base) {
        self.add(Line::Base(escape(path).into(), base));
    }

    pub(super) fn record_saved(&mut self, path: &Path, saved: Saved) {
        self.add(Line::Saved(escape(path).into(), saved));
    }

    pub(super) fn record_ignore_rules(&mut self, path: &Path, text: String) {
        self.add(Line::IgnoreRules(escape(path).into(), text));
    }

    pub(super) fn record_unfinished(&mut self, checkpoint: Option<Number>) {
        self.add(Line::Unfinished(checkpoint));
    }

    /// Learns from the real roots' checkpoints, in `store`, which `apply`s the user has undone.
    pub(super) fn record_restores(&mut self, store: &Dir) -> io::Result<()> {
        if self.history.saved.is_empty() {
            return Ok(());
        }
        for (undo, checkpoint) in Checkpoints::restores(store).map_err(io::Error::other)? {
            if !self.history.restores.contains(&(undo, checkpoint)) {
                self.add(Line::Restored(undo, checkpoint));
            }
        }
        Ok(())
    }

    /// What can't be written now is kept for the next time.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(&self.unwritten).map(|()| self.unwritten.clear())
    }

    /// Replaces the file with the history as it is now. The caller holds the [`lock`].
    pub(super) fn rewrite(&mut self, dir: &Dir) -> io::Result<()> {
        let History { since, bases, saved, ignore_rules, refs, unfinished, restores } =
            &self.history;
        let at = |path: &PathBuf| escape(path).into_owned();
        let saved = saved.iter().flat_map(|(path, all)| all.iter().map(move |it| (path, it)));
        let lines = [Line::Version(VERSION), Line::Start(*since)]
            .into_iter()
            // Before the rest, which already shows what they did.
            .chain(restores.iter().map(|(undo, checkpoint)| Line::Restored(*undo, *checkpoint)))
            .chain([Line::Unfinished(*unfinished)])
            .chain(bases.iter().map(|(path, base)| Line::Base(at(path), base.clone())))
            .chain(saved.map(|(path, saved)| Line::Saved(at(path), saved.clone())))
            .chain(
                ignore_rules.iter().map(|(path, text)| Line::IgnoreRules(at(path), text.clone())),
            )
            .chain(refs.iter().map(|(path, refs)| Line::Refs(at(path), refs.clone())));
        let mut text = Vec::new();
        lines.for_each(|line| write_line(&mut text, &line));

        remove_if_present(dir, STAGED)?;
        let mut file = dir.open_with(STAGED, OpenOptions::new().append(true).create_new(true))?;
        file.write_all(&text)?;
        dir.rename(STAGED, dir, FILE)?;
        (self.file, self.unwritten) = (file, Vec::new());
        Ok(())
    }

    fn add(&mut self, line: Line) {
        write_line(&mut self.unwritten, &line);
        _ = self.history.take(line);
    }
}

/// The line break comes first, and so ends a line that was cut short.
fn write_line(text: &mut Vec<u8>, line: &Line) {
    text.push(b'\n');
    _ = serde_json::to_writer(text, line);
}

/// One `diff`, `apply` or start at a time. It lasts until the file is closed.
pub(super) fn lock(dir: &Dir) -> io::Result<File> {
    let (file, start) = (dir.open(".")?, Instant::now());
    loop {
        match flock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(rustix::io::Errno::WOULDBLOCK) if start.elapsed() < LOCK_WAIT => {
                std::thread::sleep(Duration::from_millis(5));
            }
            locked => return Ok(locked.map(|()| file)?),
        }
    }
}

pub(super) fn remove_if_present(dir: &Dir, name: &str) -> io::Result<()> {
    dir.remove_file(name)
        .or_else(|it| if it.kind() == ErrorKind::NotFound { Ok(()) } else { Err(it) })
}

pub(super) fn nanoseconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |it| it.as_nanos() as i64)
}
