//! The supervisor's answers to the sandbox API's verbs.

use serde::{Deserialize, Serialize};

use super::request::SandboxVerb;
use crate::hosting::sandboxes::{Condition, Sandboxes};
use crate::hosting::tenants::database::{DatabaseError, SandboxSize};
use crate::hosting::tenants::{HostingError, SandboxOrigin, TenantName, Usage};

#[derive(Serialize, Deserialize)]
pub(crate) enum VerbReply {
    Done,
    Made(SandboxSize),
    Measured(Usage),
    Surveyed(Vec<(TenantName, Condition)>),
    UnknownSandbox,
    UnknownTemplate,
    Suspended,
    /// What the host lacks.
    HostFull(String),
    /// Why the source's files can't be copied. It names no path but the sandbox's own.
    NotCopied(String),
    /// For the operator: it may name the host's paths.
    Failed(String),
}

/// `send` says whether the gateway was still there.
pub(super) fn answer(
    sandboxes: &Sandboxes,
    verb: SandboxVerb,
    send: impl FnOnce(VerbReply) -> bool,
) {
    let done = |()| VerbReply::Done;
    let outcome = match &verb {
        SandboxVerb::Create { id, key, template } => {
            let origin = SandboxOrigin { key: key.clone(), template: template.clone() };
            sandboxes.create(id, origin).map(VerbReply::Made)
        }
        SandboxVerb::Fork { id, source } => sandboxes.copy(id, source, false).map(VerbReply::Made),
        SandboxVerb::Snapshot { id, source } => {
            sandboxes.copy(id, source, true).map(VerbReply::Made)
        }
        SandboxVerb::Pause(id) => sandboxes.pause(id).map(done),
        SandboxVerb::Resume(id) => sandboxes.resume(id).map(VerbReply::Made),
        SandboxVerb::Destroy(id) => sandboxes.destroy(id).map(done),
        SandboxVerb::Measure(id) => sandboxes.measure(id).map(VerbReply::Measured),
        SandboxVerb::Survey => sandboxes.survey().map(VerbReply::Surveyed),
    };
    let has_succeeded = outcome.is_ok();
    let is_heard = send(outcome.unwrap_or_else(|error| match error {
        HostingError::Database(DatabaseError::Unknown(_)) => VerbReply::UnknownSandbox,
        HostingError::UnknownTemplate(_) => VerbReply::UnknownTemplate,
        HostingError::Suspended(_) => VerbReply::Suspended,
        HostingError::HostFull(what) => VerbReply::HostFull(what.to_owned()),
        HostingError::LayerCopy { cause, .. } => VerbReply::NotCopied(cause.to_string()),
        error => VerbReply::Failed(error.to_string()),
    }));
    // The next gateway may have cleared up already, before there was anything to find.
    if let SandboxVerb::Create { id, .. }
    | SandboxVerb::Fork { id, .. }
    | SandboxVerb::Snapshot { id, .. } = &verb
        && has_succeeded
        && !is_heard
    {
        sandboxes.discard(id);
    }
}
