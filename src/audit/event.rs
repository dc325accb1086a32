//! What can be recorded. No event has a field for a secret or for a file's contents.

use std::net::SocketAddr;
use std::path::PathBuf;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event<'a> {
    /// A process began to serve. `mode` is its command, such as `mcp`.
    Start {
        mode: &'a str,
        policy: &'a str,
        roots: &'a [PathBuf],
    },
    /// A tool was called, with these paths among its arguments.
    Call {
        tool: &'a str,
        paths: &'a [&'a str],
        ok: bool,
        micros: u64,
    },
    /// A command is about to run.
    Command {
        session: &'a str,
        job: &'a str,
        command: &'a str,
    },
    /// A command has ended.
    Exit {
        session: &'a str,
        job: &'a str,
        exit_code: i32,
        timed_out: bool,
    },
    /// Something was refused. `reason` is the true one, whatever the agent was told.
    Refusal {
        reason: &'static str,
        subject: &'a str,
        rule: Option<&'a str>,
    },
    /// The proxy let a connection out. `credential` is a variable's name.
    Connection {
        host: &'a str,
        port: u16,
        address: Option<SocketAddr>,
        credential: Option<&'a str>,
    },
    /// The gateway answered a request. `outcome` is `ok`, or the reason for a refusal.
    Gateway {
        action: &'static str,
        outcome: &'static str,
        detail: Option<&'a str>,
        peer: Option<&'a str>,
    },
    /// Something changed that an operator should know of.
    Change {
        action: &'static str,
        subject: &'a str,
        rule: Option<&'a str>,
    },
}
