//! Making sandboxes, forks and snapshots: whole, or not at all.

use std::net::SocketAddr;
use std::time::Instant;

use super::error::{conflict, host_full, no_template, over_quota};
use super::lifecycle::after;
use super::settings::{CreateBody, WantedSize, untagged};
use super::state::SandboxApi;
use super::turns::Turn;
use crate::hosting::http::HttpRefusal;
use crate::hosting::supervisor::{SandboxVerb, VerbReply};
use crate::hosting::tenants::TenantName;
use crate::hosting::tenants::database::{
    ApiKey, NewSandbox, NoRoom, Sandbox, SandboxSettings, SandboxState, now_ms,
};

/// Seconds after which one that is still starting is given up: longer than the supervisor gets.
const START_LIMIT: u32 = 3600;

/// Who asks.
pub(super) struct Client {
    /// Under which it reaches sandboxes' ports.
    pub(super) domain: String,
    pub(super) key: ApiKey,
    pub(super) peer: SocketAddr,
    /// Its `Idempotency-Key`: a request that repeats one gets what the first has made.
    pub(super) request: Option<String>,
}

impl SandboxApi {
    pub(super) fn create(
        &self,
        client: &Client,
        mut body: CreateBody,
    ) -> Result<Sandbox, HttpRefusal> {
        let (template, size) = (body.template.take().unwrap_or_else(|| "base".into()), body.size);
        let template = untagged(&template);
        let snapshot = self.store.snapshot(&client.key, template)?;
        let env = snapshot.as_ref().map(|it| it.settings.env.clone());
        let settings = body.into_settings(env.unwrap_or_default())?;
        let source = snapshot.as_ref().map(Sandbox::id);
        let new = client.wants(template, source, &settings);
        let (_turn, mut earlier) = self.made_before(&new)?;
        earlier.pop().map_or_else(|| self.make(client, &new, size, None), Ok)
    }

    /// Each fork succeeds or fails alone.
    pub(super) fn fork(
        &self,
        client: &Client,
        source: &Sandbox,
        count: u32,
        timeout: u32,
    ) -> Result<Vec<Result<Sandbox, HttpRefusal>>, HttpRefusal> {
        let settings = SandboxSettings { timeout, ..source.settings.clone() };
        let new = client.wants(&source.template, Some(source.id()), &settings);
        let (_turn, earlier) = self.made_before(&new)?;
        let more = std::iter::repeat_with(|| self.make(client, &new, WantedSize::default(), None));
        Ok(earlier.into_iter().map(Ok).chain(more).take(count as usize).collect())
    }

    /// An older snapshot that has this name loses it, and keeps its id.
    pub(super) fn snapshot(
        &self,
        client: &Client,
        source: &Sandbox,
        name: Option<String>,
    ) -> Result<Sandbox, HttpRefusal> {
        let settings = SandboxSettings { env: source.settings.env.clone(), ..Default::default() };
        let new = client.wants(&source.template, Some(source.id()), &settings);
        let new = NewSandbox { is_snapshot: true, ..new };
        let (_turn, mut earlier) = self.made_before(&new)?;
        earlier.pop().map_or_else(|| self.make(client, &new, WantedSize::default(), name), Ok)
    }

    /// Waits for a request with the same idempotency key, and gives what such requests have made.
    fn made_before(
        &self,
        new: &NewSandbox,
    ) -> Result<(Option<Turn<'_>>, Vec<Sandbox>), HttpRefusal> {
        let Some(request) = new.request else { return Ok((None, Vec::new())) };
        let turn = self.turns.wait_for(&format!("{} {request}", new.key.id));
        let mut made = self.store.made_by(new.key, request)?;
        made.retain(|it| it.exists_at(now_ms()));
        let is_same = |it: &Sandbox| {
            (it.is_snapshot, it.template.as_str(), it.source.as_ref(), &it.settings)
                == (new.is_snapshot, new.template, new.source, new.settings)
        };
        if !made.iter().all(is_same) {
            return Err(conflict("This idempotency key was used for a different request."));
        }
        Ok((Some(turn), made))
    }

    fn make(
        &self,
        client: &Client,
        new: &NewSandbox,
        wanted: WantedSize,
        alias: Option<String>,
    ) -> Result<Sandbox, HttpRefusal> {
        let began = Instant::now();
        let template = match new.source {
            Some(source) => source.clone(),
            None => new.template.parse::<TenantName>().map_err(|_| no_template(new.template))?,
        };
        let reserved =
            self.store.reserve_sandbox(new, after(START_LIMIT), self.limits.sandboxes)?;
        let mut sandbox = reserved.map_err(|lacking| match lacking {
            NoRoom::OnHost => host_full("room for sandboxes"),
            NoRoom::ForKey if new.is_snapshot => over_quota(new.key.max_sandboxes, "snapshots"),
            NoRoom::ForKey => over_quota(new.key.max_sandboxes, "sandboxes, running or paused"),
        })?;
        let id = sandbox.id().clone();
        let (verb, action) = match (new.source, new.is_snapshot) {
            (None, _) => {
                let key = new.key.name.clone();
                (SandboxVerb::Create { id: id.clone(), key, template }, "sandbox_created")
            }
            (_, false) => {
                (SandboxVerb::Fork { id: id.clone(), source: template }, "sandbox_copied")
            }
            (_, true) => {
                (SandboxVerb::Snapshot { id: id.clone(), source: template }, "snapshot_created")
            }
        };
        let finish = || {
            if let VerbReply::Made(size) = self.ask(verb)? {
                sandbox.size = size;
            }
            wanted.check(sandbox.size)?;
            (sandbox.started, sandbox.alias) = (now_ms(), alias);
            (sandbox.state, sandbox.deadline) = match new.is_snapshot {
                true => (SandboxState::Paused, None),
                false => (SandboxState::Running, Some(after(new.settings.timeout))),
            };
            if !self.store.update_sandbox(&sandbox, SandboxState::Starting)? {
                return Err(HttpRefusal::unavailable("a sandbox was destroyed while it started"));
            }
            Ok(sandbox)
        };
        // If this fails too, its row stays, and is due again soon.
        let sandbox = finish().inspect_err(|_| drop(self.destroy(&id)))?;
        self.figures.time_start(began.elapsed());
        self.record(&sandbox, action, Some(client.peer));
        Ok(sandbox)
    }
}

impl Client {
    fn wants<'a>(
        &'a self,
        template: &'a str,
        source: Option<&'a TenantName>,
        settings: &'a SandboxSettings,
    ) -> NewSandbox<'a> {
        let (key, request) = (&self.key, self.request.as_deref());
        NewSandbox { key, is_snapshot: false, template, source, request, settings }
    }
}
