//! Starts a provider: forks its launcher, confines this process, and assembles the tools.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::checkpoint_tools::{self, Undo};
use super::shell_tools::{self, Shell};
use super::turns::Turns;
use super::{Provider, file_tools};
use crate::files::{Files, Quota};
use crate::provider::setup::{Setup, SetupError};
use crate::sandbox::{HAS_SANDBOX, LauncherProcess, SandboxError};
use crate::shell::{Oversight, Sessions};

/// How long commands may go on after a signal. Its sender is likely to follow it with SIGKILL in
/// two seconds, and by then their ends must be in the log.
const AFTER_SIGNAL: Duration = Duration::from_secs(1);

/// A provider with the processes that it has to end.
pub(crate) struct Running {
    pub(crate) provider: Provider,
    shell: Option<(Arc<Sessions>, LauncherProcess)>,
}

impl Running {
    /// Call it before the first thread, and so before the runtime. `mode` is for the audit log.
    pub(crate) fn start(setup: Setup, mode: &str) -> Result<Self, SetupError> {
        let launcher =
            setup.policy.shell.enabled.then(|| setup.start_launcher(Vec::new())).transpose()?;
        setup.confine_provider()?;
        setup.record_start(mode);

        let (home, checkpoints) = (setup.home_folder()?, setup.folder.child("checkpoints")?);
        let Setup { policy, root, audit, .. } = setup;
        let quota = Arc::new(Quota::new(root.clone(), Some(home), policy.limits.disk));
        let turns = Arc::new(Turns::new());
        let undo = Undo::new(root.clone(), checkpoints.dir, &policy, turns.clone(), audit.clone());
        let undo = Arc::new(undo);
        let files = Files::new(root.clone(), quota.clone(), &policy);
        let mut tools = file_tools::tools(files, turns, audit.clone());
        tools.extend(checkpoint_tools::tools(&undo));
        let limits = policy.limits.clone();
        let shell = launcher.map(|(launcher, process)| {
            let sessions = Sessions::new(Oversight::new(launcher, policy, root, audit.clone()));
            if HAS_SANDBOX {
                let shell = Shell { sessions: sessions.clone(), quota, undo };
                tools.extend(shell_tools::tools(&Arc::new(shell)));
            }
            (sessions, process)
        });
        Ok(Self { provider: Provider::new(tools, limits, audit), shell })
    }

    /// Builds a session and ends it again, for those who won't serve without a shell.
    pub(crate) async fn try_a_session(&self) -> Result<(), SandboxError> {
        match &self.shell {
            Some((sessions, _)) => sessions.oversight.try_a_session().await,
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
            launcher.wait();
        }
    }
}
