//! A provider that has been set up, until its last process has ended.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::api::Api;
use super::server::Server;
use super::watch::Watch;
use crate::draft::OpenDraft;
use crate::files::Quota;
use crate::sandbox::{LauncherProcess, SandboxError};
use crate::shell::Sessions;

/// How long commands may go on after a signal. Its sender is likely to follow it with SIGKILL in
/// two seconds, and by then their ends must be in the log.
const AFTER_SIGNAL: Duration = Duration::from_secs(1);

/// How long an ending server may look for what its commands have changed.
const FOR_LAST_LOOK: Duration = Duration::from_secs(1);

/// Made by [`Provider::start`].
pub(crate) struct Provider {
    pub(crate) server: Server,
    pub(crate) quota: Arc<Quota>,
    /// `None` if nothing can be changed.
    pub(crate) watch: Option<Arc<Watch>>,
    pub(super) shell: Option<(Arc<Sessions>, LauncherProcess)>,
    pub(super) api: Arc<Api>,
    /// Holds its lock.
    pub(super) _draft: Option<OpenDraft>,
}

impl Provider {
    /// `None` if the policy has no shell.
    pub(crate) fn sessions(&self) -> Option<&Arc<Sessions>> {
        self.shell.as_ref().map(|(sessions, _)| sessions)
    }

    /// Builds a session and ends it again, for those who won't serve without a shell.
    pub(crate) async fn try_a_session(&self) -> Result<(), SandboxError> {
        match &self.shell {
            Some((sessions, _)) => sessions.context.try_a_session().await,
            None => Ok(()),
        }
    }

    pub(crate) fn has_running_job(&self) -> bool {
        self.shell.as_ref().is_some_and(|(sessions, _)| sessions.has_running_job())
    }

    /// Awaits `serving`, and ends every session soon after `stop` fires.
    pub(crate) async fn end_sessions_on<T>(
        &self,
        stop: &CancellationToken,
        serving: impl Future<Output = T>,
    ) -> T {
        let ending = async {
            stop.cancelled().await;
            tokio::time::sleep(AFTER_SIGNAL).await;
            if let Some((sessions, _)) = &self.shell {
                sessions.end_all().await;
            }
            std::future::pending().await
        };
        tokio::select! {
            served = serving => served,
            never = ending => never,
        }
    }

    /// Returns when no process of this provider's is left.
    pub(crate) async fn shut_down(&self) {
        if let Some((sessions, launcher)) = &self.shell {
            sessions.shut_down().await;
            self.api.proxy.close();
            launcher.wait();
        }
        if let Some(watch) = &self.watch {
            watch.log_files(Some(FOR_LAST_LOOK));
        }
    }
}
