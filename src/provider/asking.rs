//! How calls wait for the user: the tool `request_access`, and the parts of other tools that ask.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::call::Call;
use super::reply::{Outcome, Reply, ToolError};
use super::tool::{Effect, Spec, Tool};
use crate::approval::link::HOLD_TIME;
use crate::approval::{Asker, Change, QueueError, RunningCommand, Standing, Status};
use crate::egress::{self, Admission};
use crate::files::shown;
use crate::policy::hosts::{HostPattern, Target};
use crate::shell::Job;

/// Under the 60 s after which clients give up on a call.
const CALL_WAIT: Duration = Duration::from_secs(50);

const REQUEST_ACCESS: Spec = Spec {
    name: "request_access",
    title: "Ask for a host",
    description: "Ask the user to let the shell reach a host. Connecting asks too.",
    effect: Effect::Adds { idempotent: true },
};

/// Only where the policy asks for hosts.
pub(super) fn tool(asker: &Arc<Asker>) -> Option<Tool> {
    let policy = asker.policy();
    let asks = policy.shell.enabled && !policy.network.ask.is_empty();
    asks.then(|| Tool::new(&REQUEST_ACCESS, asker, request_access))
}

#[derive(Deserialize, JsonSchema)]
struct Access {
    /// HOST or HOST:PORT. Default port 443
    host: String,
    /// Shown to the user
    #[serde(default)]
    reason: String,
}

async fn request_access(asker: Arc<Asker>, call: Call, asked: Access) -> Outcome {
    let target = target_of(&asked.host).map_err(|cause| {
        ToolError::new(format!("{:.300} is not one host: {cause}", shown(&asked.host)))
    })?;
    let reply = |text: String, request: Option<String>, state: Status| {
        let (host, state) = (target.to_string(), state.as_str());
        let text = format!("{host}: {state}. {text}.");
        let result = json!({ "request": request, "state": state, "host": host, "note": text });
        Ok(Reply::structured(text, result))
    };
    let network = &asker.policy().network;
    if let Err(refusal) = egress::rules::governs(&network.rules, &target) {
        return Err(ToolError::new(format!("It can't be asked for: {refusal}.")));
    }
    match egress::admission(&network.allow, &network.ask, &target) {
        Ok(Admission::Allowed) => {
            return reply("The policy opens it".into(), None, Status::Allowed);
        }
        Ok(Admission::Asked(_)) => {}
        Err(refusal) => return Err(ToolError::new(format!("It can't be asked for: {refusal}."))),
    }
    let reason = Some(asked.reason.as_str());
    asker.ask_for_host(&target, reason)?;
    let standing = || asker.standing_of_host(&target, reason);
    let Standing { id, status, .. } = wait(&asker, &call, CALL_WAIT, standing).await?;
    let text = match status {
        Status::Allowed => format!("The user has allowed request {id}"),
        Status::Denied => format!("The user has denied request {id}, and won't be asked again"),
        Status::Waiting => asker.how_to_allow(id),
    };
    reply(text, Some(id.to_string()), status)
}

/// Models give URLs too. A name outside ASCII becomes the ASCII one that programs ask for.
fn target_of(text: &str) -> Result<Target, Box<dyn std::error::Error>> {
    let text = text.trim();
    if text.contains("://") {
        let url = url::Url::parse(text)?;
        let port = url.port_or_known_default().ok_or("give its port")?;
        return Ok(Target::parse(url.host_str().unwrap_or_default(), port)?);
    }
    Ok(Target::parse(&text.parse::<HostPattern>()?.to_string(), 443)?)
}

/// Waits while somebody can answer, and for no longer than `longest`.
async fn wait(
    asker: &Asker,
    call: &Call,
    longest: Duration,
    standing: impl Fn() -> Result<Standing, QueueError>,
) -> Result<Standing, QueueError> {
    let mut changes = asker.changes();
    let attended = async {
        while standing().is_ok_and(|it| it.is_attended) && changes.changed().await.is_ok() {}
    };
    tokio::select! {
        () = attended => {}
        () = call.out_of_time(Instant::now() + longest) => {}
        () = call.cancellation().cancelled() => {}
    }
    standing()
}

/// Asks for `change` in the name of the file tool `tool`. It succeeds once the file is written.
pub(super) async fn for_change(asker: &Asker, call: &Call, tool: &str, change: &Change) -> Outcome {
    let path = shown(&change.path);
    let refused = |why| ToolError::new(format!("{path} is protected, and was not changed. {why}."));
    let cannot = |error| refused(format!("It can't be asked for: {error}"));
    let request = asker.ask_for_change(change, tool).map_err(cannot)?;
    let standing = wait(asker, call, CALL_WAIT, || asker.standing_of_change(request, change)).await;
    let Standing { id, status, failure, .. } = standing.map_err(cannot)?;
    Err(refused(match (status, failure) {
        (Status::Allowed, _) => {
            let text = format!("Successfully wrote to {path}. The user allowed it (request {id}).");
            return Ok(Reply::text(text));
        }
        (Status::Denied, _) => format!("The user has denied this change, in request {id}"),
        (Status::Waiting, Some(failure)) => format!("The user allowed it, but {failure}"),
        (Status::Waiting, None) => asker.how_to_allow(id) + ", which makes the change",
    }))
}

/// Call it before a command starts, and hand the result to [`until_its_end`].
pub(super) fn before_command(call: &Call, text: &str) -> Option<RunningCommand> {
    Some(call.asker()?.begin(text))
}

/// Requests name the command until its job ends.
pub(super) fn until_its_end(running: Option<RunningCommand>, job: &Arc<Job>) {
    if let Some(running) = running {
        let job = job.clone();
        tokio::spawn(async move {
            job.wait_for_end().await;
            drop(running);
        });
    }
}

/// Says what a job that still runs is waiting for. Of one that has ended, asks for the protected
/// files that it made, and waits until `deadline`.
pub(super) async fn mention(call: &Call, job: &Job, deadline: Instant) {
    let Some(asker) = call.asker() else { return };
    if job.exit().is_none() {
        job.note_refused_connections();
        return job.note(asker.held().into_iter().map(|(id, target)| {
            format!(
                "A connection to {target} is held, for up to {} s, while the user is asked \
                 (request {id}; `{}`). It goes on by itself if they allow it.",
                HOLD_TIME.as_secs(),
                asker.queue().allow_command(id),
            )
        }));
    }
    for (request, change) in asker.offer_planted().unwrap_or_default() {
        let left = deadline.saturating_duration_since(Instant::now());
        let standing = wait(asker, call, left, || asker.standing_of_change(request, &change)).await;
        let (id, path) = (request.id, shown(&change.path));
        job.note(match standing.map(|it| it.status) {
            Ok(Status::Allowed) => {
                Some(format!("The user has allowed request {id}: {path} is in place."))
            }
            Ok(Status::Denied) => Some(format!("The user has denied request {id}, for {path}.")),
            _ => None,
        });
    }
}
