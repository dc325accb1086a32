//! What all of a provider's sessions share: the launcher, the policy, the roots and the audit log.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::ShellError;
use super::explain::explain;
use super::notes::{self, CommandResult, LimitHit};
use super::output_pool::OutputPool;
use crate::audit::{Event, Log};
use crate::git::notes::GitNotes;
use crate::policy::Policy;
use crate::root::{Lookup, Root};
use crate::sandbox::{
    Finding, Launcher, LimitHits, Report, RunningCommand, SandboxError, SessionHandle,
};

/// Part of each id, so that one from before a restart names nothing after it.
static RUN: LazyLock<String> = LazyLock::new(|| {
    format!("{:06x}", getrandom::u32().unwrap_or_else(|_| std::process::id()) & 0xff_ffff)
});

pub(crate) struct ShellContext {
    pub(super) launcher: Arc<Launcher>,
    pub(crate) policy: Arc<Policy>,
    pub(crate) root: Arc<Root>,
    pub(crate) audit: Log,
    pub(super) outputs: Arc<OutputPool>,
    /// A sandbox's own, from its creator. Every shell and command gets them.
    pub(super) variables: Mutex<BTreeMap<String, String>>,
    git: GitNotes,
    last_number: AtomicU64,
}

#[derive(Default)]
pub(crate) struct RuleCheck {
    pub(crate) notes: Vec<String>,
    pub(super) hits: LimitHits,
    uncounted: bool,
}

impl ShellContext {
    pub(crate) fn new(
        launcher: Launcher,
        policy: Arc<Policy>,
        root: Arc<Root>,
        audit: Log,
        git: GitNotes,
    ) -> Self {
        let (launcher, outputs) = (Arc::new(launcher), OutputPool::new(&policy.limits));
        let (variables, last_number) = Default::default();
        Self { launcher, policy, root, audit, outputs, variables, git, last_number }
    }

    pub(super) fn next_number(&self) -> u64 {
        self.last_number.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// The id of a session or job.
    pub(super) fn id(&self, kind: &str, number: u64) -> String {
        format!("{kind}-{}-{number}", *RUN)
    }

    /// Whether this has the form of an id, but not our random part.
    pub(super) fn is_from_another_run(&self, kind: &str, id: &str) -> bool {
        let [prefix, run, number] = id.splitn(3, '-').collect::<Vec<_>>()[..] else { return false };
        let is_random = run.len() == RUN.len() && run.bytes().all(|it| it.is_ascii_hexdigit());
        prefix == kind && is_random && run != *RUN && number.parse::<u64>().is_ok()
    }

    /// A `cwd` argument goes through `Root` like any other path, so it widens nothing.
    pub(super) fn directory(&self, cwd: Option<&str>) -> Result<Option<PathBuf>, ShellError> {
        // A session's mounts still show the old folder.
        self.root.require_current()?;
        let Some(cwd) = cwd.filter(|cwd| !cwd.is_empty()) else { return Ok(None) };
        let folder = self.root.resolve(Path::new(cwd), Lookup::Target)?.open_folder()?;
        Ok(Some(folder.path().to_owned()))
    }

    /// Call it just before a command starts, which it must not on an error.
    pub(super) async fn before_command(
        &self,
        session: &Arc<SessionHandle>,
        text: &str,
    ) -> Result<(RunningCommand, RuleCheck), ShellError> {
        let (running, report) = self.launcher.begin(session, text).await?;
        Ok((running, self.record(&report)))
    }

    /// Has the launcher bring masks and protections up to date, and say what it has found.
    pub(crate) async fn refresh_rules(&self) -> Result<RuleCheck, ShellError> {
        Ok(self.record(&self.launcher.check().await?))
    }

    /// Builds a session and ends it again.
    pub(crate) async fn try_a_session(&self) -> Result<(), SandboxError> {
        self.launcher.close(&*self.launcher.open().await?).await
    }

    pub(super) async fn finish(&self) -> Vec<String> {
        self.launcher.finish().await.map(|report| self.record(&report).notes).unwrap_or_default()
    }

    /// Notes on a command that has ended: what it planted, and the rules and limits that it met.
    pub(super) async fn after_command(
        &self,
        running: RunningCommand,
        sandbox: &SessionHandle,
        job: &str,
        before: LimitHits,
        result: &CommandResult<'_>,
    ) -> Vec<String> {
        let failed = |error| RuleCheck {
            notes: vec![ShellError::from(error).to_string()],
            ..RuleCheck::default()
        };
        let RuleCheck { mut notes, hits, uncounted } =
            running.end().await.map_or_else(failed, |report| self.record(&report));
        for LimitHit { key, note, is_guessed } in
            notes::limits_hit(&self.policy.limits, (before, hits), uncounted, result)
        {
            let (reason, rule) = ("limit", Some(key));
            self.audit.record(match is_guessed {
                true => Event::GuessedRefusal { reason, subject: job, rule, guessed: () },
                false => Event::Refusal { reason, subject: job, rule },
            });
            notes.push(note);
        }
        for explanation in explain(&self.root, &self.policy, result) {
            let (reason, rule) = (explanation.reason, explanation.rule.as_deref());
            self.audit.record(Event::GuessedRefusal { reason, subject: job, rule, guessed: () });
            notes.push(explanation.note());
        }
        let CommandResult { command, started, directories, exit_code, output, .. } = *result;
        notes.extend(self.git.on_partial_root(&self.root, directories[0], output));
        if sandbox.info.signs_commits {
            let succeeded = (exit_code == 0).then_some(command);
            notes.extend(self.git.on_unsigned_commit(&self.root, &directories, started, succeeded));
        }
        notes
    }

    fn record(&self, report: &Report) -> RuleCheck {
        let mut notes = report.notes.clone();
        for Finding { note, action, subject, rule } in &report.findings {
            if let Some(action) = action {
                self.audit.record(Event::Change { action, subject, rule: Some(rule) });
            }
            notes.push(note.clone());
        }
        if report.more_findings > 0 {
            let subject = format!("{} more", report.more_findings);
            self.audit.record(Event::Change {
                action: "protected_path_created",
                subject: &subject,
                rule: None,
            });
            notes.push(format!("{subject} protected paths were created. `playground requests` lists those that wait for the user."));
        }
        RuleCheck { notes, hits: report.hits, uncounted: report.uncounted }
    }
}
