//! The shell tools' results. The text and the structured half each say everything.

use std::fmt::Write;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::provider::reply::Reply;
use crate::shell::{Job, JobStatus, Session, ShellContext, Wake};

/// About what one job takes in a listing.
const LISTED_JOB_BYTES: usize = 400;

pub(super) fn job(job: &Job, status: JobStatus, wake: Wake, checkpoint: Option<String>) -> Reply {
    let JobStatus { page, exit, cwd, mut notes } = status;
    if let Some((bytes, from)) = page.skipped {
        notes.push(format!("{bytes} bytes were left out of the middle; read_job with cursor {from} pages through them."));
    }
    if page.dropped > 0 {
        notes.push(format!("{} bytes were dropped for good (limits.job_output).", page.dropped));
    }
    if page.unread > 0 {
        notes.push(format!("{} more bytes follow; call read_job again.", page.unread));
    }
    if page.redrawn > 0 {
        notes.push(format!(
            "{} bytes of redrawn lines are left out; `raw` keeps them.",
            page.redrawn
        ));
    }
    if let Some((row, column)) = page.full_screen_cursor.filter(|_| exit.is_none()) {
        let shown = if page.stdout.is_empty() { "is unchanged" } else { "is shown whole" };
        notes.push(format!("The screen {shown}; its cursor is at row {row}, column {column}."));
    }
    let wake = if exit.is_some() { Wake::End } else { wake };

    let mut text = page.stdout.clone();
    if !page.stderr.is_empty() {
        line(&mut text, format_args!("[stderr]\n{}", page.stderr));
    }
    let truncated = page.skipped.is_some() || page.is_cut || page.dropped > 0 || page.unread > 0;
    let state = match exit {
        None => match wake {
            Wake::Input => "still running; waits for input from write_job".to_owned(),
            Wake::Match => "still running; `until` matched".to_owned(),
            Wake::Server { port } => {
                format!("still running; listens on port {port}, where your next command reaches it")
            }
            _ => "still running; follow it with read_job".to_owned(),
        },
        Some(exit) if exit.timed_out => {
            format!("timed out and killed, exit code {}", exit.exit_code)
        }
        Some(exit) => format!("exit code {}", exit.exit_code),
    };
    line(&mut text, format_args!("[{state}; cwd {cwd}; {}; cursor {}]", job.id, page.cursor));
    notes.iter().for_each(|note| line(&mut text, note));

    let mut result = json!({
        "exit_code": exit.map(|it| it.exit_code),
        "stdout": page.stdout,
        "stderr": page.stderr,
        "cwd": cwd,
        "job": job.id,
        "session": job.session,
        "running": exit.is_none(),
        "timed_out": exit.is_some_and(|it| it.timed_out),
        "truncated": truncated,
        "cursor": page.cursor,
    });
    match wake {
        Wake::Input => result["waiting_for_input"] = true.into(),
        Wake::Match => result["matched"] = true.into(),
        Wake::Server { port } => result["port"] = port.into(),
        _ => {}
    }
    if !notes.is_empty() {
        result["notes"] = notes.into();
    }
    if let Some(checkpoint) = checkpoint {
        line(&mut text, format_args!("Checkpoint {checkpoint} has the state before this command."));
        result["checkpoint"] = checkpoint.into();
    }
    Reply::structured(text, result)
}

pub(super) fn opened(context: &ShellContext, session: &Session, reattached: bool) -> Reply {
    let (roots, isolation) = (context.root.context(), context.policy.shell.isolation.as_str());
    let text = format!(
        "{} {}; playground_root {}; isolation {isolation}",
        if reattached { "Reattached to" } else { "Opened" },
        session.id,
        roots.playground_root,
    );
    let mut result = json!(roots);
    result["session"] = session.id.as_str().into();
    result["isolation"] = isolation.into();
    result["reattached"] = reattached.into();
    Reply::structured(text, result)
}

pub(super) fn closed(session: &Session) -> Reply {
    let text = format!("Detached from {}. Any call that names it reattaches.", session.id);
    Reply::structured(text, json!({ "session": session.id, "attached": false }))
}

pub(super) fn destroyed(session: &str, notes: Vec<String>) -> Reply {
    let mut text = format!("Destroyed {session}.");
    notes.iter().for_each(|note| line(&mut text, note));
    Reply::structured(text, json!({ "session": session, "destroyed": true, "notes": notes }))
}

pub(super) fn sessions(sessions: &[Arc<Session>], budget: usize) -> Reply {
    let most_jobs = (budget / LISTED_JOB_BYTES / sessions.len().max(1)).max(1);
    let mut text = String::from(if sessions.is_empty() { "No sessions." } else { "" });
    let listed: Vec<Value> = sessions.iter().map(|it| session(it, most_jobs, &mut text)).collect();
    Reply::structured(text, json!({ "sessions": listed }))
}

fn session(session: &Session, most_jobs: usize, text: &mut String) -> Value {
    let name = session.name.as_ref().map(|name| format!(" {name:?}")).unwrap_or_default();
    let attached = session.is_attached();
    line(text, format_args!("{}{name}{}", session.id, if attached { "" } else { " (detached)" }));

    // Running jobs last, so that old ended ones are what is left out.
    let mut jobs = session.jobs();
    jobs.sort_by_key(|job| job.exit().is_none());
    let unlisted = jobs.len().saturating_sub(most_jobs);
    if unlisted > 0 {
        line(text, format_args!("  ({unlisted} older jobs are not listed)"));
    }
    let list = |job: &Arc<Job>| {
        let exit_code = job.exit().map(|it| it.exit_code);
        let state = exit_code.map_or("running".into(), |code| format!("exit code {code}"));
        line(text, format_args!("  {} ({state}): {:?}", job.id, job.command));
        json!({ "job": job.id, "command": job.command, "running": exit_code.is_none(), "exit_code": exit_code })
    };
    let jobs: Vec<Value> = jobs[unlisted..].iter().map(list).collect();
    json!({ "session": session.id, "name": session.name, "attached": attached, "jobs": jobs, "unlisted_jobs": unlisted })
}

fn line(text: &mut String, line: impl std::fmt::Display) {
    let separator = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    let _ = write!(text, "{separator}{line}");
}
