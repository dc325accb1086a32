//! Walks what the draft has touched, and decides for each path who changed it.
//!
//! | The real entry is | The draft's is | So it is |
//! |---|---|---|
//! | the same as the draft's | | agreed |
//! | its base | something else | the draft's change |
//! | something else | its base | the user's own change |
//! | something else | something else | a conflict |

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::MetadataExt;

use super::change::Change;
use super::entry::{Entry, Found, are_same, is_folder, matches};
use super::ignored::Ignored;
use super::journal::{Base, History, Role, Seen};
use super::layers::{Layers, MAX_DEPTH, MAX_ENTRIES, Sides};
use super::repositories;
use crate::checkpoint::patch::MAX_COMPARED_BYTES;
use crate::files::{is_interim, may_be_abandoned};
use crate::git::files::GitFiles;
use crate::git::layout::DOT_GIT;
use crate::git::repository::Repository;
use crate::policy::{Rule, RuleKind};
use crate::root::{Folder, Kind, Root};

const NEW_REPOSITORY: &str = "a repository's own files never cross; `git bundle create` in the draft \
     puts its commits in a file that does";
const NEW_CHECKOUT: &str = "the files of a worktree or submodule that the draft checked out; check it \
     out yourself, or remove its `.git` in the draft to have them cross";
const REMOVED_REPOSITORY: &str = "the draft removed it, but a repository's own files stay";
const NOT_EMPTY: &str = "the draft put a file in its place, but something of yours stays in it";
const APPEND_ONLY: &str = "append-only, and the draft does more than append";

#[derive(Default)]
pub(super) struct Comparison {
    /// In the order of their paths.
    pub(super) changes: Vec<Change>,
    /// Paths on which both sides agree, though the journal doesn't say so yet.
    pub(super) agreed: Vec<(PathBuf, Base)>,
    /// What never crosses, and why.
    pub(super) skipped: Vec<(PathBuf, String)>,
    /// The user's, as far as the draft has touched them.
    pub(super) repositories: Vec<Repository>,
    /// How many files the draft lacks only because its checkout is sparse.
    pub(super) left_out: usize,
}

enum Verdict {
    Agreed,
    Drafts,
    Users,
    Conflict(&'static str),
}

struct Walk<'a> {
    root: &'a Root,
    history: &'a History,
    ignored: Ignored<'a>,
    /// The user's git folders that the draft has touched.
    git_folders: Vec<PathBuf>,
    /// The last folder that the draft has made into one. Git would obey its configuration.
    new_git_folder: Option<PathBuf>,
    found: Comparison,
    /// How many entries will stay in folders that the draft has removed.
    staying: usize,
    hashes_ignored: bool,
}

pub(super) fn compare(
    root: &Root,
    layers: &Layers,
    history: &History,
    hashes_ignored: bool,
) -> io::Result<Comparison> {
    let ignored = Ignored::new(root, layers, history);
    let (found, git_folders, new_git_folder) = Default::default();
    let mut walk = Walk {
        root,
        history,
        ignored,
        git_folders,
        new_git_folder,
        found,
        staying: 0,
        hashes_ignored,
    };
    for layer in layers.roots() {
        let path = layer.real.path();
        let above = path.parent().and_then(Repository::around);
        above
            .filter(|_| Repository::of(&layer.real).is_none())
            .into_iter()
            .for_each(|it| walk.ignored.add(it));
        let base = Base { seen: Seen::NothingNow, since: history.since, role: Role::Cover };
        walk.folder(path, &layer.sides(), &base, 0)?;
    }
    let Walk { mut found, ignored, git_folders, .. } = walk;
    if found.changes.len() + found.skipped.len() > MAX_ENTRIES {
        return Err(io::Error::other(format!("it changes over {MAX_ENTRIES} paths")));
    }
    found.changes.sort_by(|one, other| one.path.cmp(&other.path));
    found.repositories = ignored.into_repositories();
    for sides in git_folders.iter().filter_map(|path| layers.folder(path).ok()) {
        repositories::add_those_in(&sides, root, &mut found.repositories);
    }
    Ok(found)
}

impl Walk<'_> {
    /// `inherited` is the base of each entry that has none of its own.
    fn folder(
        &mut self,
        path: &Path,
        sides: &Sides,
        inherited: &Base,
        depth: usize,
    ) -> io::Result<()> {
        if depth >= MAX_DEPTH {
            return Err(io::Error::other(format!("it lies {MAX_DEPTH} folders deep")));
        }
        if let Some((real, repository)) =
            sides.real.as_ref().and_then(|it| Some((it, Repository::of(it)?)))
        {
            self.root.refresh_indirect(real);
            self.ignored.add(repository);
        }
        if depth > 0 && is_new_checkout(sides)? {
            self.skip(path, NEW_CHECKOUT);
            return Ok(());
        }
        // A bare repository is no `.git`, and doesn't cross as files either, unless it is a tracked fixture.
        let is_git_folder =
            sides.real.as_ref().is_some_and(Repository::is_in) && !self.ignored.user_tracks(path);
        if is_git_folder && sides.is_covered {
            self.skip(path, REMOVED_REPOSITORY);
        } else if is_git_folder {
            self.git_folders.push(path.to_owned());
        } else if depth > 0 && !self.is_in_new_git_folder(path) && becomes_git_folder(sides) {
            self.new_git_folder = Some(path.to_owned());
        }
        let mut names = sides.touched_names()?;
        names.retain(|name| !(is_git_folder && Repository::keeps(name)));
        for name in names {
            let path = path.join(&name);
            if self.found.changes.len() + self.found.skipped.len() > MAX_ENTRIES {
                break;
            } else if let Err(error) = self.entry(&path, &name, sides, inherited, depth) {
                self.skip(&path, &format!("can't be compared: {error}"));
            }
        }
        Ok(())
    }

    fn entry(
        &mut self,
        path: &Path,
        name: &OsStr,
        sides: &Sides,
        inherited: &Base,
        depth: usize,
    ) -> io::Result<()> {
        let mut real = Found::at(sides.real.as_ref(), name)?;
        let mut draft = Found::at(sides.upper.as_ref(), name)?;
        let [real_kind, draft_kind] =
            [&real, &draft].map(|it| it.as_ref().map(|it| it.entry.kind()));
        if self.is_out_of_bounds(path, name, real_kind, draft_kind) {
            return Ok(());
        }
        if draft.is_none()
            && real_kind != Some(Kind::Folder)
            && real.is_some()
            && self.ignored.is_left_out_of_draft(path)
        {
            self.staying += 1;
            self.found.left_out += 1;
            return Ok(());
        }
        let own = self.history.bases.get(path);
        let base =
            own.filter(|it| it.role != Role::Merged || !sides.is_covered).unwrap_or(inherited);
        let mut verdict = self.judge(path, real.as_mut(), draft.as_mut(), base)?;

        let (changes, staying) = (self.found.changes.len(), self.staying);
        let (mut is_covering, mut role) = (true, Role::Agreed);
        if [real_kind, draft_kind].contains(&Some(Kind::Folder)) {
            let inner = sides.enter(name)?;
            is_covering = inner.is_covered;
            role = if is_covering { Role::Agreed } else { Role::Merged };
            self.folder(path, &inner, &self.base_below(base, &inner)?, depth + 1)?;
        }
        let has_changes = self.found.changes.len() > changes;
        if has_changes && matches!(verdict, Verdict::Users) && real_kind != Some(Kind::Folder) {
            // The user has removed a folder in which the draft has changes, or put something in its place.
            verdict = real_kind.map_or(Verdict::Drafts, |_| Verdict::Conflict(BOTH_CHANGED));
        }

        let mut conflict = match verdict {
            Verdict::Agreed => {
                let seen = real.map_or(Seen::Nothing, |it| Seen::Entry(it.entry));
                let agreed = Base { seen, since: base.since, role };
                if own != Some(&agreed) {
                    self.found.agreed.push((path.to_owned(), agreed));
                }
                return Ok(());
            }
            Verdict::Users => {
                self.staying += usize::from(real.is_some());
                return Ok(());
            }
            Verdict::Drafts => None,
            Verdict::Conflict(why) => Some(why),
        };
        let rule = self.rule(path, real_kind, draft_kind);
        if rule.as_ref().is_some_and(|it| it.kind == RuleKind::AppendOnly) && real.is_some() {
            if !only_appends(real.as_ref(), draft.as_ref())? {
                self.skip(path, APPEND_ONLY);
                return Ok(());
            }
            conflict = None;
        }
        let has_staying = self.staying > staying;
        if has_staying
            && real_kind == Some(Kind::Folder)
            && draft_kind.is_some_and(|it| it != Kind::Folder)
        {
            self.skip(path, NOT_EMPTY);
            return Ok(());
        }
        let is_dir = [real_kind, draft_kind].into_iter().flatten().all(|it| it == Kind::Folder);
        let ignored_under = self.ignored.under(path, is_dir);
        if let Some(draft) = draft.as_mut().filter(|it| it.entry.kind() == Kind::File) {
            // So that a file which can't be read is named now, and not half-way through `apply`.
            draft.open()?;
            // Each later reading must give these bytes. A write through `mmap` can leave the ctime.
            let may_be_shown = self.hashes_ignored || ignored_under.is_none() || rule.is_some();
            if draft.entry.size <= MAX_COMPARED_BYTES && may_be_shown {
                draft.digest()?;
            }
        }
        if conflict.is_some() && real_kind.is_some_and(|kind| kind != Kind::Folder) {
            let below = self.found.changes[changes..].iter_mut();
            below.for_each(|it| it.conflict = Some("its folder is in conflict"));
        }
        let change = Change {
            path: path.to_owned(),
            real: real.map(|it| it.entry),
            draft: draft.map(|it| it.entry),
            conflict,
            rule,
            ignored_under,
            branch: None,
            has_more_below: has_changes || (draft_kind.is_none() && has_staying),
            is_covering,
        };
        self.found.changes.push(change);
        Ok(())
    }

    /// Whether this is something that never crosses, whoever changed it.
    fn is_out_of_bounds(
        &mut self,
        path: &Path,
        name: &OsStr,
        real: Option<Kind>,
        draft: Option<Kind>,
    ) -> bool {
        let mut kinds = [real, draft].into_iter().flatten();
        let reason = if kinds.any(|kind| self.root.hiding(path, kind.matches_as_folder()).is_some())
        {
            // A hidden file of the user's isn't even named.
            draft.map(|_| "hidden by the policy")
        } else if name.eq_ignore_ascii_case(DOT_GIT) {
            match (real, draft) {
                (None, Some(_)) => Some(NEW_REPOSITORY),
                (Some(_), None) => Some(REMOVED_REPOSITORY),
                _ => {
                    self.git_folders.push(path.to_owned());
                    None
                }
            }
        } else if is_interim(name) {
            let is_leftover = real != Some(Kind::Folder) && may_be_abandoned(name);
            if is_leftover && self.history.unfinished.is_some() {
                // The next `apply` removes what the killed one has left.
                return true;
            }
            None
        } else if [real, draft].contains(&Some(Kind::Special)) {
            Some("a FIFO, socket or device")
        } else {
            return false;
        };
        match reason {
            Some(reason) => self.skip(path, reason),
            None => self.staying += usize::from(real.is_some()),
        }
        true
    }

    fn skip(&mut self, path: &Path, reason: &str) {
        self.staying += 1;
        self.found.skipped.push((path.to_owned(), reason.to_owned()));
    }

    fn judge(
        &self,
        path: &Path,
        mut real: Option<&mut Found>,
        mut draft: Option<&mut Found>,
        base: &Base,
    ) -> io::Result<Verdict> {
        if are_same(real.as_deref_mut(), draft.as_deref_mut())? {
            return Ok(Verdict::Agreed);
        }
        let real_is_folder = is_folder(real.as_ref().map(|it| &it.entry));
        let draft_is_folder = is_folder(draft.as_ref().map(|it| &it.entry));
        if let Some(saved) = self.history.before_apply(path) {
            // Between a file and a folder there is nothing, and a folder is made before it has its mode.
            let is_half_way = !saved.is_undone
                && is_folder(saved.real.as_ref()) != draft_is_folder
                && (real.is_none() || (real_is_folder && draft_is_folder));
            if is_half_way {
                return Ok(Verdict::Drafts);
            } else if matches(real.as_deref_mut(), saved.real.as_ref())? {
                return Ok(if saved.was_conflict {
                    Verdict::Conflict(BOTH_CHANGED)
                } else {
                    Verdict::Drafts
                });
            } else if saved.is_undone {
                return judge_changed(real.as_deref(), draft, saved.real.as_ref());
            }
        }

        let known = match &base.seen {
            Seen::Nothing => None,
            Seen::Entry(entry) => Some(entry),
            Seen::NothingNow | Seen::Older
                if real.is_none() && !draft_is_folder && self.ignored.user_tracks(path) =>
            {
                return Ok(Verdict::Conflict(USER_REMOVED));
            }
            Seen::NothingNow => None,
            Seen::Older | Seen::Unknown
                if real_is_folder || (real.is_none() && base.seen == Seen::Older) =>
            {
                return Ok(Verdict::Drafts);
            }
            Seen::Older if real.as_ref().is_some_and(|it| it.entry.is_older_than(base.since)) => {
                return Ok(Verdict::Drafts);
            }
            Seen::Older | Seen::Unknown => {
                return Ok(conflict(real.is_some(), draft.is_some(), true));
            }
        };
        match matches(real.as_deref_mut(), known)? {
            true => Ok(Verdict::Drafts),
            false => judge_changed(real.as_deref(), draft, known),
        }
    }

    fn base_below(&self, base: &Base, inner: &Sides) -> io::Result<Base> {
        let was_folder = match &base.seen {
            Seen::Entry(entry) => entry.kind() == Kind::Folder,
            seen => *seen == Seen::Older,
        };
        let mut since = base.since;
        let seen = match &inner.real {
            _ if base.seen == Seen::Unknown && inner.is_covered => Seen::Unknown,
            None if base.seen == Seen::NothingNow => Seen::NothingNow,
            _ if !was_folder || base.role == Role::Agreed => Seen::Nothing,
            Some(real) if inner.is_covered => {
                // A folder that was moved here has old files that the draft never saw. Moving it
                // sets its ctime alone, while a change of its entries sets the mtime too.
                let found = real.own_metadata()?;
                let is_moved = (found.ctime(), found.ctime_nsec())
                    != (found.mtime(), found.mtime_nsec())
                    && !Entry::of(&found).is_older_than(base.since);
                since = base.seen_until(&Entry::of(&found));
                if is_moved { Seen::Unknown } else { Seen::Older }
            }
            _ => Seen::NothingNow,
        };
        Ok(Base { seen, since, role: Role::Cover })
    }

    fn is_in_new_git_folder(&self, path: &Path) -> bool {
        self.new_git_folder.as_ref().is_some_and(|it| path.starts_with(it))
    }

    fn rule(&self, path: &Path, real: Option<Kind>, draft: Option<Kind>) -> Option<Rule> {
        let rules =
            [real, draft].into_iter().flatten().filter_map(|kind| self.root.rule_for(path, kind));
        let pinned =
            (draft == Some(Kind::Symlink) && self.root.leads_to_rule(path)).then(|| Rule {
                kind: RuleKind::Protect,
                pattern: "(a link in the place of a folder that holds a path with a rule)".into(),
            });
        let is_folder = [real, draft].into_iter().flatten().all(|kind| kind == Kind::Folder);
        let embedded = self.is_in_new_git_folder(path).then(|| Rule {
            kind: RuleKind::Protect,
            pattern: "(a bare repository that the draft made)".into(),
        });
        let strictest = rules.chain(pinned).chain(embedded).min_by_key(|rule| rule.kind);
        // A folder of append-only files may be made.
        strictest.filter(|rule| !(rule.kind == RuleKind::AppendOnly && is_folder && real.is_none()))
    }
}

/// Without their `.git`, its files would only be in the way of `git submodule update`.
fn is_new_checkout(sides: &Sides) -> io::Result<bool> {
    let pointer = Found::at(sides.upper.as_ref(), DOT_GIT.as_ref())?;
    let is_empty = |real: &Folder| real.entries().is_ok_and(|mut it| it.next().is_none());
    Ok(pointer.is_some_and(|it| it.entry.kind() == Kind::File)
        && sides.real.as_ref().is_none_or(is_empty))
}

/// Git needs a `HEAD`, and finds the rest beside it or through `commondir`.
fn becomes_git_folder(sides: &Sides) -> bool {
    let has_head =
        |it: &Folder| it.metadata("HEAD".as_ref()).is_ok_and(|it| it.is_file() || it.is_symlink());
    sides.upper.iter().chain(&sides.real).any(has_head)
        && sides.names().iter().any(|name| name == "objects" || name == "commondir")
}

const BOTH_CHANGED: &str = "you and the draft both changed it";
const USER_REMOVED: &str = "you removed it, and the draft changed it";

/// For a real entry that is neither its `base` nor the draft's.
fn judge_changed(
    real: Option<&Found>,
    draft: Option<&mut Found>,
    base: Option<&Entry>,
) -> io::Result<Verdict> {
    // Two folders merge. One that the user has removed matters only for the changes in it.
    let is_harmless = is_folder(draft.as_ref().map(|it| &it.entry))
        && real.map_or(is_folder(base), |it| it.entry.kind() == Kind::Folder);
    let both = conflict(real.is_some(), draft.is_some(), base.is_some());
    Ok(if is_harmless || matches(draft, base)? { Verdict::Users } else { both })
}

fn conflict(user_has_it: bool, draft_has_it: bool, existed: bool) -> Verdict {
    Verdict::Conflict(match (user_has_it, draft_has_it) {
        (false, _) => USER_REMOVED,
        (true, false) => "you changed or added it, and the draft removed it or its folder",
        (true, true) if existed => BOTH_CHANGED,
        (true, true) => "you and the draft both added it",
    })
}

/// Whether the draft's file starts with all of the real one, and has its mode.
fn only_appends(real: Option<&Found>, draft: Option<&Found>) -> io::Result<bool> {
    let Some((real, draft)) = real.zip(draft) else { return Ok(false) };
    if real.entry.kind() != Kind::File
        || real.entry.mode != draft.entry.mode
        || real.entry.size > draft.entry.size
    {
        return Ok(false);
    }
    let (files, mut blocks) = ([real.open()?, draft.open()?], [[0; 8192]; 2]);
    for offset in (0..real.entry.size).step_by(8192) {
        let length = (real.entry.size - offset).min(8192) as usize;
        for (file, block) in files.iter().zip(&mut blocks) {
            file.read_exact_at(&mut block[..length], offset)?;
        }
        if blocks[0] != blocks[1] {
            return Ok(false);
        }
    }
    Ok(true)
}
