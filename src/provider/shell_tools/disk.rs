//! `limits.disk` in the shell. Commands still start when it is passed, since `rm` must work, but
//! one that goes on filling the disk is ended.

use std::sync::Arc;
use std::time::Duration;

use super::Shell;
use crate::audit::Event;
use crate::files::{FileError, Progress, Quota};
use crate::provider::call::Call;
use crate::shell::Job;

const INTERVAL: Duration = Duration::from_secs(1);

pub(super) fn watch(shell: &Shell, job: &Arc<Job>) {
    if !shell.quota.is_set() {
        return;
    }
    let (quota, job) = (Arc::clone(&shell.quota), Arc::clone(job));
    let audit = shell.sessions.oversight.audit.clone();
    tokio::spawn(async move {
        let mut used_before = u64::MAX;
        while tokio::time::timeout(INTERVAL, job.wait_for_end()).await.is_err() {
            let Some(error @ FileError::Quota { used, .. }) =
                excess(&Call::default(), &quota).await
            else {
                used_before = 0;
                continue;
            };
            if used > std::mem::replace(&mut used_before, used) {
                audit.record(Event::Refusal {
                    reason: "limit",
                    subject: &job.id,
                    rule: Some("limits.disk"),
                });
                job.note([format!("The job was ended. {error}")]);
                return job.kill().await;
            }
        }
    });
}

pub(super) async fn mention(shell: &Shell, call: &Call, job: &Job) {
    if shell.quota.is_set() && job.ending().is_some() {
        job.note(excess(call, &shell.quota).await.map(|error| error.to_string()));
    }
}

async fn excess(call: &Call, quota: &Arc<Quota>) -> Option<FileError> {
    let quota = Arc::clone(quota);
    call.blocking(move |_| quota.admit(0, &Progress::unwatched())).await.err()
}
