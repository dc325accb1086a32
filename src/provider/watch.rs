//! What surrounds every change to the roots: the first waits until they are saved as they were found
//! (`checkpoints.at_start`), and each is made known to other servers, or to the draft's journal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cap_std::fs::Dir;
use tokio::sync::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use super::reply::Outcome;
use super::tool::{Effect, Spec};
use crate::audit::{Event, Log};
use crate::checkpoint::{
    CheckpointError, Checkpoints, Diff, DiffOptions, Folding, Number, Observer, Presence,
};
use crate::draft::review::Recording;
use crate::files::summary;
use crate::policy::Policy;
use crate::root::{Lookup, Root, escape};

/// The lines that name files in the audit log, and in one of its records.
const MAX_LOGGED: usize = 256;
const LOGGED_AT_ONCE: usize = 32;
const NAMES_ONLY: DiffOptions =
    DiffOptions { room: 16 << 20, folding: Folding::Ignored, with_patch: false };

pub(crate) struct Watch {
    checkpoints: Checkpoints,
    root: Arc<Root>,
    audit: Log,
    /// Locked while the start is saved. Tokio's lock is fair, so waiting calls keep their order.
    start: Arc<Mutex<StartState>>,
    has_run_commands: AtomicBool,
    recording: Option<Arc<Recording>>,
}

#[derive(Default)]
struct StartState {
    checkpoint: Option<Number>,
    presence: Option<Presence>,
    /// Why there is no checkpoint, until the agent has been told.
    failure: Option<String>,
}

/// Stops work at a time, if one is set.
struct Deadline(Option<Instant>);

impl Observer for Deadline {
    fn is_cancelled(&self) -> bool {
        self.0.is_some_and(|deadline| Instant::now() > deadline)
    }

    fn advance(&self, _: u64) {}
}

impl Watch {
    /// It may start a thread, so call it after the last fork, and once confined.
    pub(super) fn begin(
        root: Arc<Root>,
        store: Dir,
        policy: &Policy,
        at_start: bool,
        recording: Option<Arc<Recording>>,
        audit: Log,
    ) -> Arc<Self> {
        let checkpoints = Checkpoints::new(Arc::clone(&root), store, policy);
        let (start, has_run_commands) = Default::default();
        recording.iter().for_each(|it| it.follow());
        let watch = Arc::new(Self { checkpoints, root, audit, start, has_run_commands, recording });
        if at_start && let Ok(mut start) = Arc::clone(&watch.start).try_lock_owned() {
            let saver = Arc::clone(&watch);
            let save = move || match saver.checkpoints.save_start(&Deadline(None)) {
                Ok((checkpoint, presence)) => {
                    (start.checkpoint, start.presence) = (Some(checkpoint), Some(presence));
                }
                Err(cause) => start.failure = Some(saver.report_unsaved(&cause.to_string())),
            };
            if let Err(cause) = std::thread::Builder::new().spawn(save) {
                watch.report_unsaved(&cause.to_string());
            }
        }
        watch
    }

    fn report_unsaved(&self, cause: &str) -> String {
        let rule = Some("checkpoints.at_start");
        self.audit.record(Event::Change { action: "start_not_saved", subject: cause, rule });
        let failure = format!(
            "The files could not be saved as they were at the start (checkpoints.at_start), so \
             there is no going back to that. {cause}"
        );
        tracing::warn!("{failure}");
        failure
    }

    /// Awaits `call`, a call of the tool `spec` with these `paths`, in its turn.
    pub(super) async fn around(
        &self,
        spec: &Spec,
        paths: &[String],
        is_dry_run: bool,
        cancellation: CancellationToken,
        call: impl Future<Output = Outcome>,
    ) -> Outcome {
        // A diff has to come after the changes that were sent before it.
        if spec.effect == Effect::Reads && spec.name != "diff_checkpoint" {
            return call.await;
        }
        let saved = cancellation.run_until_cancelled(self.start.lock()).await;
        let start = saved.ok_or(CheckpointError::Cancelled)?;
        let runs_anything = matches!(spec.name, "exec" | "write_job");
        if runs_anything {
            self.announce_command(start);
        } else {
            drop(start);
        }
        let outcome = call.await;
        // Before the answer, upon which the user may change the same files.
        if let Some(recording) = self.recording.clone() {
            _ = tokio::task::spawn_blocking(move || recording.update()).await;
        }
        let reply = outcome?;
        let mut start = self.start.lock().await;
        let changed = match spec.name {
            _ if is_dry_run || spec.effect == Effect::Reads => return Ok(reply),
            "exec" | "write_job" | "restore_checkpoint" => {
                self.checkpoints.announce_change(&mut start.presence, None);
                &[]
            }
            "open_session" => &[],
            "copy_file" => paths.get(1..).unwrap_or_default(),
            _ => paths,
        };
        for place in
            changed.iter().filter_map(|it| self.root.resolve(it.as_ref(), Lookup::Target).ok())
        {
            let short = escape(self.root.shorten(place.path()));
            self.checkpoints.announce_change(&mut start.presence, Some(&short));
        }
        Ok(match start.failure.take() {
            Some(failure) => reply.with_warning(&failure),
            None => reply,
        })
    }

    /// Returns when a command may run.
    pub(crate) async fn before_command(&self) {
        self.announce_command(self.start.lock().await);
    }

    fn announce_command(&self, mut start: MutexGuard<StartState>) {
        self.has_run_commands.store(true, Ordering::Relaxed);
        self.checkpoints.announce_change(&mut start.presence, None);
    }

    /// Puts what differs from the start into the audit log, which otherwise knows only the paths
    /// that tools were given. `None` if no start was saved, no command ran, or time ran out.
    pub(crate) fn log_files(&self, within: Option<Duration>) -> Option<Diff> {
        let checkpoint = self.start.try_lock().ok()?.checkpoint;
        let since =
            &checkpoint.filter(|_| self.has_run_commands.load(Ordering::Relaxed))?.to_string();
        let deadline = Deadline(within.map(|within| Instant::now() + within));
        let diff = self.checkpoints.diff(since, &[], NAMES_ONLY, &deadline);
        let diff =
            diff.inspect_err(|error| tracing::info!("can't log what changed: {error}")).ok()?;
        let mut lines = summary::grouped(diff.lists(), MAX_LOGGED);
        lines.extend(diff.ignored.lines().take(LOGGED_AT_ONCE).map(|line| format!("! {line}")));
        for paths in lines.chunks(LOGGED_AT_ONCE) {
            self.audit.record(Event::Files { since, paths });
        }
        Some(diff)
    }
}
