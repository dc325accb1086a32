//! Holds `hide`, `protect` and `append_only` in the shell, with a mount on each path they name.
//!
//! The roots are scanned once. From then on the system's watcher says what is new, where it can,
//! so a command in a large tree costs no more than one in a small tree.

mod redirect;
mod survey;
mod unlocked;

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

pub(crate) use self::survey::Ruled;
use self::survey::Survey;
use crate::git::layout::ControlFile;
use crate::policy::RuleKind;
use crate::sandbox::system::{Stage, cover};
use crate::sandbox::{Finding, Moment, Plan, Report, SandboxError, Step};

/// Linux allows a namespace 100,000 mounts, and each path may need a few pins.
const MAX_RULED_PATHS: usize = 20_000;
const MAX_FINDINGS: usize = 16;
const MAX_PATH_SHOWN: usize = 200;

pub(super) struct Guard {
    survey: Survey,
    seen: Seen,
    /// Redirects that could not be moved aside, and why. Each review tries again.
    stuck: HashMap<PathBuf, std::io::Error>,
    /// Kept until a review succeeds, so that a failed one loses none.
    unreported: Report,
}

/// The inode last seen at each ruled path, to tell what is new from what has only moved.
#[derive(Default)]
struct Seen(HashMap<PathBuf, u64>);

impl Guard {
    pub(super) fn start(plan: &Plan, stage: &Stage) -> Result<Self, SandboxError> {
        let (seen, stuck, unreported) = Default::default();
        let mut guard = Self { survey: Survey::new(), seen, stuck, unreported };
        guard.catch_up(plan, stage, None)?;
        Ok(guard)
    }

    pub(super) fn review(
        &mut self,
        plan: &Plan,
        stage: &Stage,
        moment: Moment,
        report: &mut Report,
    ) -> Result<(), SandboxError> {
        self.catch_up(plan, stage, Some(moment))?;
        *report = std::mem::take(&mut self.unreported);
        Ok(())
    }

    /// Readable when a review may find something new. Absent where only a scan can tell.
    pub(super) fn events(&self) -> Option<BorrowedFd<'_>> {
        self.survey.events()
    }

    /// With no `moment` this is the first look, at which nothing counts as new.
    fn catch_up(
        &mut self,
        plan: &Plan,
        stage: &Stage,
        moment: Option<Moment>,
    ) -> Result<(), SandboxError> {
        let Self { survey, seen, stuck, unreported } = self;
        // Redirects go as they are met, so that no later failure or flood can leave one in place.
        let (changes, _unlocked) = survey.changes(plan, &mut |ruled| {
            let was_stuck = stuck.remove(&ruled.path).is_some();
            if ruled.rule.kind != RuleKind::Protect || seen.0.get(&ruled.path) == Some(&ruled.inode)
            {
                return true;
            }
            let is_planted = was_stuck
                || redirect::is_planted(plan, &ruled.path, seen.has_config_beside(ruled), moment);
            let moved_to = match is_planted.then(|| redirect::move_aside(plan, &ruled.path)) {
                None => None,
                Some(Ok(moved_to)) => moved_to,
                Some(Err(cause)) => {
                    stuck.insert(ruled.path.clone(), cause);
                    return false;
                }
            };
            let stays = moved_to.is_none();
            if !stays || (moment.is_some() && seen.is_new(ruled)) {
                add_finding(unreported, ruled, moved_to);
            }
            stays
        })?;
        // One that this survey was kept from seeing is still there.
        stuck.retain(|path, _| !redirect::has_gone(plan, path));
        let mut held: Vec<_> = stuck
            .iter()
            .map(|(path, cause)| {
                Err(cause).step(format_args!(
                    "move aside {path:?}, which redirects git outside the sandbox"
                ))
            })
            .collect();
        held.extend(changes.into_iter().map(|ruled| self.hold(plan, stage, ruled)));
        // The next review tries everything again, and no command starts until one succeeds.
        held.into_iter().collect::<Result<(), _>>().inspect_err(|_| self.survey.forget())
    }

    fn hold(&mut self, plan: &Plan, stage: &Stage, ruled: Ruled) -> Result<(), SandboxError> {
        cover::apply(plan, stage, &ruled)?;
        if self.seen.0.len() >= 2 * MAX_RULED_PATHS {
            self.seen.0.retain(|path, _| path.symlink_metadata().is_ok());
        }
        self.seen.0.insert(ruled.path, ruled.inode);
        Ok(())
    }
}

impl Seen {
    /// A path that the host has replaced isn't new, nor one whose folder was renamed.
    fn is_new(&self, ruled: &Ruled) -> bool {
        let has_moved_from = |(path, inode): (&PathBuf, &u64)| {
            *inode == ruled.inode && path.file_name() == ruled.path.file_name()
        };
        !self.0.contains_key(&ruled.path) && !self.0.iter().any(has_moved_from)
    }

    fn has_config_beside(&self, ruled: &Ruled) -> bool {
        let names = [ControlFile::Config, ControlFile::Commondir].map(ControlFile::name);
        names.iter().any(|it| self.0.contains_key(&ruled.path.with_file_name(it)))
    }
}

/// Whether the folder has to keep its name for the rules below it to hold.
pub(crate) fn needs_pin(plan: &Plan, folder: &Path) -> bool {
    let roots = plan.root.paths();
    let literals = plan.root.literals().iter().map(|literal| literal.path.as_path());
    let mut relative_forms = roots.clone().filter_map(|root| folder.strip_prefix(root).ok());
    roots.chain(literals).any(|anchor| anchor.starts_with(folder))
        || relative_forms.any(|relative| plan.policy.files.rules.pins(relative))
}

fn add_finding(report: &mut Report, ruled: &Ruled, moved_to: Option<String>) {
    if report.findings.len() == MAX_FINDINGS {
        report.more_findings += 1;
        return;
    }
    let path = ruled.path.to_string_lossy().chars().take(MAX_PATH_SHOWN).collect();
    report.findings.push(Finding { path, rule: ruled.rule.to_string(), moved_to });
}
