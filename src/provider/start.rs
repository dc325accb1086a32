//! Starts a provider: forks its launcher, confines this process, and assembles the tools.

use std::sync::Arc;

use super::checkpoint_tools::{self, Undo};
use super::shell_tools::{self, Shell};
use super::turns::Turns;
use super::{Provider, file_tools};
use crate::confine::{ConfineError, LauncherProcess};
use crate::files::{Files, Quota};
use crate::host::setup::{Setup, SetupError};
use crate::shell::{Oversight, Sessions};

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
        let shell = launcher.map(|(launcher, process)| {
            let sessions = Sessions::new(Oversight::new(launcher, policy, root, audit.clone()));
            tools.extend(shell_tools::tools(&Arc::new(Shell {
                sessions: sessions.clone(),
                quota,
                undo,
            })));
            (sessions, process)
        });
        Ok(Self { provider: Provider::new(tools, audit), shell })
    }

    /// Builds a session and ends it again, for those who won't serve without a shell.
    pub(crate) async fn try_a_session(&self) -> Result<(), ConfineError> {
        match &self.shell {
            Some((sessions, _)) => sessions.oversight.try_a_session().await,
            None => Ok(()),
        }
    }

    pub(crate) fn has_running_job(&self) -> bool {
        self.shell.as_ref().is_some_and(|(sessions, _)| sessions.has_running_job())
    }

    /// Returns when no process of this provider's is left.
    pub(crate) async fn shut_down(&self) {
        if let Some((sessions, launcher)) = &self.shell {
            sessions.shut_down().await;
            launcher.wait();
        }
    }
}
