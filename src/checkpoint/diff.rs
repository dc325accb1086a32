//! What has changed since a checkpoint, within a bound.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::compare::{Change, Comparison, Damage, DiffStep};
use super::ignored::{Folded, Folding};
use super::patch::{MAX_COMPARED_BYTES, of_file};
use super::scan::Scan;
use super::selection::Selection;
use super::store::tree::{ModeAndOwner, Node};
use super::store::{Objects, Span, Store};
use super::{CheckpointError, Checkpoints, Number, Observer, Omissions};
use crate::files::{shown, summary};
use crate::git::ignore::IgnoreRules;
use crate::root::{Lookup, Root};
use crate::root::{escape, listed};

/// For all files together. Past it, a diff settles for longer hunks.
const TIME_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) struct DiffOptions {
    /// Half is for the patch, and most of the rest for the lists.
    pub(crate) room: usize,
    pub(crate) folding: Folding,
    pub(crate) with_patch: bool,
}

pub(crate) struct Diff {
    pub(crate) checkpoint: Number,
    pub(super) added: Paths,
    pub(super) changed: Paths,
    pub(super) removed: Paths,
    /// In none of those lists, nor in the patch.
    pub(crate) ignored: Folded,
    pub(super) skipped: Omissions,
    /// Of the paths in the lists, the first that a rule keeps a restore from changing, and how many.
    protected: Option<(String, u64)>,
    /// A unified diff from the checkpoint to the present.
    pub(crate) patch: String,
    pub(super) is_patch_cut: bool,
}

/// Files and links, and with a trailing slash the folders that no such path accounts for.
#[derive(Default)]
pub(super) struct Paths {
    pub(super) listed: Vec<String>,
    pub(super) count: u64,
    bytes: usize,
}

impl Diff {
    /// The paths that were added, changed and removed.
    pub(crate) fn lists(&self) -> [&[String]; 3] {
        [&self.added.listed, &self.changed.listed, &self.removed.listed]
    }

    /// Such as `2 added, 1 removed, 30 ignored`. `None` if nothing differs.
    pub(crate) fn tally(&self) -> Option<String> {
        let tally = summary::tally([self.added.count, self.changed.count, self.removed.count]);
        match (tally.is_empty(), self.ignored.total()) {
            (true, 0) => None,
            (false, 0) => Some(tally),
            (true, ignored) => Some(format!("{ignored} ignored")),
            (false, ignored) => Some(format!("{tally}, {ignored} ignored")),
        }
    }

    /// What a reader of the lists and the patch would otherwise not know to be missing.
    pub(crate) fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        let mut left_alone = |why: &str, first: &str, count: u64| {
            let more = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            caveats.push(format!("{why}, and left alone by the undo: {first}{more}"));
        };
        if let Some((first, count)) = &self.protected {
            left_alone("Protected", first, *count);
        }
        if let Some((first, _)) = self.skipped.listed.first() {
            left_alone("Not compared", &listed(first), self.skipped.count);
        }
        let is_cut = |paths: &Paths| paths.count > paths.listed.len() as u64;
        if self.is_patch_cut || [&self.added, &self.changed, &self.removed].into_iter().any(is_cut)
        {
            caveats.push(
                "There is more than can be shown. `checkpoint diff` takes single paths.".into(),
            );
        }
        caveats
    }
}

impl Checkpoints {
    /// The store isn't changed.
    pub(crate) fn diff(
        &self,
        name: &str,
        paths: &[PathBuf],
        options: DiffOptions,
        observer: &dyn Observer,
    ) -> Result<Diff, CheckpointError> {
        let mut store = Store::lock(&self.dir, observer)?;
        let diff = self.diff_in(&store, name, paths, options, observer);
        if matches!(diff, Err(CheckpointError::Damaged { .. })) {
            store.mark_suspect();
        }
        diff
    }

    fn diff_in(
        &self,
        store: &Store,
        name: &str,
        paths: &[PathBuf],
        DiffOptions { room, folding, with_patch }: DiffOptions,
        observer: &dyn Observer,
    ) -> Result<Diff, CheckpointError> {
        let (objects, target) = (&store.objects, self.find(&store.catalog, name)?);
        let named = &Selection::parse(&self.root, paths)?;
        let selection = &named.known_to(&self.root, target)?;
        let baseline = store.catalog.baseline();
        let present =
            Scan { checkpoints: self, objects, baseline, selection, stores_files: false, observer }
                .run()?;
        let comparison = Comparison {
            checkpoints: self,
            objects,
            then: &target.trees,
            now: &present.trees,
            selection,
            named,
            skips_protected: false,
            only_missing: false,
            before_attempt: None,
        };
        comparison.require(paths)?;

        let mut writer = DiffWriter {
            root: &self.root,
            objects,
            named,
            selection,
            ignore_rules: self.ignore_rules(objects, &target.trees, folding),
            room,
            is_full: !with_patch,
            seen: 0,
            deadline: Instant::now() + TIME_LIMIT,
            counts_on_entering: Vec::new(),
            damage: Damage::default(),
            diff: Diff {
                checkpoint: target.number,
                added: Paths::default(),
                changed: Paths::default(),
                removed: Paths::default(),
                ignored: Folded::default(),
                skipped: Omissions::default(),
                protected: None,
                patch: String::new(),
                is_patch_cut: false,
            },
        };
        comparison.run(&mut |path, step| {
            if observer.is_cancelled() {
                Err(CheckpointError::Cancelled)
            } else {
                writer.step(path, step)
            }
        })?;
        let DiffWriter { mut diff, damage, .. } = writer;
        for paths in [&mut diff.added, &mut diff.changed, &mut diff.removed] {
            paths.listed.sort_unstable();
        }
        damage.into_result().map(|()| diff)
    }
}

struct DiffWriter<'a> {
    root: &'a Root,
    objects: &'a Objects,
    named: &'a Selection,
    selection: &'a Selection,
    ignore_rules: Option<IgnoreRules<'a>>,
    room: usize,
    is_full: bool,
    /// How many paths were listed or folded.
    seen: u64,
    deadline: Instant,
    counts_on_entering: Vec<u64>,
    damage: Damage,
    diff: Diff,
}

impl DiffWriter<'_> {
    fn step(&mut self, path: &Path, step: DiffStep) -> Result<(), CheckpointError> {
        let short = self.root.shorten(path);
        let count = self.seen;
        match step {
            DiffStep::Enter(_) => self.counts_on_entering.push(count),
            DiffStep::Leave(change) => {
                let is_unaccounted = self.counts_on_entering.pop() == Some(count);
                if change
                    .then
                    .zip(change.now)
                    .map_or(is_unaccounted, |(then, now)| then.mode != now.mode)
                    && !self.fold(path, true, change)
                {
                    self.list(change, format!("{}/", escape(short)));
                }
            }
            DiffStep::Leaf(change) if self.fold(path, false, change) => {}
            DiffStep::Leaf(change) => {
                self.list(change, escape(short).into_owned());
                if self.root.rule(path, false).is_some() {
                    self.diff.protected.get_or_insert_with(|| (listed(short).into(), 0)).1 += 1;
                }
                if !self.is_full {
                    let patch = self.patch(path, change)?;
                    self.append(path, &patch);
                }
            }
            DiffStep::Skip(reason) => self.diff.skipped.add(short, reason),
            DiffStep::Damaged => self.damage.add(short),
        }
        Ok(())
    }

    /// Counts `path` if it is ignored, unless the caller has asked for what is ignored by name.
    fn fold<T>(&mut self, path: &Path, is_dir: bool, change: Change<T>) -> bool {
        let ignored = self.ignore_rules.as_mut().and_then(|rules| rules.outermost(path, is_dir));
        let Some(place) = ignored.filter(|it| !self.selection.names(it)) else { return false };
        let slash = if is_dir || place != path { "/" } else { "" };
        let column = match (change.then, change.now) {
            (None, _) => 0,
            (Some(_), Some(_)) => 1,
            (_, None) => 2,
        };
        self.diff.ignored.add(format!("{}{slash}", escape(self.root.shorten(place))), column);
        self.seen += 1;
        true
    }

    fn list<T>(&mut self, change: Change<T>, path: String) {
        self.seen += 1;
        let paths = match (change.then, change.now) {
            (None, _) => &mut self.diff.added,
            (_, None) => &mut self.diff.removed,
            _ => &mut self.diff.changed,
        };
        paths.count += 1;
        // As the text shows it, on a line of its own.
        paths.bytes += shown(&path).len() + 3;
        if paths.bytes <= self.room / 8 {
            paths.listed.push(path);
        }
    }

    /// One long file mustn't crowd out the others, unless it was asked for by name.
    fn append(&mut self, path: &Path, patch: &str) {
        const CUT: &str = "[Cut]\n";
        let left = (self.room / 2).saturating_sub(self.diff.patch.len());
        let share = if self.named.names(path) { left } else { left.min(self.room / 8) };
        if patch.len() <= share {
            return self.diff.patch.push_str(patch);
        }
        let last_line_end = memchr::memrchr(b'\n', &patch.as_bytes()[..share]);
        self.diff.patch.extend([&patch[..last_line_end.map_or(0, |end| end + 1)], CUT]);
        self.diff.is_patch_cut = true;
        self.is_full = share == left;
    }

    fn patch(&mut self, path: &Path, change: Change<&Node>) -> Result<String, CheckpointError> {
        let name = listed(self.root.shorten(path));
        let label = |side, node: Option<_>| {
            node.map_or("/dev/null".into(), |_| format!("{side}/{}", name.trim_start_matches('/')))
        };
        let (old_label, new_label) = (label('a', change.then), label('b', change.now));
        let mut patch = String::new();
        match (change.then, change.now) {
            (Some(Node::File(then)), Some(Node::File(now))) if then.access != now.access => {
                patch =
                    format!("{name}: {} became {}\n", describe(then.access), describe(now.access));
                if then.content == now.content {
                    return Ok(patch);
                }
            }
            _ => {}
        }
        let is_large =
            |node| matches!(node, Some(&Node::File(file)) if file.stamp.size > MAX_COMPARED_BYTES);
        if is_large(change.then) || is_large(change.now) {
            return Ok(format!(
                "{patch}Files {old_label} and {new_label} differ, and are too large to compare\n"
            ));
        }
        let old = match change.then {
            Some(Node::File(file)) => self.objects.get(file.content)?,
            other => Some(link_text(other)),
        };
        let Some(old) = old else {
            self.damage.add(self.root.shorten(path));
            return Ok(patch);
        };
        let new = match change.now {
            Some(Node::File(_)) => self.read(path),
            other => Some(link_text(other)),
        };
        let Some(new) = new else {
            return Ok(format!("{patch}File {new_label} changed while it was compared\n"));
        };

        Ok(patch + &of_file([&old_label, &new_label], &old, &new, self.deadline))
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        let (file, metadata) =
            self.root.resolve(Path::new(&*escape(path)), Lookup::NewName).ok()?.open_file().ok()?;
        let len = metadata.len().min(MAX_COMPARED_BYTES);
        Span { file: file.borrowed(), offset: 0, len }.read().ok()
    }
}

fn describe(ModeAndOwner { mode, uid, gid }: ModeAndOwner) -> String {
    format!("mode {mode:04o} (owner {uid}:{gid})")
}

/// A link as one line of text. Nothing is no text.
fn link_text(node: Option<&Node>) -> Vec<u8> {
    match node {
        Some(Node::Link(_, target)) => format!("symlink to {}\n", listed(target)).into(),
        _ => Vec::new(),
    }
}
