//! Finds where a valid policy holds less than its author may think, in these roots.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::MetadataExt;

use crate::cli::ambient::is_installed;
use crate::git::ambient::is_in_repository;
use crate::git::layout::{ControlFile, DOT_GIT};
use crate::git::tracked;
use crate::policy::{DeviceGrant, Isolation, Policy, Rule, RuleKind, Typo, Typos, Worker};
use crate::root::{Entry, Flow, Kind, Lookup, Root};
use crate::sandbox::proxy::{TakenPort, taken_ports};
use crate::sandbox::{CONFINE_GIT, Device};

const MOST_WARNINGS: usize = 100;
const MOST_REPOSITORIES: usize = 100;

/// Paths are quoted, since an agent may have chosen them.
#[derive(Debug, thiserror::Error)]
pub(super) enum Warning {
    #[error(
        "{path:?} is hidden ({rule}), but git tracks it: the shell can read it from the history, and git there can't switch to a commit in which it differs; untrack it with `git rm --cached`"
    )]
    Tracked { path: PathBuf, rule: Rule },
    #[error(
        "{path:?} is a symlink under {rule}, but its target {target:?} is not; add a pattern for the target"
    )]
    LooseTarget { path: PathBuf, rule: Rule, target: PathBuf },
    #[error("{path:?} is under {rule}, but has another hard link, which the rule doesn't follow")]
    HardLink { path: PathBuf, rule: Rule },
    #[error("{rule} looks like a path on the host, but patterns are relative to each root")]
    HostPath { rule: Rule },
    #[error(
        "git's hooks are not protected, and run outside the sandbox; add `extends = \"default\"`, or protect \"**/.git/hooks\""
    )]
    GitHooks,
    #[error("{}", DeviceGrant(path))]
    Device { path: PathBuf },
    #[error("{pattern:?} of shell.devices passes nothing on this host")]
    NoDevice { pattern: String },
    #[error("{rule} matches nothing, but {path:?} is there; did you mean {meant:?}?")]
    Typo { rule: Rule, meant: String, path: PathBuf },
    #[error("tenant.worker names {file:?}, and this host has no such file")]
    NoWorker { file: PathBuf },
    #[error(transparent)]
    Port(TakenPort),
    #[error("{path:?} was not checked: {cause}")]
    Unchecked { path: PathBuf, cause: io::Error },
    #[error("{count} more warnings are left out")]
    More { count: usize },
}

pub(super) fn find(policy: &Policy, root: &Root) -> Vec<Warning> {
    let mut warnings = Warnings { root, warnings: on_this_host(policy), left_out: 0 };
    let rules = &policy.files.rules;
    let can_protect = policy.shell.isolation == Isolation::Full && !policy.files.read_only;
    let tops = root.paths().filter(|it| is_in_repository(it));
    let mut repositories: BTreeSet<_> = tops.map(Path::to_owned).collect();
    if can_protect
        && !repositories.is_empty()
        && rules.decide(&Path::new(DOT_GIT).join(ControlFile::Hooks.name()), true).is_none()
    {
        warnings.warn(Warning::GitHooks);
    }
    policy.shell.ungranted().for_each(|path| warnings.warn(Warning::Device { path: path.into() }));
    for pattern in &policy.shell.devices {
        if Device::find(pattern).is_ok_and(|found| found.is_empty()) {
            warnings.warn(Warning::NoDevice { pattern: pattern.as_str().to_owned() });
        }
    }
    for (path, rule) in rules.literals() {
        if rule.pattern.starts_with('/') && root.contains(&Path::new("/").join(path)) {
            warnings.warn(Warning::HostPath { rule });
        }
    }
    let mut typos = Typos::new(rules);
    for dir in root.dirs().iter().filter(|_| !rules.is_empty()) {
        root.walk(dir).show_hidden().run_serial(|found| {
            if let Ok(entry) = &found {
                typos.see(entry.relative(), entry.kind == Kind::Folder);
            }
            match found {
                Ok(entry) if entry.name == DOT_GIT && repositories.len() < MOST_REPOSITORIES => {
                    repositories.insert(entry.parent.path().to_owned());
                }
                Ok(entry) => warnings.links(entry),
                Err(skipped) => warnings.unchecked(skipped.path, skipped.error),
            }
            Flow::Continue
        });
    }
    for Typo { rule, meant, path } in typos.found() {
        warnings.warn(Warning::Typo { rule, meant, path });
    }
    if rules.has(RuleKind::Hide) {
        repositories.iter().for_each(|folder| warnings.tracked(folder));
    }
    let Warnings { mut warnings, left_out: count, .. } = warnings;
    warnings.extend((count > 0).then_some(Warning::More { count }));
    warnings
}

/// Those that don't depend on the roots.
pub(super) fn on_this_host(policy: &Policy) -> Vec<Warning> {
    let file = match &policy.tenant.worker {
        Some(Worker::Command(command) | Worker::Http { command, .. }) => {
            command.first().map(PathBuf::from)
        }
        Some(Worker::Url { token_file, .. }) => token_file.clone(),
        None => None,
    };
    // Any other path starts at each tenant's own root.
    let file = file.filter(|it| it.is_absolute() || it.components().count() == 1);
    let missing = file.filter(|it| !is_installed(it)).map(|file| Warning::NoWorker { file });
    let taken = taken_ports(&policy.network.publish).into_iter().map(Warning::Port);
    missing.into_iter().chain(taken).collect()
}

struct Warnings<'a> {
    root: &'a Root,
    warnings: Vec<Warning>,
    left_out: usize,
}

impl Warnings<'_> {
    fn warn(&mut self, warning: Warning) {
        if self.warnings.len() < MOST_WARNINGS {
            self.warnings.push(warning);
        } else {
            self.left_out += 1;
        }
    }

    fn unchecked(&mut self, path: &Path, cause: io::Error) {
        self.warn(Warning::Unchecked { path: path.to_owned(), cause });
    }

    /// A rule is on a name. The same bytes may have another.
    fn links(&mut self, entry: &Entry) {
        let Some(rule) = entry.rule() else { return };
        let path = self.root.shorten(entry.path).to_owned();
        if entry.kind == Kind::Symlink {
            if let Some(target) = self.loose_target(entry, &rule) {
                self.warn(Warning::LooseTarget { path, rule, target });
            }
        } else if entry.metadata().is_ok_and(|it| it.is_file() && it.nlink() > 1) {
            self.warn(Warning::HardLink { path, rule });
        }
    }

    /// The link's target, if that is inside and under a weaker rule, or none.
    fn loose_target(&self, link: &Entry, rule: &Rule) -> Option<PathBuf> {
        let spelled = link.parent.read_link(link.name).ok()?;
        let target = self.root.validate_path(spelled, link.parent.path()).ok()?;
        let kind = self.root.resolve(&target, Lookup::Exact).ok().and_then(|it| it.kind());
        let is_held = self
            .root
            .rule(&target, kind == Some(Kind::Folder))
            .is_some_and(|it| it.kind <= rule.kind);
        (!is_held).then(|| self.root.shorten(&target).to_owned())
    }

    fn tracked(&mut self, folder: &Path) {
        let listed = tracked::for_each(folder, CONFINE_GIT, |path| {
            if let Some(rule) = self.root.rule(&path, false).filter(|it| it.kind == RuleKind::Hide)
            {
                let path = self.root.shorten(&path).to_owned();
                self.warn(Warning::Tracked { path, rule });
            }
        });
        if let Err(cause) = listed {
            self.unchecked(folder, cause);
        }
    }
}
