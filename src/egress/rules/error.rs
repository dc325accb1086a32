//! Why `network.rules` refused a request. The text goes to the audit log, so it holds no URL.

use crate::policy::hosts::{HostPattern, Target};
use crate::policy::url_path::Ambiguity;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RuleRefusal {
    #[error("{0} is a host with network.rules, and none of them is for this port")]
    Port(Target),
    #[error(
        "no entry of network.rules for {target} permits {method} on this path; they permit {permitted}"
    )]
    Request { target: Target, method: String, permitted: String },
    #[error("network.rules can't judge a path with {0}, as servers read that in different ways")]
    Path(#[from] Ambiguity),
    #[error("network.rules can't judge a request with {0}, which could make it another request")]
    Override(&'static str),
    #[error(
        "a host with network.rules gets no WebSocket or other upgrade, which would pass unread"
    )]
    Upgrade,
    #[error(
        "network.rules permits a POST to {0} only as git sends it: with no query, and as application/x-{0}-request"
    )]
    NotAsGitSends(&'static str),
    #[error("network.rules can't read this push: {0}")]
    UnreadablePush(&'static str),
    #[error("network.rules refuses this push: {reason}")]
    Push {
        reason: String,
        /// The same in git's protocol, for a client that asks for that.
        report: Option<Vec<u8>>,
    },
    #[error(
        "{target} may be another way to {ruled}, which has network.rules; use that name, or give this one a rule"
    )]
    SharedAddress { target: Target, ruled: HostPattern },
}
