//! What hosting says to a provider beyond MCP.
//!
//! The first byte on a connection to its socket says who is at the other end. The program that
//! holds the connection writes it, before anything that a client has sent. Two of the three are
//! white space, which a provider of the first release passes over.

use std::sync::Arc;

use rmcp::model::JsonObject;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::audit::{Caller, redact};
use crate::shell::{Job, Session};

/// The gateway, which names the credential of each call in `_meta`, and passes on no client's.
pub(crate) const FROM_GATEWAY: u8 = b'\t';
/// A client whose messages are relayed as they are, so that it could name any credential.
pub(crate) const FROM_CLIENT: u8 = b' ';
/// `user show`. It gets one line of JSON.
pub(crate) const ASK_FOR_SESSIONS: u8 = b'?';

const LONGEST_COMMAND: usize = 200;

pub(super) fn caller_in(meta: &JsonObject) -> Option<Arc<Caller>> {
    Caller::deserialize(meta.get("playground/caller")?).ok().map(Arc::new)
}

/// Every session, with its running jobs.
pub(super) fn describe(sessions: &[Arc<Session>]) -> Value {
    let job = |job: &Arc<Job>| {
        let command: String = redact(&job.command).chars().take(LONGEST_COMMAND).collect();
        job.exit().is_none().then(|| json!({ "job": job.id, "command": command }))
    };
    let session = |session: &Arc<Session>| {
        let jobs: Vec<_> = session.jobs().iter().filter_map(job).collect();
        let credential = session.opened_by.as_ref().map(|caller| &caller.name);
        json!({ "session": session.id, "name": session.name, "credential": credential, "jobs": jobs })
    };
    sessions.iter().map(session).collect()
}
