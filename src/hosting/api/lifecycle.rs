//! Pausing, resuming and destroying a sandbox. All of these block.
//!
//! The caller of `pause`, `resume` and `save` holds the sandbox's turn, and has read it since.

use std::net::SocketAddr;

use super::error::{host_full, no_sandbox};
use super::state::SandboxApi;
use crate::hosting::http::HttpRefusal;
use crate::hosting::supervisor::{SandboxVerb, VerbReply};
use crate::hosting::tenants::TenantName;
use crate::hosting::tenants::database::{Sandbox, SandboxState, now_ms};

/// Seconds until a sandbox that could not be destroyed is tried again.
const RETRY: u32 = 30;

/// The time that is this many seconds from now.
pub(super) fn after(seconds: u32) -> i64 {
    now_ms().saturating_add(i64::from(seconds) * 1000)
}

impl SandboxApi {
    /// First no request gets in, and then what runs is ended.
    pub(super) fn pause(
        &self,
        mut sandbox: Sandbox,
        peer: Option<SocketAddr>,
    ) -> Result<(), HttpRefusal> {
        sandbox.state = SandboxState::Paused;
        sandbox.deadline = sandbox.settings.paused_retention.map(after);
        self.save(&sandbox, SandboxState::Running)?;
        self.record(&sandbox, "sandbox_paused", peer);
        self.samples.forget(sandbox.id());
        self.ask(SandboxVerb::Pause(sandbox.id().clone())).map(drop)
    }

    pub(super) fn resume(
        &self,
        mut sandbox: Sandbox,
        timeout: u32,
        peer: Option<SocketAddr>,
    ) -> Result<Sandbox, HttpRefusal> {
        if self.store.is_host_full(self.limits.sandboxes)? {
            return Err(host_full("room for sandboxes"));
        }
        let id = sandbox.id().clone();
        let start = || {
            if let VerbReply::Made(size) = self.ask(SandboxVerb::Resume(id.clone()))? {
                sandbox.size = size;
            }
            (sandbox.state, sandbox.started) = (SandboxState::Running, now_ms());
            sandbox.deadline = Some(after(timeout));
            self.save(&sandbox, SandboxState::Paused).map(|()| sandbox)
        };
        let sandbox = start().inspect_err(|_| drop(self.ask(SandboxVerb::Pause(id.clone()))))?;
        self.record(&sandbox, "sandbox_resumed", peer);
        Ok(sandbox)
    }

    /// Needs no turn: whoever holds it finds the sandbox gone.
    pub(super) fn destroy(&self, id: &TenantName) -> Result<(), HttpRefusal> {
        // On a full disk the database can't be written until the files are gone.
        let condemned = self.store.condemn_sandbox(id, after(RETRY));
        condemned.unwrap_or_else(|error| tracing::warn!("{error}"));
        self.ask(SandboxVerb::Destroy(id.clone()))?;
        self.samples.forget(id);
        Ok(self.store.remove_sandbox(id)?)
    }

    pub(super) fn save(&self, sandbox: &Sandbox, from: SandboxState) -> Result<(), HttpRefusal> {
        self.store.update_sandbox(sandbox, from)?.then_some(()).ok_or_else(no_sandbox)
    }
}
