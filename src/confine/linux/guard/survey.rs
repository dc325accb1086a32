//! Finds the paths that a rule names: all at first, and then those that have appeared since.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_std::fs::MetadataExt;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::MAX_RULED_PATHS;
use crate::confine::{ConfineError, Plan, Step};
use crate::policy::{Rule, RuleKind};
use crate::root::{Flow, Folder, Kind};

/// Watches are shared with the user's editor, so a larger tree is scanned each time instead.
const MAX_WATCHES: usize = 100_000;
/// Past this many events, a scan is the quicker way to learn what is new.
const MAX_EVENTS: usize = 16_384;

#[derive(Clone)]
pub(super) struct Ruled {
    pub(super) path: PathBuf,
    pub(super) rule: Rule,
    pub(super) inode: u64,
}

pub(super) struct Survey {
    /// Absent until the first scan, and whenever events can't be trusted to be complete.
    inotify: Option<OwnedFd>,
    watched: HashMap<i32, PathBuf>,
    out_of_watches: bool,
    /// Ordered, so that a folder is covered before what it holds.
    found: BTreeMap<PathBuf, Ruled>,
}

impl Survey {
    pub(super) fn new() -> Self {
        Self {
            inotify: None,
            watched: HashMap::new(),
            out_of_watches: false,
            found: BTreeMap::new(),
        }
    }

    /// Makes the next call of [`Self::changes`] give every ruled path.
    pub(super) fn forget(&mut self) {
        self.inotify = None;
        self.watched.clear();
    }

    pub(super) fn changes(&mut self, plan: &Plan) -> Result<Vec<Ruled>, ConfineError> {
        if plan.policy.files.rules.is_empty() && plan.root.literals().is_empty() {
            return Ok(Vec::new());
        }
        match self.new_paths(plan) {
            Some(paths) => paths.iter().for_each(|path| self.examine_path(plan, path)),
            None => self.scan_all(plan),
        }
        let found = std::mem::take(&mut self.found);
        if found.len() > MAX_RULED_PATHS {
            self.forget();
            let cause =
                format!("they name over {MAX_RULED_PATHS} paths; name their folders instead");
            return Err(cause).step("hold the policy's file rules in the shell");
        }
        Ok(found.into_values().collect())
    }

    /// `None` if events were lost.
    fn new_paths(&mut self, plan: &Plan) -> Option<Vec<PathBuf>> {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = inotify::Reader::new(self.inotify.as_ref()?, &mut buffer);
        let mut paths = Vec::new();
        for _ in 0..MAX_EVENTS {
            let event = match events.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => event,
                Err(rustix::io::Errno::AGAIN) => return Some(paths),
                _ => return None,
            };
            if event.events().contains(ReadFlags::IGNORED) {
                self.watched.remove(&event.wd());
            } else if let (Some(folder), Some(name)) =
                (self.watched.get(&event.wd()), event.file_name())
            {
                let name = OsStr::from_bytes(name.to_bytes());
                if event.events().contains(ReadFlags::ISDIR) || could_be_ruled(plan, name) {
                    paths.push(folder.join(name));
                }
            }
        }
        None
    }

    fn scan_all(&mut self, plan: &Plan) {
        self.forget();
        if !self.out_of_watches {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        for tree in plan.trees() {
            self.watch(tree, OsStr::new("."), tree.path());
            self.scan(plan, tree);
        }
    }

    /// A path that has gone again is no matter: if it was renamed, there is an event for that.
    fn examine_path(&mut self, plan: &Plan, path: &Path) {
        let Some((parent, name)) = open_parent(plan, path) else { return };
        let Ok(metadata) = parent.metadata(name) else { return };
        let kind = Kind::of(&metadata);
        if self.examine(plan, &parent, name, path, kind) == Flow::Continue && kind == Kind::Folder {
            match parent.open_folder(name) {
                Ok(folder) => self.scan(plan, &folder),
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                Err(_) => self.mask_unseen(plan, path),
            }
        }
    }

    fn scan(&mut self, plan: &Plan, folder: &Folder) {
        plan.root.walk(folder).show_hidden().run_serial(|found| match found {
            Ok(entry) => self.examine(plan, entry.parent, entry.name, entry.path, entry.kind),
            Err(skipped) => {
                self.mask_unseen(plan, skipped.path);
                Flow::Continue
            }
        });
    }

    fn examine(
        &mut self,
        plan: &Plan,
        parent: &Folder,
        name: &OsStr,
        path: &Path,
        kind: Kind,
    ) -> Flow {
        if self.found.len() > MAX_RULED_PATHS {
            return Flow::Stop;
        }
        if could_be_ruled(plan, name)
            && let Some(rule) = own_rule(plan, parent, path, kind)
            && let Ok(metadata) = parent.metadata(name)
        {
            let is_hidden = rule.kind == RuleKind::Hide;
            self.found.insert(
                path.to_owned(),
                Ruled { path: path.to_owned(), rule, inode: metadata.ino() },
            );
            if is_hidden {
                return Flow::Prune;
            }
        }
        if kind == Kind::Folder {
            self.watch(parent, name, path);
        }
        Flow::Continue
    }

    /// A folder that can't be looked into might hold a hidden file.
    fn mask_unseen(&mut self, plan: &Plan, path: &Path) {
        if plan.policy.files.rules.has(RuleKind::Hide) {
            let rule = Rule { kind: RuleKind::Hide, pattern: "(too deep, or unreadable)".into() };
            self.found.insert(path.to_owned(), Ruled { path: path.to_owned(), rule, inode: 0 });
        }
    }

    /// Watching a folder again gives its old number, which is how a renamed one gets its new path.
    fn watch(&mut self, parent: &Folder, name: &OsStr, path: &Path) {
        let Some(inotify) = &self.inotify else { return };
        let by_descriptor =
            Path::new(&format!("/proc/self/fd/{}", parent.dir().as_raw_fd())).join(name);
        let events = WatchFlags::CREATE | WatchFlags::MOVED_TO;
        match inotify::add_watch(
            inotify,
            by_descriptor,
            events | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW,
        ) {
            Ok(number) if self.watched.len() < MAX_WATCHES => {
                self.watched.insert(number, path.to_owned());
            }
            Ok(_) | Err(rustix::io::Errno::NOSPC | rustix::io::Errno::NOMEM) => {
                self.out_of_watches = true;
                self.forget();
            }
            // It has gone, or can't be read, which the walk reports.
            Err(_) => {}
        }
    }
}

fn could_be_ruled(plan: &Plan, name: &OsStr) -> bool {
    plan.policy.files.rules.could_match_name(name)
        || name == ".git"
        || plan.root.literals().iter().any(|it| it.path.file_name() == Some(name))
}

/// The rule on a path, unless the mount on a folder above already holds it.
fn own_rule(plan: &Plan, parent: &Folder, path: &Path, kind: Kind) -> Option<Rule> {
    let rule = plan.root.rule(path, kind.matches_as_folder())?;
    let parent_is_covered = plan.trees().all(|tree| tree.path() != parent.path());
    let inherited = plan.root.rule(parent.path(), true).filter(|_| parent_is_covered);
    inherited
        .is_none_or(|it| rule.kind == RuleKind::Hide && it.kind != RuleKind::Hide)
        .then_some(rule)
}

/// Goes one name at a time, as a path may be longer than the kernel takes whole.
pub(super) fn open_parent<'p>(plan: &Plan, path: &'p Path) -> Option<(Folder, &'p OsStr)> {
    let tree = plan.trees().find(|tree| path.starts_with(tree.path()))?;
    let mut above = path.parent()?.strip_prefix(tree.path()).ok()?.iter();
    let parent = above.try_fold(tree.clone(), |folder, name| folder.open_folder(name)).ok()?;
    Some((parent, path.file_name()?))
}
