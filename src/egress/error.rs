//! Why a connection was not made. The text goes to the session, so it never holds a secret.

use std::io;
use std::net::SocketAddr;

use http::StatusCode;

use super::rules::RuleRefusal;
use crate::policy::hosts::{Host, HostError, Target};

/// The policy, or the proxy's own rules, said no.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0} is not in the policy's network.allow")]
    NotAllowed(Target),
    #[error("{0} is not in the policy's network.allow")]
    NameNotAllowed(Host),
    #[error("{0} is closed by this sandbox's own network settings")]
    Narrowed(Target),
    #[error("{target} needs the user's permission (network.ask). {why}")]
    Unanswered { target: Target, why: String },
    #[error("the user has denied {0}, and won't be asked again")]
    Denied(Target),
    #[error(
        "a program can reach {host} only through the proxy that $https_proxy names, since this \
         kernel can't redirect its connections: {cause}"
    )]
    NeedsProxyVariables { host: Host, cause: String },
    #[error(
        "{target} leads to the {kind} address {address}, \
         which the policy's network.allow does not list"
    )]
    NotPublic { target: Target, address: SocketAddr, kind: &'static str },
    #[error("the request names no valid host: {0}")]
    BadHost(#[from] HostError),
    #[error("this is a proxy: it takes CONNECT, or an absolute http:// or https:// URL")]
    NotForAProxy,
    #[error(
        "a connection that the proxy reads, as it does for network.credentials and network.rules, can't carry a request for another host: {0}"
    )]
    ForeignHost(Target),
    #[error(
        "network.credentials sends {env} to {target} over TLS only; use https://, \
         or give the credential a port other than 443 in the policy"
    )]
    Cleartext { env: String, target: Target },
    #[error(
        "no secret of network.credentials, and no proxy login, goes into a TRACE request, which would echo it"
    )]
    Trace,
    #[error("the session has {0} connections open, which is the limit")]
    TooManyConnections(usize),
}

/// A refusal, or a fault on the way to a host that is allowed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ProxyError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Rule(#[from] RuleRefusal),
    #[error("can't resolve {}: {cause}", target.host)]
    Resolve { target: Target, cause: io::Error },
    #[error("can't connect to {target}: {cause}")]
    Connect { target: Target, cause: io::Error },
    #[error("can't reach {target} through the host's own proxy: {cause}")]
    Upstream { target: Target, cause: io::Error },
    #[error("can't verify {target} over TLS: {cause}")]
    Tls { target: Target, cause: io::Error },
    #[error("{target} gave no valid HTTP answer: {cause}")]
    Http { target: Target, cause: hyper::Error },
}

impl ProxyError {
    /// For the command's result: the cause, and what the user can do about it.
    pub(super) fn note(&self) -> String {
        let entry = match self {
            Self::Refused(Refusal::NotAllowed(target)) => format!("\"{target}\" there"),
            Self::Refused(Refusal::NotPublic { address, .. }) => format!("\"{address}\" there"),
            Self::Refused(Refusal::NameNotAllowed(host)) => {
                format!("\"{host}\" there (with :PORT, for a port other than 80 and 443)")
            }
            _ => return self.to_string(),
        };
        format!("{self}. To allow it, the user can add {entry}, and start playground again.")
    }

    pub(super) fn status(&self) -> StatusCode {
        match self {
            Self::Refused(Refusal::BadHost(_) | Refusal::NotForAProxy) => StatusCode::BAD_REQUEST,
            Self::Refused(Refusal::TooManyConnections(_)) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Refused(_) | Self::Rule(_) => StatusCode::FORBIDDEN,
            _ => StatusCode::BAD_GATEWAY,
        }
    }
}
