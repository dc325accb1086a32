//! Holds `hide`, `protect` and `append_only` in the shell, with a mount on each path they name.
//!
//! The roots are scanned once. From then on the system's watcher says what is new, where it can,
//! so a command in a large tree costs no more than one in a small tree.

mod redirect;
mod scan;
mod unlocked;

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use self::scan::{MAX_MATCHES, RuleMatch, Scanner};
use crate::git::layout::ControlFile;
use crate::policy::RuleKind;
use crate::sandbox::system::{SharedMounts, cover};
use crate::sandbox::{Finding, Moment, Plan, Report, SandboxError, Step};

const MAX_FINDINGS: usize = 16;
const MAX_PATH_SHOWN: usize = 200;

pub(super) struct Guard {
    scanner: Scanner,
    seen: Seen,
    /// Redirects that could not be moved aside, and why. Each check tries again.
    stuck: HashMap<PathBuf, std::io::Error>,
    /// Kept until a check succeeds, so that a failed one loses none.
    unreported: Report,
}

/// The inode last seen at each ruled path, to tell what is new from what has only moved.
#[derive(Default)]
struct Seen(HashMap<PathBuf, u64>);

impl Guard {
    pub(super) fn start(plan: &Plan, shared: &SharedMounts) -> Result<Self, SandboxError> {
        let (seen, stuck, unreported) = Default::default();
        let mut guard = Self { scanner: Scanner::new(), seen, stuck, unreported };
        guard.catch_up(plan, shared, None)?;
        Ok(guard)
    }

    pub(super) fn check(
        &mut self,
        plan: &Plan,
        shared: &SharedMounts,
        moment: Moment,
        report: &mut Report,
    ) -> Result<(), SandboxError> {
        self.catch_up(plan, shared, Some(moment))?;
        *report = std::mem::take(&mut self.unreported);
        Ok(())
    }

    /// Readable when a check may find something new. Absent where only a scan can tell.
    pub(super) fn events(&self) -> Option<BorrowedFd<'_>> {
        self.scanner.events()
    }

    /// With no `moment` this is the first scan, at which nothing counts as new.
    fn catch_up(
        &mut self,
        plan: &Plan,
        shared: &SharedMounts,
        moment: Option<Moment>,
    ) -> Result<(), SandboxError> {
        let Self { scanner, seen, stuck, unreported } = self;
        // Redirects go as they are met, so that no later failure or flood can leave one in place.
        let (changes, _unlocked) = scanner.changes(plan, &mut |found| {
            let was_stuck = stuck.remove(&found.path).is_some();
            if found.rule.kind != RuleKind::Protect || seen.0.get(&found.path) == Some(&found.inode)
            {
                return true;
            }
            let is_planted = was_stuck
                || redirect::is_planted(plan, &found.path, seen.has_config_beside(found), moment);
            let moved_to = match is_planted.then(|| redirect::move_aside(plan, &found.path)) {
                None => None,
                Some(Ok(moved_to)) => moved_to,
                Some(Err(cause)) => {
                    stuck.insert(found.path.clone(), cause);
                    return false;
                }
            };
            let stays = moved_to.is_none();
            if !stays || (moment.is_some() && seen.is_new(found)) {
                add_finding(unreported, found, moved_to);
            }
            stays
        })?;
        // One that this scan was kept from seeing is still there.
        stuck.retain(|path, _| !redirect::has_gone(plan, path));
        let mut held: Vec<_> = stuck
            .iter()
            .map(|(path, cause)| {
                Err(cause).step(format_args!(
                    "move aside {path:?}, which redirects git outside the sandbox"
                ))
            })
            .collect();
        held.extend(changes.into_iter().map(|found| self.hold(plan, shared, found)));
        // The next check tries everything again, and no command starts until one succeeds.
        held.into_iter().collect::<Result<(), _>>().inspect_err(|_| self.scanner.forget())
    }

    fn hold(
        &mut self,
        plan: &Plan,
        shared: &SharedMounts,
        found: RuleMatch,
    ) -> Result<(), SandboxError> {
        cover::apply(plan, shared, &found.path, &found.rule)?;
        if self.seen.0.len() >= 2 * MAX_MATCHES {
            self.seen.0.retain(|path, _| !redirect::has_gone(plan, path));
        }
        self.seen.0.insert(found.path, found.inode);
        Ok(())
    }
}

impl Seen {
    /// A path that the host has replaced isn't new, nor one whose folder was renamed.
    fn is_new(&self, found: &RuleMatch) -> bool {
        let has_moved_from = |(path, inode): (&PathBuf, &u64)| {
            *inode == found.inode && path.file_name() == found.path.file_name()
        };
        !self.0.contains_key(&found.path) && !self.0.iter().any(has_moved_from)
    }

    fn has_config_beside(&self, found: &RuleMatch) -> bool {
        let names = [ControlFile::Config, ControlFile::Commondir].map(ControlFile::name);
        names.iter().any(|it| self.0.contains_key(&found.path.with_file_name(it)))
    }
}

fn add_finding(report: &mut Report, found: &RuleMatch, moved_to: Option<String>) {
    if report.findings.len() == MAX_FINDINGS {
        report.more_findings += 1;
        return;
    }
    let path = found.path.to_string_lossy().chars().take(MAX_PATH_SHOWN).collect();
    report.findings.push(Finding { path, rule: found.rule.to_string(), moved_to });
}
