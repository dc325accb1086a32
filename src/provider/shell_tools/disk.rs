//! `limits.disk` in the shell. Commands still start when it is passed, since `rm` must work, but
//! they can write to no file. One that started earlier and goes on filling the disk is ended.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::audit::{Caller, Event, Log};
use crate::files::{FileError, Progress, Quota};
use crate::provider::call::Call;
use crate::shell::Job;

const INTERVAL: Duration = Duration::from_secs(1);

/// The bytes in use and what to tell the agent, if the limit is passed.
pub(super) async fn excess(call: &Call, quota: &Arc<Quota>) -> Option<(u64, String)> {
    let quota = quota.is_set().then(|| Arc::clone(quota))?;
    match call.blocking(move |_| quota.check(&Progress::unwatched())).await {
        Err(error @ FileError::Quota { used, .. }) => {
            Some((used, format!("{error}. Commands that start before that can't write to files.")))
        }
        _ => None,
    }
}

/// Follows the job, and then what it left running. `used_before` is the excess at its start.
pub(super) fn watch(quota: &Arc<Quota>, audit: &Log, job: &Arc<Job>, mut used_before: Option<u64>) {
    if !quota.is_set() {
        return;
    }
    let (quota, audit, job) = (Arc::clone(quota), audit.clone(), Arc::clone(job));
    tokio::spawn(Caller::carry(async move {
        loop {
            if job.exit().is_none() && timeout(INTERVAL, job.wait_for_end()).await.is_ok() {
                quota.expect_changes();
            }
            if job.exit().is_some() {
                sleep(INTERVAL).await;
            }
            if !job.has_processes().await {
                return;
            }
            let (used, note) = excess(&Call::default(), &quota).await.unzip();
            if used > std::mem::replace(&mut used_before, used) {
                let rule = Some("limits.disk");
                audit.record(Event::Refusal { reason: "limit", subject: &job.id, rule });
                job.note(note.map(|note| format!("The job was ended. {note}")));
                return job.kill().await;
            }
        }
    }));
}

pub(super) async fn mention(call: &Call, quota: &Arc<Quota>, job: &Job, was_full: bool) {
    if job.exit().is_some() {
        job.note(excess(call, quota).await.map(|(_, note)| note));
    } else if was_full {
        job.note(["limits.disk is passed, so this job can't write to files.".into()]);
    }
}
