//! The policy, as plain data: one resolved value that governs file tools, shell and network.
#![forbid(unsafe_code)]

pub(crate) mod ambient;
mod coherence;
mod error;
pub(crate) mod hosts;
mod identity;
mod keys;
mod pattern;
mod resolve;
mod rules;
mod setting;
mod show;
mod source;
mod tables;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use error::PolicyError;
pub(crate) use error::{Place, Problem};
pub(crate) use identity::Identity;
pub(crate) use pattern::Patterns;
pub(crate) use resolve::{Host, resolve};
pub(crate) use rules::{Rule, RuleKind, Rules};
pub(crate) use setting::parse_size;
pub(crate) use source::{Origin, SHIPPED, Source};
pub(crate) use tables::{
    Audit, Checkpoints, Credential, Files, Isolation, Limits, Network, Shell, Tenant, Worker,
};

/// A resolved policy: everything that it extends is merged in, and every setting is valid.
#[derive(Clone, Debug)]
pub struct Policy {
    pub(crate) playground_root: Option<PathBuf>,
    pub(crate) files: Files,
    pub(crate) shell: Shell,
    pub(crate) network: Network,
    pub(crate) limits: Limits,
    pub(crate) checkpoints: Checkpoints,
    pub(crate) audit: Audit,
    pub(crate) tenant: Tenant,
    name: String,
    sources: Vec<PathBuf>,
    identity: Identity,
}

impl Policy {
    /// Resolves a policy from its text. It may extend a shipped policy, but not a file.
    ///
    /// ```
    /// let text = "version = 1\nextends = 'strict'\nlimits.memory = '2GiB'";
    /// assert!(playground::Policy::from_toml(text).is_ok());
    /// ```
    ///
    /// # Errors
    /// If the text is no valid policy. The error names the line and the cause.
    pub fn from_toml(text: &str) -> Result<Self, PolicyError> {
        resolve(Source::inline(text), &resolve::NoHost)
    }

    /// The shipped name or the path that this policy was loaded by.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Every file that this policy was read from, absolute and with its links. None may be reachable from inside.
    pub(crate) fn sources(&self) -> &[PathBuf] {
        &self.sources
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    /// What a policy that extends nothing starts from.
    fn blank() -> Self {
        Self {
            playground_root: None,
            files: Files::default(),
            shell: Shell::default(),
            network: Network::default(),
            limits: Limits::default(),
            checkpoints: Checkpoints::default(),
            audit: Audit::default(),
            tenant: Tenant::default(),
            name: String::new(),
            sources: Vec::new(),
            identity: Identity::default(),
        }
    }
}

impl Default for Policy {
    /// The shipped policy `default`.
    fn default() -> Self {
        Source::shipped("default")
            .and_then(|source| resolve(source, &resolve::NoHost).ok())
            .expect("the embedded default policy is valid")
    }
}
