//! What a backend can tell of a tenant. It may come from a remote host, or from the tenant's own
//! provider, so none of its text is safe to print as it is.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How much to find out. Each level includes those before it, and costs more.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Detail {
    State,
    Usage,
    Sessions,
}

/// What a backend can't find out, it leaves empty.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Inspection {
    /// Whether anything runs for the tenant.
    pub(crate) is_live: bool,
    /// Of the policy that each running provider or worker started with.
    pub(crate) policy_digests: Vec<String>,
    pub(crate) has_old_binary: bool,
    /// Its backend can't tell what it was started with.
    pub(crate) is_opaque: bool,
    pub(crate) ending: Option<Ending>,
    pub(crate) usage: Option<Usage>,
    pub(crate) sessions: Option<Vec<Value>>,
}

/// How the tenant's provider or worker last ended, unless it was for idleness.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    Stopped,
    Crashed(String),
    StartFailed(String),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    /// Of all that is kept for it, checkpoints included.
    pub(crate) disk_bytes: u64,
    pub(crate) checkpoint_bytes: u64,
    /// Of the processes that run now.
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) cpu_seconds: Option<f64>,
}

/// A part of a tenant's log.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LogPart {
    pub(crate) text: String,
    pub(crate) next: LogPosition,
}

/// Each start makes a new log file.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct LogPosition {
    pub(super) inode: u64,
    pub(super) offset: u64,
}
