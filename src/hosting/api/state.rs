//! What the sandbox API's requests share, and how the rest of the gateway reaches a sandbox.

use std::net::SocketAddr;
use std::sync::Arc;

use super::admission::Admission;
use super::error::{host_full, no_sandbox, no_template};
use super::figures::Figures;
use super::samples::Samples;
use super::turns::Turns;
use crate::audit::{Caller, Event};
use crate::hosting::http::{HttpRefusal, RequestLimits, RequestLog};
use crate::hosting::supervisor::{LinkError, SandboxVerb, Supervisor, TenantServer, VerbReply};
use crate::hosting::tenants::database::{ApiKey, Database, Sandbox, SandboxState, now_ms};

pub(crate) struct SandboxApi {
    pub(super) store: Database,
    pub(super) supervisor: Arc<Supervisor>,
    pub(super) limits: RequestLimits,
    pub(crate) admission: Admission,
    pub(super) turns: Turns,
    pub(super) samples: Samples,
    pub(super) figures: Figures,
    log: RequestLog,
}

impl SandboxApi {
    pub(crate) fn new(
        store: Database,
        supervisor: Arc<Supervisor>,
        log: RequestLog,
        limits: RequestLimits,
    ) -> Arc<Self> {
        // Before the first request, whose own sandbox would count as unfinished.
        if let Err(error) = store.condemn_unfinished() {
            tracing::warn!("{error}");
        }
        Arc::new(Self {
            store,
            supervisor,
            limits,
            admission: Admission::new(limits),
            turns: Turns::default(),
            samples: Samples::default(),
            figures: Figures::default(),
            log,
        })
    }

    /// A running or paused sandbox of any key. The caller checks the client's right to it.
    pub(crate) fn find(&self, id: &str) -> Result<Option<Sandbox>, HttpRefusal> {
        Ok(self.store.sandbox(id)?.filter(|it| !it.is_snapshot && it.exists_at(now_ms())))
    }

    /// The sandbox, if it runs, or if it is one that a request resumes.
    pub(crate) async fn wake(
        self: &Arc<Self>,
        sandbox: Sandbox,
        may_resume: bool,
    ) -> Result<Option<Sandbox>, HttpRefusal> {
        if sandbox.tenant.suspended {
            return Err(HttpRefusal::suspended());
        }
        if sandbox.state == SandboxState::Running || !(may_resume && sandbox.settings.auto_resume) {
            return Ok(Some(sandbox).filter(|it| it.state == SandboxState::Running));
        }
        let (key, api) = (sandbox.key_id, Arc::clone(self));
        let resume = move || {
            let _turn = api.turns.wait_for(sandbox.id().as_str());
            match api.find(sandbox.id().as_str())? {
                Some(it) if it.state == SandboxState::Paused => {
                    let timeout = it.settings.timeout;
                    api.resume(it, timeout, None).map(Some)
                }
                found => Ok(found),
            }
        };
        self.admission.run(key, resume).await
    }

    /// A new connection to its provider, which starts if it is down.
    pub(super) async fn connect(
        &self,
        sandbox: &Sandbox,
    ) -> Result<tokio::net::UnixStream, HttpRefusal> {
        let (supervisor, id) = (Arc::clone(&self.supervisor), sandbox.id().clone());
        let link = move || supervisor.link(&id).map_err(refusal_for);
        let TenantServer::Provider(stream) = self.admission.link(sandbox.key_id, link).await?
        else {
            return Err(HttpRefusal::unavailable("a key's policy can't have a worker"));
        };
        (stream.set_nonblocking(true))
            .and_then(|()| tokio::net::UnixStream::from_std(stream))
            .map_err(HttpRefusal::unavailable)
    }

    /// Every route that takes a sandbox's id finds it here.
    pub(super) fn owned(&self, key: &ApiKey, id: &str) -> Result<Sandbox, HttpRefusal> {
        self.find(id)?.filter(|it| it.key_id == key.id).ok_or_else(no_sandbox)
    }

    /// Blocks until the supervisor has done it.
    pub(super) fn ask(&self, verb: SandboxVerb) -> Result<VerbReply, HttpRefusal> {
        match (self.supervisor.tell(verb.clone()).map_err(refusal_for)?, verb) {
            (VerbReply::UnknownSandbox, _) => Err(no_sandbox()),
            (VerbReply::UnknownTemplate, SandboxVerb::Create { template, .. }) => {
                Err(no_template(template.as_str()))
            }
            (VerbReply::UnknownTemplate, _) => Err(HttpRefusal::unavailable("a template is gone")),
            (VerbReply::Suspended, _) => Err(HttpRefusal::suspended()),
            (VerbReply::HostFull(lacking), _) => Err(host_full(lacking)),
            (VerbReply::NotCopied(cause), _) => {
                let message = format!("The sandbox's files can't be copied: {cause}");
                Err(HttpRefusal::new(http::StatusCode::CONFLICT, "not_copied", message))
            }
            (VerbReply::Failed(cause), _) => Err(HttpRefusal::unavailable(cause)),
            (reply, _) => Ok(reply),
        }
    }

    /// Counts what happened to a sandbox, and puts it in the audit log.
    pub(super) fn record(&self, sandbox: &Sandbox, action: &'static str, peer: Option<SocketAddr>) {
        self.figures.count(action);
        let (peer, detail) = (peer.map(|it| it.to_string()), Some(sandbox.template.as_str()));
        let event = Event::Gateway { action, outcome: "ok", detail, peer: peer.as_deref() };
        let log = self.log.0.for_tenant(sandbox.id().as_str());
        Caller::sync_scope(Some(sandbox.identity().credential.caller()), || log.record(event));
    }
}

fn refusal_for(error: LinkError) -> HttpRefusal {
    match error {
        LinkError::UnknownTenant => no_sandbox(),
        error => HttpRefusal::unavailable(error),
    }
}
