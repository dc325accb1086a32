//! What the user and the agent are each told once: of a port that is taken, and of an edited policy.

use parking_lot::Mutex;

use crate::policy::ambient::PolicyFile;
use crate::sandbox::proxy::TakenPort;

const POLICY_EDITED: &str = "The policy has been edited since this server started. The old one \
    holds until the user restarts the server.";

#[derive(Default)]
pub(super) struct Notices {
    /// Emptied by the first edit.
    policy_files: Mutex<Vec<PolicyFile>>,
    for_agent: Mutex<Vec<String>>,
}

impl Notices {
    /// The agent doesn't learn who has a port: that process is outside.
    pub(super) fn new(policy_files: Vec<PolicyFile>, taken: &[TakenPort]) -> Self {
        let for_agent = taken.iter().map(|taken| {
            tracing::warn!("{taken}");
            format!(
                "Port {} was taken on the host, so it is not published: a server on it can be \
                 reached from its own session, but not by the user.",
                taken.port
            )
        });
        Self { policy_files: policy_files.into(), for_agent: Mutex::new(for_agent.collect()) }
    }

    pub(super) fn look_at_policy(&self) {
        let mut files = self.policy_files.lock();
        if let Some(path) = files.iter_mut().find_map(|it| it.was_edited().then(|| it.path.clone())) {
            tracing::warn!("the policy {path:?} has been edited; restart the server to apply it");
            self.for_agent.lock().push(POLICY_EDITED.into());
            files.clear();
        }
    }

    pub(super) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.for_agent.lock())
    }
}
