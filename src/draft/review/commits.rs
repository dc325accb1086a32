//! Decides where each branch and tag of a draft goes in the user's repository.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::change::{self, Change};
use super::entry::Entry;
use super::layers::{Layers, Sides};
use super::lfs::LfsObjects;
use crate::git::files::GitFiles;
use crate::git::refs::{self, BRANCHES, Head, Refs, TAGS, short};
use crate::git::repository::{ObjectFormat, Repository};
use crate::git::transfer::{Difference, Transfer};
use crate::policy::RuleKind;
use crate::root::{Folder, Kind, Root};
use crate::sandbox::CONFINE_GIT;

/// Each takes a few runs of git. The rest cross with the next `apply`.
const MAX_REFS: usize = 100;
/// A larger file is taken to differ from every commit's.
const MAX_HASHED_BYTES: u64 = 128 << 20;

pub(super) struct Crossing {
    pub(super) transfer: Transfer,
    pub(super) updates: Vec<RefUpdate>,
    pub(super) lfs: LfsObjects,
}

pub(super) struct RefUpdate {
    /// The ref that will be written, by its full name.
    pub(super) name: String,
    /// The ref that the draft has.
    pub(super) source: String,
    pub(super) old: Option<String>,
    pub(super) new: String,
    /// The id and subject of each, newest first.
    pub(super) commits: Vec<(String, String)>,
    /// Why it isn't the ref that the draft has.
    pub(super) diverted: Option<String>,
    /// The protected, append-only and hidden paths that its commits touch.
    pub(super) protected: Vec<PathBuf>,
    /// The commit that it starts from, and the visible paths at which its end isn't the draft's file.
    pub(super) only_committed: (Option<String>, Vec<PathBuf>),
    /// The other visible paths that it changes. The patch of the draft's files has them.
    as_in_files: Vec<PathBuf>,
    /// If the user has it checked out: the staged entries that its own replace.
    pub(super) index: Option<Vec<Difference>>,
    /// Those of them that hold work which is nowhere else.
    pub(super) conflicts: Vec<PathBuf>,
}

pub(super) struct Inputs<'a> {
    pub(super) draft: &'a str,
    pub(super) root: &'a Root,
    pub(super) layers: &'a Layers,
    pub(super) repository: &'a Repository,
    /// Whether a ref is for this work tree to take, where several of one repository are in the draft.
    pub(super) takes: &'a dyn Fn(&str) -> bool,
    /// The values on which both sides last agreed, if they are known.
    pub(super) agreed: Option<&'a Refs>,
    /// The user keeps their own side of each conflict, so a branch that touches one can't advance.
    pub(super) skips_conflicts: bool,
    /// Commits that touch protected paths are to cross.
    pub(super) takes_protected: bool,
}

/// One side's refs.
struct State {
    refs: Refs,
    head: Option<Head>,
}

struct Planner<'a> {
    inputs: &'a Inputs<'a>,
    transfer: Transfer,
    format: ObjectFormat,
    /// With the updates that are planned so far.
    real: State,
    drafted: State,
    /// Branches that other work trees have checked out, and any that a merge or rebase is using.
    busy: Vec<String>,
}

/// Marks the `changes` that cross on a branch, and drops those that have. Starts no git if both
/// sides have the same refs.
pub(super) fn plan(
    inputs: &Inputs,
    scratch: impl FnOnce() -> io::Result<Folder>,
    changes: &mut Vec<Change>,
    notes: &mut Vec<String>,
) -> io::Result<Option<Crossing>> {
    let Inputs { layers, repository, agreed, .. } = *inputs;
    let (own, common) =
        (layers.folder(repository.own.path())?, layers.folder(repository.common.path())?);
    let Some(upper) = &common.upper else { return Ok(None) };
    notes.extend(what_stays_behind(upper, &own));
    let mut real = State::read(&Sides::only(&repository.own), &Sides::only(&repository.common));
    let mut drafted = State::read(&own, &common);
    drafted.head = branch_left_by_user(&own, &common, &drafted).or(drafted.head.clone());
    if !repository.has_work_tree() {
        (real.head, drafted.head) = (None, None);
    }

    let is_changed = |(name, id): &(&String, &String)| {
        (name.starts_with(BRANCHES) || name.starts_with(TAGS))
            && (inputs.takes)(name)
            && ![Some(&real.refs), agreed].iter().flatten().any(|it| it.get(*name) == Some(*id))
    };
    let mut changed: Vec<_> =
        drafted.refs.iter().filter(is_changed).map(|(a, b)| (a.clone(), b.clone())).collect();
    // The branch that the draft is on gets `draft/NAME` if it needs it.
    changed.sort_by_key(|(name, _)| !drafted.head.as_ref().is_some_and(|head| head.is_on(name)));
    if changed.is_empty() && drafted.tip() == real.tip() {
        return Ok(None);
    } else if changed.len() > MAX_REFS {
        notes.push(format!(
            "{} more branches and tags are left for the next apply",
            changed.len() - MAX_REFS
        ));
        changed.truncate(MAX_REFS);
    }
    if let Some(Head::Detached(id)) = &drafted.head
        && changed.iter().all(|(name, tip)| tip != id || name.starts_with(TAGS))
    {
        changed.insert(0, ("HEAD".into(), id.clone()));
    }

    let tips: Vec<_> = changed.iter().map(|it| it.1.as_str()).chain(drafted.tip()).collect();
    let known: BTreeSet<_> = real.refs.values().map(String::as_str).chain(real.tip()).collect();
    let objects = common.enter("objects".as_ref())?.upper;
    let transfer = Transfer::receive(
        repository.clone(),
        scratch()?,
        objects.as_ref(),
        &tips,
        &Vec::from_iter(known),
        CONFINE_GIT,
    )?;
    let (busy, format) = (busy_branches(repository), repository.format());
    let mut planner = Planner { inputs, transfer, format, real, drafted, busy };

    let (mut updates, mut carrier) = (Vec::new(), None);
    for (name, id) in &changed {
        let Some(update) = planner.update(name, id, changes, notes)? else { continue };
        let is_head =
            name == "HEAD" || planner.drafted.head.as_ref().is_some_and(|it| it.is_on(name));
        let crosses = update.protected.is_empty() || inputs.takes_protected;
        // A `HEAD` that is on no branch may still be at the end of one.
        let has_head = name.starts_with(BRANCHES) && planner.drafted.tip() == Some(id.as_str());
        if is_head || (has_head && carrier.is_none()) {
            carrier = Some(crosses.then(|| update.name.clone()));
        }
        planner.real.refs.insert(update.name.clone(), update.new.clone());
        updates.push(update);
    }
    // The files of commits that are held back cross as uncommitted work.
    if carrier != Some(None) {
        planner.leave_committed_files(carrier.flatten(), changes, notes)?;
    }
    let lfs = match updates.is_empty() {
        true => LfsObjects::default(),
        false => LfsObjects::find(upper, &repository.common)?,
    };
    notes.extend(lfs.note());
    Ok(Some(Crossing { transfer: planner.transfer, updates, lfs }))
}

impl RefUpdate {
    /// Call it once all repositories are planned: any of them may drop a change that this one relied on.
    pub(super) fn show_dropped(&mut self, changes: &[Change]) {
        let dropped = self.as_in_files.iter().filter(|it| change::position(changes, it).is_none());
        self.only_committed.1.extend(dropped.cloned());
    }
}

impl State {
    fn read(own: &Sides, common: &Sides) -> Self {
        Self { refs: refs::read(common), head: Head::read(own) }
    }

    fn tip(&self) -> Option<&str> {
        self.head.as_ref()?.commit(&self.refs)
    }
}

impl Planner<'_> {
    fn update(
        &self,
        name: &str,
        new: &str,
        changes: &[Change],
        notes: &mut Vec<String>,
    ) -> io::Result<Option<RefUpdate>> {
        let old = self.real.refs.get(name).map(String::as_str);
        let agreed = self.inputs.agreed.and_then(|refs| refs.get(name)).map(String::as_str);
        let is_tag = name.starts_with(TAGS);
        // Git would refuse such a branch half-way, and of such a tag there is nothing to show.
        if !self.transfer.commit_of(new)?.is_some_and(|commit| is_tag || commit == new) {
            notes.push(format!("{} stays in the draft: it names no commit", short(name)));
            return Ok(None);
        }
        let obstacle = match old {
            None if name == "HEAD" => "the draft is on no branch",
            _ if is_tag && !refs::is_free(name, &self.real.refs) => {
                notes
                    .push(format!("the tag {} stays in the draft: you use that name", short(name)));
                return Ok(None);
            }
            None if agreed.is_some() && !is_tag => "you removed it",
            None if !refs::is_free(name, &self.real.refs) => "its name could be taken for another",
            Some(old) if self.transfer.is_ancestor(new, old)? => return Ok(None),
            Some(old) if !self.transfer.is_ancestor(old, new)? => {
                "it has moved, or the draft rewrote it"
            }
            // The user has taken commits off it, which the draft's would bring back.
            Some(old)
                if agreed
                    .is_some_and(|it| !self.transfer.is_ancestor(it, old).unwrap_or(false)) =>
            {
                "it has moved"
            }
            _ if self.busy.iter().any(|it| it == name) => {
                "another work tree, a merge or a rebase is using it"
            }
            // The draft's files wouldn't match it.
            _ if self.real.head.as_ref().is_some_and(|it| it.is_on(name))
                && self.drafted.tip() != Some(new) =>
            {
                "the draft has left it"
            }
            _ => {
                let update = self.describe(name, old, new, changes)?;
                match self.with_index(update, changes)? {
                    Some(update) => return Ok(Some(update)),
                    None => "its commits touch a conflict",
                }
            }
        };
        let is_head = name == "HEAD" || self.drafted.head.as_ref().is_some_and(|it| it.is_on(name));
        let Some(target) = self.side_branch((!is_head).then_some(name), new)? else {
            return Ok(None);
        };
        let mut update =
            self.describe(&target, self.real.refs.get(&target).map(String::as_str), new, changes)?;
        update.source = name.into();
        update.diverted = Some(format!("in place of {}, because {obstacle}", short(name)));
        Ok((!update.commits.is_empty()).then_some(update))
    }

    /// `draft/NAME`, or the next name that is free or can advance. `None` if one has the commit.
    fn side_branch(&self, of: Option<&str>, new: &str) -> io::Result<Option<String>> {
        let suffix =
            of.map(|name| format!("-{}", short(name).replace('/', "-"))).unwrap_or_default();
        // Git can't have a branch `draft` and a folder of that name.
        let separator = if self.real.refs.contains_key("refs/heads/draft") { '-' } else { '/' };
        let first = format!("{BRANCHES}draft{separator}{}{suffix}", self.inputs.draft);
        for name in
            (1..1000).map(|it| if it == 1 { first.clone() } else { format!("{first}-{it}") })
        {
            let is_in_use = self.busy.contains(&name)
                || self.real.head.as_ref().is_some_and(|it| it.is_on(&name));
            match self.real.refs.get(&name) {
                Some(old) if self.transfer.is_ancestor(new, old)? => return Ok(None),
                Some(old) if !is_in_use && self.transfer.is_ancestor(old, new)? => {
                    return Ok(Some(name));
                }
                None if !is_in_use && refs::is_free(&name, &self.real.refs) => {
                    return Ok(Some(name));
                }
                _ => {}
            }
        }
        Err(io::Error::other(format!("no name like {} is free", short(&first))))
    }

    fn describe(
        &self,
        name: &str,
        old: Option<&str>,
        new: &str,
        changes: &[Change],
    ) -> io::Result<RefUpdate> {
        let commits = self.transfer.commits(new, old)?;
        let (mut touched, mut only_committed) = (BTreeSet::new(), (None, Vec::new()));
        let mut as_in_files = Vec::new();
        if let Some((oldest, _)) = commits.last() {
            let start =
                old.map_or_else(|| self.transfer.parent(oldest), |it| Ok(Some(it.to_owned())))?;
            touched.extend(self.transfer.touched_by(commits.iter().map(|it| it.0.as_str()))?);
            for difference in self.transfer.differences(start.as_deref(), new)? {
                let change = change::position(changes, &difference.path).map(|at| &changes[at]);
                // The patch has no ignored file, and a commit may hold one that no index does.
                let is_shown = change.is_some_and(|it| {
                    it.ignored_under.is_none() && self.is_drafts_file(it, &difference)
                });
                if is_shown {
                    as_in_files.push(difference.path.clone());
                } else if self.rule_of(&difference.path) != Some(RuleKind::Hide) {
                    only_committed.1.push(difference.path.clone());
                }
                touched.insert(difference.path);
            }
            only_committed.0 = start;
        }
        // A commit can reach into a work tree that the comparison never entered, and read no rules of.
        let mut folders = BTreeSet::new();
        for path in touched.iter().filter(|it| folders.insert(it.parent())) {
            self.inputs.root.refresh_indirect_above(path);
        }
        Ok(RefUpdate {
            name: name.into(),
            source: name.into(),
            old: old.map(str::to_owned),
            new: new.into(),
            commits,
            diverted: None,
            protected: touched.iter().filter(|it| self.rule_of(it).is_some()).cloned().collect(),
            only_committed,
            as_in_files,
            index: None,
            conflicts: Vec::new(),
        })
    }

    /// What a checkout could put there may be a file or a link. A `HEAD` can make its folder a repository.
    fn rule_of(&self, path: &Path) -> Option<RuleKind> {
        let root = self.inputs.root;
        let pinned =
            (root.leads_to_rule(path) || path.ends_with("HEAD")).then_some(RuleKind::Protect);
        root.rule_for(path, Kind::Symlink).map(|rule| rule.kind).or(pinned)
    }

    /// If the user has this branch checked out, their index must follow it. `None` if it can't.
    fn with_index(
        &self,
        mut update: RefUpdate,
        changes: &[Change],
    ) -> io::Result<Option<RefUpdate>> {
        if !self.real.head.as_ref().is_some_and(|head| head.is_on(&update.name)) {
            return Ok(Some(update));
        }
        let change_at = |path: &Path| change::position(changes, path).map(|at| &changes[at]);
        let staged = self.transfer.staged(update.old.as_deref())?;
        let staged: std::collections::BTreeMap<_, _> =
            staged.into_iter().map(|it| (it.path, it.new)).collect();
        let (mut replaced, mut touches_conflict) = (Vec::new(), false);
        for difference in self.transfer.differences(update.old.as_deref(), &update.new)? {
            let path = difference.path.as_path();
            let change = change_at(path);
            touches_conflict |= change.is_some_and(|it| it.conflict.is_some());
            // A staged file in the place of one of its folders, or below it.
            let above = path.ancestors().skip(1).filter_map(|it| staged.get_key_value(it));
            let below =
                staged.range(difference.path.clone()..).take_while(|it| it.0.starts_with(path));
            let mut others =
                above.chain(below).filter(|(other, new)| *other != path && new.is_some());
            let is_in_the_way = difference.new.is_some() && others.next().is_some();
            let entry = staged.get(path).filter(|entry| **entry != difference.new);
            if entry.is_none() && !is_in_the_way {
                continue;
            }
            // The draft saw the user's file, staged as it was, and went on from there.
            let is_superseded = entry.zip(change).is_some_and(|(entry, change)| {
                let real = change.real.as_ref();
                change.conflict.is_none() && self.is_blob(path, real, entry.as_ref(), false)
            });
            if is_in_the_way || !is_superseded {
                update.conflicts.push(difference.path.clone());
            }
            replaced.push(difference);
        }
        let is_blocked = touches_conflict || !update.conflicts.is_empty();
        update.index = Some(replaced);
        Ok((!(is_blocked && self.inputs.skips_conflicts)).then_some(update))
    }

    /// If the user's `HEAD` won't be the draft's, the files that are as the draft committed them stay out
    /// of the work tree. There they would look like uncommitted work, and be in the way of a merge.
    fn leave_committed_files(
        &self,
        branch: Option<String>,
        changes: &mut Vec<Change>,
        notes: &mut Vec<String>,
    ) -> io::Result<()> {
        let Some(tip) = self.drafted.tip().filter(|tip| Some(*tip) != self.real.tip()) else {
            return Ok(());
        };
        // The draft took commits off the user's branch. That can cross only as a change of files.
        if let Some(users) = self.real.tip().filter(|_| self.real.head == self.drafted.head)
            && self.transfer.is_ancestor(tip, users)?
        {
            return Ok(());
        }
        let mut committed = BTreeSet::new();
        for difference in self.transfer.differences(self.real.tip(), tip)? {
            let change = change::position(changes, &difference.path).map(|at| &changes[at]);
            if change.is_some_and(|it| self.is_drafts_file(it, &difference)) {
                committed.insert(difference.path);
            }
        }
        if let Some(branch) = branch {
            let on_branch = changes.iter_mut().filter(|it| committed.contains(&it.path));
            on_branch.for_each(|it| it.branch = Some(short(&branch).to_owned()));
        } else if !committed.is_empty() && self.transfer.commits(tip, None)?.is_empty() {
            changes.retain(|it| !committed.contains(&it.path));
            let count = committed.len();
            notes.push(format!(
                "{count} more file(s) are as in the draft's last commit, {tip:.10}, which you have"
            ));
        }
        Ok(())
    }

    fn is_drafts_file(&self, change: &Change, committed: &Difference) -> bool {
        self.is_blob(&change.path, change.draft.as_ref(), committed.new.as_ref(), true)
    }

    /// Whether git would store `entry` as `blob`, with no filter. To git, a folder is nothing.
    fn is_blob(
        &self,
        path: &Path,
        entry: Option<&Entry>,
        blob: Option<&(u32, String)>,
        in_draft: bool,
    ) -> bool {
        let entry = entry.filter(|it| it.kind() != Kind::Folder);
        let Some((entry, (mode, id))) = entry.zip(blob) else {
            return entry.is_none() && blob.is_none();
        };
        let own_mode = match entry.kind() {
            Kind::Symlink => 0o120_000,
            _ if entry.mode & 0o100 != 0 => 0o100_755,
            _ => 0o100_644,
        };
        let layers = self.inputs.layers;
        let read = || match in_draft {
            true => layers.in_draft(path, entry, |it| it.bytes()),
            false => layers.in_real(path, entry, |it| it.bytes()),
        };
        own_mode == *mode
            && entry.size <= MAX_HASHED_BYTES
            && read().is_ok_and(|bytes| self.format.id("blob", &bytes) == *id)
    }
}

/// A commit doesn't rewrite `HEAD`, so the draft's follows the user's to another branch. The draft's
/// files still belong to the branch of its last commit.
fn branch_left_by_user(own: &Sides, common: &Sides, drafted: &State) -> Option<Head> {
    let [own, common] = [own, common].map(|it| Sides { real: None, ..it.clone() });
    let last = refs::last_of_head(&own).filter(|id| Some(id.as_str()) != drafted.tip())?;
    let mut written = refs::read(&common).into_iter();
    let (name, _) = written.find(|(name, id)| name.starts_with(BRANCHES) && *id == last)?;
    Head::read(&own).is_none().then_some(Head::Branch(name))
}

fn busy_branches(repository: &Repository) -> Vec<String> {
    let (own, common) = (Sides::only(&repository.own), Sides::only(&repository.common));
    let records = common.folder("worktrees".as_ref()).unwrap_or_default();
    let others = records
        .names()
        .into_iter()
        .filter_map(|name| records.folder(&name))
        .chain((!repository.is_bare()).then(|| common.clone()));
    let worked_in = repository.has_work_tree().then(|| repository.own.path());
    let is_own = |it: &Sides| it.real.as_ref().map(Folder::path) == worked_in;
    let stopped = refs::is_mid_operation(&own).then_some(own);
    others.filter(|it| !is_own(it)).chain(stopped).flat_map(|it| refs::in_use_by(&it)).collect()
}

/// Of what the draft has put in a git folder, that which the user might miss after `discard`.
fn what_stays_behind(upper: &Folder, own: &Sides) -> Vec<String> {
    let has = |path: &str| {
        let (folder, name) = path.split_once('/').unwrap_or((".", path));
        let folder = upper.open_folder(folder.as_ref());
        folder.and_then(|it| it.metadata(name.as_ref())).is_ok_and(|it| it.is_dir() || it.is_file())
    };
    let kinds = [
        ("refs/stash", "the draft's stash doesn't cross"),
        (
            "reftable",
            "commits don't cross from a repository with reftables; use `git bundle` in the draft",
        ),
    ];
    let found = kinds.into_iter().filter(|(path, _)| has(path));
    let is_stopped = refs::is_mid_operation(&Sides { real: None, ..own.clone() });
    let stopped = is_stopped.then_some(
        "the draft is in the middle of a merge or rebase, whose state doesn't cross; finish that in the draft",
    );
    found.map(|(_, note)| note).chain(stopped).map(str::to_owned).collect()
}
