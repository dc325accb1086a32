//! What can be recorded. No event has a field for a secret or for a file's contents.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Serialize, Serializer};

use super::redact::redact;

const LONGEST_TEXT: usize = 1024;
const LONGEST_COMMAND: usize = 16 * 1024;
const LONGEST_LIST: usize = 32;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event<'a> {
    /// A process began to serve. `mode` is its command, such as `mcp`.
    Start {
        #[serde(serialize_with = "text")]
        mode: &'a str,
        #[serde(serialize_with = "text")]
        policy: &'a str,
        #[serde(serialize_with = "host_paths")]
        roots: &'a [PathBuf],
        #[serde(skip_serializing_if = "Option::is_none")]
        draft: Option<&'a str>,
    },
    /// A tool was called, with these paths among its arguments.
    Call {
        #[serde(serialize_with = "text")]
        tool: &'a str,
        #[serde(serialize_with = "texts")]
        paths: &'a [&'a str],
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        dry_run: bool,
        ok: bool,
        micros: u64,
    },
    /// A command is about to run.
    Command {
        #[serde(serialize_with = "text")]
        session: &'a str,
        #[serde(serialize_with = "text")]
        job: &'a str,
        #[serde(serialize_with = "redacted")]
        command: &'a str,
    },
    /// A command has ended.
    Exit {
        #[serde(serialize_with = "text")]
        session: &'a str,
        #[serde(serialize_with = "text")]
        job: &'a str,
        exit_code: i32,
        timed_out: bool,
    },
    /// At its end, a server found these files to differ from its start, the checkpoint `since`.
    Files {
        since: &'a str,
        #[serde(serialize_with = "texts")]
        paths: &'a [String],
    },
    /// Something was refused. `reason` is the true one, whatever the agent was told.
    Refusal {
        reason: &'static str,
        #[serde(serialize_with = "text")]
        subject: &'a str,
        #[serde(serialize_with = "optional")]
        rule: Option<&'a str>,
    },
    /// A command's output or status reads like a refusal. Any command can fake or hide that.
    #[serde(rename = "refusal")]
    GuessedRefusal {
        reason: &'static str,
        #[serde(serialize_with = "text")]
        subject: &'a str,
        #[serde(serialize_with = "optional")]
        rule: Option<&'a str>,
        #[serde(serialize_with = "always_true")]
        guessed: (),
    },
    /// The proxy let a connection out. `credential` is a variable's name.
    Connection {
        #[serde(serialize_with = "text")]
        host: &'a str,
        port: u16,
        address: Option<SocketAddr>,
        #[serde(serialize_with = "optional")]
        credential: Option<&'a str>,
    },
    /// The gateway answered a request. `outcome` is `ok`, or the reason for a refusal.
    Gateway {
        action: &'static str,
        outcome: &'static str,
        #[serde(serialize_with = "optional")]
        detail: Option<&'a str>,
        #[serde(serialize_with = "optional")]
        peer: Option<&'a str>,
    },
    /// Something changed that an operator should know of.
    Change {
        action: &'a str,
        #[serde(serialize_with = "text")]
        subject: &'a str,
        #[serde(serialize_with = "optional")]
        rule: Option<&'a str>,
    },
}

pub(super) fn bounded(text: &str) -> Cow<'_, str> {
    cut(text, LONGEST_TEXT)
}

fn cut(text: &str, most: usize) -> Cow<'_, str> {
    match text.split_at(text.floor_char_boundary(most)) {
        (whole, "") => whole.into(),
        (kept, rest) => format!("{kept}[{} more bytes]", rest.len()).into(),
    }
}

fn text<S: Serializer>(text: &str, to: S) -> Result<S::Ok, S::Error> {
    bounded(text).serialize(to)
}

fn optional<S: Serializer>(text: &Option<&str>, to: S) -> Result<S::Ok, S::Error> {
    text.map(bounded).serialize(to)
}

fn always_true<S: Serializer>((): &(), to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bool(true)
}

fn redacted<S: Serializer>(command: &str, to: S) -> Result<S::Ok, S::Error> {
    cut(&redact(command), LONGEST_COMMAND).serialize(to)
}

fn texts<S: Serializer>(texts: &[impl AsRef<str>], to: S) -> Result<S::Ok, S::Error> {
    let (kept, rest) = texts.split_at(texts.len().min(LONGEST_LIST));
    let notice = (!rest.is_empty()).then(|| format!("[{} more]", rest.len()).into());
    to.collect_seq(kept.iter().map(|text| bounded(text.as_ref())).chain(notice))
}

fn host_paths<S: Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
    let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    texts(&paths, to)
}
