//! What the user and the agent are each told once: of a port that is taken, and of an edited policy.

use parking_lot::Mutex;
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::Value;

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
        taken.iter().for_each(|taken| tracing::warn!("{taken}"));
        let ports: Vec<String> = taken.iter().map(|it| it.port.to_string()).collect();
        let for_agent = (!ports.is_empty()).then(|| {
            format!(
                "Not published, as taken on the host: port {:.200}. A server there can be reached \
                 from its own session, but not by the user.",
                ports.join(", ")
            )
        });
        Self { policy_files: policy_files.into(), for_agent: Vec::from_iter(for_agent).into() }
    }

    pub(super) fn look_at_policy(&self) {
        let mut files = self.policy_files.lock();
        if let Some(path) = files.iter_mut().find_map(|it| it.was_edited().then(|| it.path.clone()))
        {
            tracing::warn!("the policy {path:?} has been edited; restart the server to apply it");
            self.for_agent.lock().push(POLICY_EDITED.into());
            files.clear();
        }
    }

    /// A refusal gets them too: the user may have edited the policy to lift just that one.
    pub(super) fn add_to(&self, result: &mut CallToolResult) {
        for notice in std::mem::take(&mut *self.for_agent.lock()) {
            result.content.push(ContentBlock::text(format!("[{notice}]")));
            if let Some(Value::Object(fields)) = &mut result.structured_content
                && let Value::Array(notes) = fields.entry("notes").or_insert(Value::Array(vec![]))
            {
                notes.push(notice.into());
            }
        }
    }
}
