//! What a client is told about the shell tools.

use crate::provider::tool::{Effect, Spec};

pub(super) const EXEC: Spec = Spec {
    name: "exec",
    title: "Run a command",
    description: "Run a command in a persistent bash. Directory, variables and functions carry \
        over. Past wait_ms it goes on as a job. Background and pty jobs run in a copy of the \
        shell, take input from write_job, and return when they wait for it.",
    effect: Effect::Destroys { idempotent: false },
};

pub(super) const READ_JOB: Spec = Spec {
    name: "read_job",
    title: "Read a job",
    description: "Get a job's new output and status. Waits up to wait_ms for output or its end. To wait for a job in one call, pass until.",
    effect: Effect::Reads,
};

pub(super) const WRITE_JOB: Spec = Spec {
    name: "write_job",
    title: "Write to a job",
    description: "Send input to a background or pty job, and read its answer.",
    effect: Effect::Destroys { idempotent: false },
};

pub(super) const KILL_JOB: Spec = Spec {
    name: "kill_job",
    title: "Kill a job",
    description: "End a job and every process that it started.",
    effect: Effect::Destroys { idempotent: true },
};

pub(super) const OPEN_SESSION: Spec = Spec {
    name: "open_session",
    title: "Open a session",
    description: "Start another shell, with its own processes, /tmp and loopback. A name in use reattaches.",
    effect: Effect::Adds { idempotent: false },
};

pub(super) const LIST_SESSIONS: Spec = Spec {
    name: "list_sessions",
    title: "List sessions",
    description: "List the sessions and their jobs.",
    effect: Effect::Reads,
};

pub(super) const CLOSE_SESSION: Spec = Spec {
    name: "close_session",
    title: "Detach from a session",
    description: "Detach. The shell and its jobs stay until reattached or idle too long.",
    effect: Effect::Adds { idempotent: true },
};

pub(super) const DESTROY_SESSION: Spec = Spec {
    name: "destroy_session",
    title: "Destroy a session",
    description: "End a session's processes and its /tmp. The playground's files stay.",
    effect: Effect::Destroys { idempotent: true },
};
