//! Follows the rebases that are in progress, and disarms what a session writes in their state.
//!
//! Git replaces those files at each step, so no mount can lie on them. A rebase is short-lived, so
//! they are simply looked at, ten times a second while a command runs.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use cap_std::fs::MetadataExt;

use super::scan::{MAX_MATCHES, RuleMatch, has_gone, open_folder};
use crate::git::rebase::{FILES, disarm, is_guarded};
use crate::policy::{Rule, RuleKind};
use crate::root::Folder;
use crate::sandbox::Plan;

const INTERVAL: Duration = Duration::from_millis(100);

/// A file's inode, length and ctime, if it exists.
type Version = Option<(u64, u64, i64, i64)>;

#[derive(Clone, Copy, Default)]
struct StateFile {
    /// This version is the user's, or has been disarmed.
    accepted: Version,
    last_seen: Version,
}

#[derive(Default)]
pub(super) struct Rebases {
    folders: BTreeMap<PathBuf, [StateFile; FILES.len()]>,
    last_look: Option<Instant>,
}

impl Rebases {
    pub(super) fn add(&mut self, plan: &Plan, folders: Vec<PathBuf>) {
        for folder in folders.into_iter().filter(|it| is_guarded(&plan.root, it)) {
            if self.folders.len() < MAX_MATCHES {
                self.folders.entry(folder).or_default();
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.folders.is_empty()
    }

    pub(super) fn deadline(&self, is_live: bool) -> Option<Instant> {
        self.last_look.filter(|_| is_live && !self.is_empty()).map(|it| it + INTERVAL)
    }

    /// Gives what can't be disarmed, and has to be moved aside. Unless the provider `waits`, a file
    /// is left alone for as long as it keeps changing: git or an editor is at work on it.
    pub(super) fn look(
        &mut self,
        plan: &Plan,
        mut is_live: impl FnMut() -> bool,
        waits: bool,
    ) -> Vec<RuleMatch> {
        if !waits && self.last_look.is_some_and(|it| it.elapsed() < INTERVAL) {
            return Vec::new();
        }
        self.last_look = Some(Instant::now());
        let mut armed = Vec::new();
        self.folders.retain(|path, files| {
            let folder = match open_folder(plan, path) {
                Ok(folder) => folder,
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return true,
                Err(_) => {
                    // Git would follow a symlink, to files that nothing watches.
                    armed.extend((!has_gone(plan, path) && is_live()).then(|| path.clone()));
                    return false;
                }
            };
            for (name, file) in FILES.iter().zip(files) {
                let now = version(&folder, name);
                let is_quiet = std::mem::replace(&mut file.last_seen, now) == now;
                if now == file.accepted || !is_live() {
                    file.accepted = now;
                } else if is_quiet || waits {
                    match disarm(&folder, name.as_ref()) {
                        // Two writes in one tick of the clock can have one version, so only an old one counts.
                        Ok(()) if is_quiet && !waits => file.accepted = now,
                        Ok(()) => {}
                        Err(_) => armed.push(path.join(name)),
                    }
                }
            }
            true
        });
        let rule = Rule { kind: RuleKind::Protect, pattern: "(the state of a rebase)".into() };
        armed.iter().filter_map(|path| RuleMatch::at(plan, path, rule.clone())).collect()
    }
}

fn version(folder: &Folder, name: &str) -> Version {
    folder.metadata(name.as_ref()).ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
}
