//! One session: its sandbox, the turn on its shell, and the jobs that it keeps.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::seat::Seat;
use super::{Job, Oversight, ShellError, lock};
use crate::sandbox::SessionHandle;

/// For the ends of a destroyed session's jobs to be seen and logged.
const LAST_WAIT: Duration = Duration::from_secs(3);

pub(crate) struct Session {
    pub(crate) id: String,
    pub(crate) name: Option<String>,
    /// Where, and with what variables, its first shell starts.
    pub(super) directory: PathBuf,
    pub(super) environment: Vec<(String, String)>,
    pub(super) oversight: Arc<Oversight>,
    /// Fair, so calls run in the order that they came.
    pub(super) seat: Arc<tokio::sync::Mutex<Seat>>,
    pub(super) sandbox: Mutex<Option<Arc<SessionHandle>>>,
    /// The job that last had the shell.
    pub(super) holder: Mutex<std::sync::Weak<Job>>,
    /// Fires when a job gets the shell.
    pub(super) shell_taken: Notify,
    pub(super) detached_since: Mutex<Option<Instant>>,
    pub(super) destroyed: CancellationToken,
    /// Counts the commands whose end is not logged yet.
    pub(super) unfinished: TaskTracker,
    /// Oldest first.
    jobs: Mutex<VecDeque<Arc<Job>>>,
}

impl Session {
    pub(super) fn new(
        oversight: Arc<Oversight>,
        name: Option<String>,
        directory: PathBuf,
        environment: Vec<(String, String)>,
    ) -> Self {
        Self {
            id: oversight.handle("session", oversight.next_number()),
            name,
            directory,
            environment,
            oversight,
            seat: Arc::default(),
            sandbox: Mutex::default(),
            holder: Mutex::default(),
            shell_taken: Notify::new(),
            detached_since: Mutex::default(),
            destroyed: CancellationToken::new(),
            unfinished: TaskTracker::new(),
            jobs: Mutex::default(),
        }
    }

    pub(crate) fn is_attached(&self) -> bool {
        lock(&self.detached_since).is_none()
    }

    pub(crate) fn jobs(&self) -> Vec<Arc<Job>> {
        lock(&self.jobs).iter().cloned().collect()
    }

    pub(super) fn unknown(&self) -> ShellError {
        ShellError::UnknownSession { id: self.id.clone() }
    }

    /// Lets the oldest ended jobs go until one more fits.
    pub(super) fn make_room_for_a_job(&self) -> Result<(), ShellError> {
        let limits = &self.oversight.policy.limits;
        let mut jobs = lock(&self.jobs);
        while jobs.len() >= limits.jobs {
            let oldest = jobs.iter().position(|job| job.ending().is_some());
            jobs.remove(oldest.ok_or(ShellError::TooManyJobs { limit: limits.jobs })?);
        }
        Ok(())
    }

    pub(super) fn keep(&self, job: Arc<Job>) {
        lock(&self.jobs).push_back(job);
    }

    /// Lets old output go, and says whether the session itself has been idle too long.
    pub(super) fn expire(&self) -> bool {
        let is_old = |since: Instant| since.elapsed() >= self.oversight.policy.limits.idle;
        let mut jobs = lock(&self.jobs);
        jobs.retain(|job| !job.ended_at().is_some_and(is_old));
        jobs.is_empty() && lock(&self.detached_since).is_some_and(is_old)
    }

    pub(super) async fn replace_sandbox(&self) -> Result<Arc<SessionHandle>, ShellError> {
        self.close_sandbox().await;
        if !self.destroyed.is_cancelled() {
            let sandbox = Arc::new(self.oversight.launcher.open().await?);
            *lock(&self.sandbox) = Some(Arc::clone(&sandbox));
            if !self.destroyed.is_cancelled() {
                return Ok(sandbox);
            }
            self.close_sandbox().await;
        }
        Err(self.unknown())
    }

    /// Ends its processes as `kill_job` would. If this is cancelled, call it again.
    pub(super) async fn destroy(&self) {
        self.destroyed.cancel();
        self.unfinished.close();
        let sandbox = lock(&self.sandbox).clone();
        if let Some(sandbox) = sandbox {
            sandbox.kill_all().await;
            // The keepers tell the exit statuses, and closing kills them.
            let _ = timeout(LAST_WAIT, self.unfinished.wait()).await;
        }
        self.close_sandbox().await;
        let _ = timeout(LAST_WAIT, self.unfinished.wait()).await;
    }

    async fn close_sandbox(&self) {
        let sandbox = lock(&self.sandbox).take();
        if let Some(sandbox) = sandbox {
            // If the launcher has gone, its sessions went with it.
            let _ = self.oversight.launcher.close(&sandbox).await;
        }
    }
}
