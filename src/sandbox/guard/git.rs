//! The guard's part in the private git configuration: its mounts, watches, requests and timing.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cap_std::fs::MetadataExt;

use super::covered::Covered;
use super::findings::Findings;
use super::planted::{Disposal, Planted};
use super::scan::{RuleMatch, Verdict, open_parent, open_parent_unlocking};
use super::unlocked::Unlocked;
use crate::approval::{Change, Content, Request, Status};
use crate::git::layout::{self, ControlFile};
use crate::git::private::{Enforcer, FolderId, Mount, PrivateConfig};
use crate::policy::RuleKind;
use crate::root::Folder;
use crate::sandbox::system::{NameWatcher, SharedMounts, cover};
use crate::sandbox::{Plan, SandboxError, Step};

/// Git sets one key at a time, and fails if it meets our lock in between. So a sync waits for a pause
/// in the changes, but no longer than `MAX_DELAY`.
const PAUSE: Duration = Duration::from_millis(25);
const MAX_DELAY: Duration = Duration::from_millis(250);
/// Each new setting replaces the file's request, so while a command runs only the last is reported.
const REPORT_DELAY: Duration = Duration::from_secs(5);

pub(super) struct GitGuard {
    config: PrivateConfig,
    watcher: NameWatcher<FolderId>,
    /// For each path that is about to be covered, the target of its symlink.
    symlinks: HashMap<PathBuf, PathBuf>,
    /// The first and the latest change since the last sync.
    changed: Option<(Instant, Instant)>,
    last_sync: Option<Instant>,
    unreported: BTreeMap<PathBuf, Unreported>,
}

/// The parts of the guard that a sync works with.
pub(super) struct GuardParts<'a> {
    pub(super) plan: &'a Plan,
    pub(super) covered: &'a Covered,
    pub(super) planted: &'a mut Planted,
    pub(super) findings: &'a mut Findings,
    pub(super) command: &'a str,
}

enum Unreported {
    /// `request` is absent once it is withdrawn.
    Settings {
        keys: String,
        request: Option<Result<Request, String>>,
    },
    Trouble(String),
}

impl GitGuard {
    pub(super) fn new(plan: &Plan, mounts: &SharedMounts) -> Option<Self> {
        let trees = plan.draft.iter().flat_map(|it| &it.trees);
        let layers = trees.flat_map(|it| [it.real.clone(), it.upper.clone()]).collect();
        let config =
            PrivateConfig::new(plan.git_records.clone(), mounts.git_copies()?.clone(), layers);
        let (symlinks, changed, last_sync, unreported) = Default::default();
        Some(Self { config, watcher: NameWatcher::new(), symlinks, changed, last_sync, unreported })
    }

    /// `None` leaves the path to the rest of the guard.
    pub(super) fn decide(
        &mut self,
        plan: &Plan,
        found: &RuleMatch,
        is_live: bool,
    ) -> Option<(Verdict, Option<Disposal>)> {
        let top = found.watched_folder.as_deref().unwrap_or(&found.path);
        let is_whole_repository =
            ControlFile::of(top)? == ControlFile::Pointer && (found.is_folder || top != found.path);
        if found.rule.kind != RuleKind::Protect
            || is_whole_repository
            || layout::is_stray_commondir(top)
        {
            return None;
        }
        // A submodule named `config` has its git folder, with more control files, in a watched one.
        let mut is_made = true;
        for path in found.path.ancestors().take_while(|it| it.starts_with(top)) {
            let Some(file) = ControlFile::of(path) else { continue };
            let (folder, _) = open_parent_unlocking(plan, path, &mut Unlocked::default()).ok()?;
            match self.config.claim(&folder, file, is_live) {
                Mount::None => {}
                Mount::Refused => return Some((Verdict::Ignore, Some(Disposal::MoveAside))),
                Mount::ReadOnly => is_made = false,
                Mount::Symlink(target) => {
                    self.symlinks.insert(path.to_owned(), target);
                    is_made = false;
                }
            }
            self.note_change();
        }
        match is_made {
            true if found.is_folder && layout::may_be_namesake(top) => Some((Verdict::Watch, None)),
            true => Some((Verdict::Ignore, None)),
            false => is_live.then_some((Verdict::Cover, None)),
        }
    }

    /// Mounts the symlink to the private copy, if `path` is to have one.
    pub(super) fn cover(&mut self, mounts: &SharedMounts, path: &Path) -> Result<(), SandboxError> {
        let target = self.symlinks.remove(path);
        let mounted = target.map_or(Ok(()), |target| cover::with_symlink(mounts, path, &target));
        mounted.step(format_args!("give sessions their own copy of {path:?}"))
    }

    /// Takes in the watcher's events. `is_live` is asked after them, so that it covers them all.
    pub(super) fn read_events(&mut self, is_live: impl FnOnce() -> bool) {
        let (changed, is_live) = (self.watcher.changed(), is_live());
        match &changed {
            Some(ids) => {
                for id in ids {
                    self.config.touch(Some(id), is_live);
                    self.config.read_copies(id);
                }
            }
            None => self.config.touch(None, is_live),
        }
        if changed.is_none_or(|ids| !ids.is_empty()) {
            self.note_change();
        }
    }

    fn note_change(&mut self) {
        let now = Instant::now();
        self.changed = Some((self.changed.map_or(now, |(first, _)| first), now));
    }

    /// Syncs if it is time to, or if the provider waits. Gives what has become the user's.
    pub(super) fn sync(&mut self, parts: GuardParts, provider_waits: bool) -> Vec<RuleMatch> {
        let (plan, now) = (parts.plan, Instant::now());
        let is_due = |due: Option<Instant>| provider_waits || due.is_some_and(|it| it <= now);
        let (must_sync, must_report) = (is_due(self.sync_time()), is_due(self.report_time()));
        let Self { config, watcher, unreported, .. } = self;
        let mut enforcer = GuardEnforcer { parts, watcher, unreported };
        let mut adopted = Vec::new();
        if must_sync && let Some((first, _)) = self.changed.take() {
            adopted =
                config.sync(&plan.root, provider_waits || first + MAX_DELAY <= now, &mut enforcer);
            if self.last_sync.replace(now).is_none() {
                config.prune(&plan.root, &mut enforcer);
            }
            // Git holds a lock. Once that is overdue, the next tries needn't come any faster.
            let first = if first + MAX_DELAY <= now { now } else { first };
            self.changed = config.needs_sync().then_some((first, now));
        }
        if must_report {
            enforcer.report();
        }
        let adopted: Vec<_> = adopted.iter().filter_map(|path| rule_match(plan, path)).collect();
        for found in adopted
            .iter()
            .filter(|it| ControlFile::of(&it.path).is_some_and(ControlFile::is_config))
        {
            self.decide(plan, found, false);
        }
        adopted
    }

    pub(super) fn events(&self) -> Option<BorrowedFd<'_>> {
        self.watcher.events()
    }

    pub(super) fn deadline(&self, is_live: bool) -> Option<Instant> {
        let poll =
            self.last_sync.filter(|_| is_live && self.events().is_none() && self.changed.is_none());
        [self.sync_time(), self.report_time(), poll.map(|it| it + MAX_DELAY)]
            .into_iter()
            .flatten()
            .min()
    }

    pub(super) fn is_settled(&self) -> bool {
        self.events().is_some() && self.changed.is_none() && self.unreported.is_empty()
    }

    fn sync_time(&self) -> Option<Instant> {
        let pause = if self.events().is_some() { PAUSE } else { Duration::ZERO };
        self.changed.map(|(first, latest)| (latest + pause).min(first + MAX_DELAY))
    }

    fn report_time(&self) -> Option<Instant> {
        self.last_sync.filter(|_| !self.unreported.is_empty()).map(|it| it + REPORT_DELAY)
    }
}

fn rule_match(plan: &Plan, path: &Path) -> Option<RuleMatch> {
    let found = open_parent(plan, path)
        .and_then(|(parent, name)| Ok((parent.metadata(name)?, parent.own_metadata()?)));
    let (inode, parent_inode, is_folder) =
        found.map_or((0, 0, false), |(it, parent)| (it.ino(), parent.ino(), it.is_dir()));
    let rule = plan.root.rule(path, true).or_else(|| plan.root.rule(path, false))?;
    // A hook is moved out of its folder, where it would count as one more under any name.
    let hooks = path.parent().filter(|it| ControlFile::of(it) == Some(ControlFile::Hooks));
    let watched_folder = hooks.filter(|_| ControlFile::of(path).is_none()).map(Path::to_owned);
    Some(RuleMatch { path: path.to_owned(), rule, inode, parent_inode, is_folder, watched_folder })
}

struct GuardEnforcer<'a, 'p> {
    parts: GuardParts<'p>,
    watcher: &'a mut NameWatcher<FolderId>,
    unreported: &'a mut BTreeMap<PathBuf, Unreported>,
}

impl GuardEnforcer<'_, '_> {
    fn report(&mut self) {
        let GuardParts { plan, findings, .. } = &mut self.parts;
        for (path, unreported) in std::mem::take(self.unreported) {
            let Some(rule) = plan.root.rule(&path, false) else { continue };
            let (text, id) = match unreported {
                Unreported::Settings { request: None, .. } => continue,
                Unreported::Trouble(text) => (text, None),
                Unreported::Settings { keys, request: Some(request) } => {
                    let way_out = match &request {
                        Ok(Request { status: Status::Denied, .. }) => {
                            "The user has denied them".into()
                        }
                        Ok(Request { id, .. }) => {
                            format!(
                                "The user can apply them outside with `{}`",
                                plan.requests.allow_command(*id)
                            )
                        }
                        Err(cause) => format!("The user can't be asked for them: {cause}"),
                    };
                    let text = format!(
                        "is protected ({rule}), so these settings hold in the sandbox only: {keys}. {way_out}."
                    );
                    (text, request.ok().map(|it| it.id))
                }
            };
            let finding = findings.add(plan, &path, &rule, id.map(|_| "request"), text);
            if let Some((finding, id)) = finding.zip(id) {
                finding.subject = format!("{id} {}", finding.subject);
            }
        }
    }
}

impl Enforcer for GuardEnforcer<'_, '_> {
    fn watch(&mut self, id: &FolderId, folder: &Folder, name: Option<&OsStr>) {
        self.watcher.watch(id, folder, name);
    }

    fn take_out(&mut self, path: &Path, by_session: bool) -> bool {
        let GuardParts { plan, covered, planted, findings, command } = &mut self.parts;
        let Some(found) = rule_match(plan, path).filter(|_| !planted.holds(path)) else {
            return true;
        };
        // A mask is a mount too, and says nothing of whose the file is.
        if found.rule.kind != RuleKind::Protect {
            return true;
        }
        // One that has a mount got it when the user allowed it.
        if !by_session || covered.has_file(&found) {
            return false;
        }
        let is_redirect = found.is_folder || ControlFile::of(path) == Some(ControlFile::Commondir);
        let disposal = if is_redirect { Disposal::MoveAside } else { Disposal::Request };
        planted.add(plan, findings, &found, disposal, command);
        true
    }

    fn ask(
        &mut self,
        path: &Path,
        before: &[u8],
        after: &[u8],
        news: Option<String>,
    ) -> Option<String> {
        let GuardParts { plan, command, .. } = self.parts;
        let ask = || {
            let (parent, name) = open_parent(plan, path)?;
            let executable = parent.metadata(name)?.mode() & 0o100 != 0;
            let content = |bytes: &[u8]| Content::File { bytes: bytes.to_vec(), executable };
            let change = Change {
                path: path.to_owned(),
                before: Some(content(before)),
                after: content(after),
            };
            plan.requests.ask(&change, command).map_err(io::Error::other)
        };
        let asked = ask().map_err(|cause| cause.to_string());
        if let Some(keys) = news {
            self.unreported.insert(path.to_owned(), Unreported::Settings { keys, request: None });
        }
        if let Some(Unreported::Settings { request, .. }) = self.unreported.get_mut(path) {
            *request = Some(asked.clone());
        }
        asked.ok().map(|request| request.id.to_string())
    }

    fn answer(&self, request: &str) -> Option<bool> {
        let status = self.parts.plan.requests.find(&request.parse().ok()?).ok()??.status;
        (status != Status::Waiting).then_some(status == Status::Allowed)
    }

    fn withdraw(&mut self, request: &str) {
        let Ok(id) = request.parse() else { return };
        self.parts.plan.requests.withdraw(&id);
        for unreported in self.unreported.values_mut() {
            if let Unreported::Settings { request, .. } = unreported {
                request.take_if(|it| it.as_ref().is_ok_and(|it| it.id == id));
            }
        }
    }

    fn trouble(&mut self, path: &Path, cause: &io::Error) {
        let text = format!("has changes in the sandbox that weren't kept: {cause}.");
        self.unreported.insert(path.to_owned(), Unreported::Trouble(text));
    }
}
