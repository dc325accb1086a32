//! Sessions of the revisions before 2026-07-28.
//!
//! A session grants nothing and holds nothing: it only tells whose request a cancellation means.
//! Its id carries a digest of its tenant, so no table has to be kept, it outlasts a restart, and
//! to any other tenant it is unknown. The id ends with what the client said of itself.

use std::collections::VecDeque;
use std::fmt;

use parking_lot::Mutex;
use rmcp::model::RequestId;
use tokio_util::sync::CancellationToken;

use super::client_info::ClientInfo;
use crate::hosting::tenants::database::TenantId;

/// How many of a tenant's deleted sessions are remembered as such.
const ENDED_KEPT: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct McpSession {
    nonce: u128,
    tenant: TenantId,
}

impl fmt::Display for McpSession {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digest = blake3::hash(format!("{}/{:?}", self.nonce, self.tenant).as_bytes());
        write!(out, "{:032x}-{:.32}", self.nonce, digest.to_hex().as_str())
    }
}

/// One tenant's.
pub(super) struct McpSessions {
    tenant: TenantId,
    ended: Mutex<VecDeque<McpSession>>,
    running: Mutex<Vec<(McpSession, RequestId, CancellationToken)>>,
}

impl McpSessions {
    pub(super) fn new(tenant: TenantId) -> Self {
        Self { tenant, ended: Mutex::default(), running: Mutex::default() }
    }

    /// A new session's id.
    pub(super) fn begin(&self, client: Option<&ClientInfo>) -> Result<String, getrandom::Error> {
        let mut nonce = [0; 16];
        getrandom::fill(&mut nonce)?;
        let session = McpSession { nonce: u128::from_le_bytes(nonce), tenant: self.tenant };
        Ok(client.map_or_else(|| session.to_string(), |it| format!("{session}.{}", it.encode())))
    }

    pub(super) fn find(&self, id: &str) -> Option<(McpSession, Option<ClientInfo>)> {
        let (id, client) = match id.split_once('.') {
            Some((id, client)) => (id, Some(ClientInfo::decode(client)?)),
            None => (id, None),
        };
        let nonce = u128::from_str_radix(id.split_once('-')?.0, 16).ok()?;
        let session = McpSession { nonce, tenant: self.tenant };
        let is_live = session.to_string() == id && !self.ended.lock().contains(&session);
        is_live.then_some((session, client))
    }

    pub(super) fn end(&self, session: McpSession) {
        self.cancel(session, None);
        let mut ended = self.ended.lock();
        ended.truncate(ENDED_KEPT - 1);
        ended.push_front(session);
    }

    /// `cancelled` fires if the client gives the request up. Its holder fires it when done.
    pub(super) fn track(
        &self,
        session: McpSession,
        request: RequestId,
        cancelled: CancellationToken,
    ) {
        let mut running = self.running.lock();
        running.retain(|(.., cancelled)| !cancelled.is_cancelled());
        running.push((session, request, cancelled));
    }

    /// Cancels one request of the session, or all of them.
    pub(super) fn cancel(&self, session: McpSession, request: Option<&RequestId>) {
        for (owner, id, cancelled) in self.running.lock().iter() {
            if *owner == session && request.is_none_or(|it| it == id) {
                cancelled.cancel();
            }
        }
    }
}
