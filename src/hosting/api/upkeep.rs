//! What the gateway does to sandboxes unasked: time-outs, and mending what a kill has left.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{Id, JoinSet, spawn_blocking};
use tokio::time::sleep;

use super::state::SandboxApi;
use crate::hosting::http::HttpRefusal;
use crate::hosting::sandboxes::Condition;
use crate::hosting::supervisor::{SandboxVerb, VerbReply};
use crate::hosting::tenants::TenantName;
use crate::hosting::tenants::database::{SandboxState, now_ms};

const CHECK_EVERY: Duration = Duration::from_millis(250);
const MEND_EVERY: Duration = Duration::from_secs(60);
/// So that a sandbox that is slow to end delays no other.
const AT_ONCE: usize = 16;

impl SandboxApi {
    /// Each failure is in the log by the time that it is a refusal, and is tried again later.
    pub(crate) async fn keep_up(self: &Arc<Self>) {
        let mend = async {
            loop {
                let api = Arc::clone(self);
                let _ = spawn_blocking(move || api.mend()).await;
                sleep(MEND_EVERY).await;
            }
        };
        tokio::join!(mend, self.watch_deadlines());
    }

    async fn watch_deadlines(self: &Arc<Self>) {
        let (mut tasks, mut busy) = (JoinSet::new(), HashMap::<Id, TenantName>::new());
        loop {
            for id in self.store.due_sandboxes(2 * AT_ONCE as u32).unwrap_or_default() {
                if busy.len() < AT_ONCE && !busy.values().any(|it| *it == id) {
                    let (api, due) = (Arc::clone(self), id.clone());
                    busy.insert(tasks.spawn_blocking(move || api.expire(&due).is_ok()).id(), id);
                }
            }
            tokio::select! {
                Some(ended) = tasks.join_next_with_id() => {
                    let (task, is_done) = ended.unwrap_or_else(|error| (error.id(), false));
                    busy.remove(&task);
                    if !is_done {
                        sleep(CHECK_EVERY).await;
                    }
                }
                () = sleep(CHECK_EVERY) => {}
            }
        }
    }

    fn expire(&self, id: &TenantName) -> Result<(), HttpRefusal> {
        let _turn = self.turns.wait_for(id.as_str());
        let Some(sandbox) = self.store.sandbox(id.as_str())?.filter(|it| it.is_due(now_ms()))
        else {
            return Ok(());
        };
        match sandbox.state {
            SandboxState::Running if sandbox.settings.auto_pause => {
                return self.pause(sandbox, None);
            }
            SandboxState::Running | SandboxState::Paused => {
                self.record(&sandbox, "sandbox_expired", None);
            }
            SandboxState::Starting | SandboxState::Ending => {}
        }
        self.destroy(id)
    }

    /// Brings the directories into line with the rows.
    fn mend(&self) -> Result<(), HttpRefusal> {
        self.admission.keep_only(&self.store.keys()?);
        // The rows are read first, so one that is whole here had its directory before the survey.
        let rows = self.store.sandboxes(|it| (it.tenant.name, it.state))?;
        self.samples.keep_only(rows.iter().map(|(id, _)| id).collect());
        let VerbReply::Surveyed(found) = self.ask(SandboxVerb::Survey)? else { return Ok(()) };
        let mut found: HashMap<TenantName, Condition> = found.into_iter().collect();
        for (id, state) in rows {
            let _ = match (state, found.remove(&id)) {
                (SandboxState::Starting | SandboxState::Ending, _) => continue,
                (_, None | Some(Condition::Partial)) => self.destroy(&id),
                (SandboxState::Running, Some(Condition::Paused))
                | (SandboxState::Paused, Some(Condition::Open)) => self.restate(id),
                _ => continue,
            };
        }
        for id in found.into_keys() {
            // It may have been made since the rows were read.
            if self.store.tenant(&id)?.is_none() {
                let _ = self.destroy(&id);
            }
        }
        Ok(())
    }

    /// Finishes a pause, or undoes a resume, that was cut short.
    fn restate(&self, id: TenantName) -> Result<(), HttpRefusal> {
        let _turn = self.turns.wait_for(id.as_str());
        match self.store.sandbox(id.as_str())?.map(|it| it.state) {
            Some(SandboxState::Running) => self.ask(SandboxVerb::Resume(id)).map(drop),
            Some(SandboxState::Paused) => self.ask(SandboxVerb::Pause(id)).map(drop),
            _ => Ok(()),
        }
    }
}
