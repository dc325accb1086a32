//! Whose requests and answers a command is about.

use std::path::PathBuf;

use super::common::Common;
use crate::audit::Log;
use crate::policy::Policy;
use crate::root::RootError;
use crate::state::State;

#[derive(clap::Args)]
pub(super) struct ScopeFlags {
    /// A directory in the roots that are meant [default: as for `mcp`]
    #[arg(long = "root", value_name = "DIR")]
    roots: Vec<PathBuf>,
}

pub(super) struct Scope<'a> {
    pub(super) state: State,
    common: &'a Common,
    policy: Policy,
    named: Vec<PathBuf>,
}

impl ScopeFlags {
    pub(super) fn open(self, common: &Common) -> anyhow::Result<Scope<'_>> {
        let (state, policy) = (State::open(common.state().as_deref())?, common.load_policy()?);
        Ok(Scope { state, common, policy, named: self.roots })
    }
}

impl Scope<'_> {
    /// A list of roots is meant if it holds each of these.
    pub(super) fn dirs(&self) -> Result<Vec<PathBuf>, RootError> {
        match crate::root::open(&self.named, &self.policy) {
            Ok(root) => Ok(root.paths().map(Into::into).collect()),
            // The home directory is nobody's project, so there all are meant.
            Err(RootError::TooBroad { .. }) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    /// The same, but only `--root` narrows it: an id is found from any folder.
    pub(super) fn dirs_for_an_id(&self) -> Result<Vec<PathBuf>, RootError> {
        if self.named.is_empty() { Ok(Vec::new()) } else { self.dirs() }
    }

    /// The one list of roots that is meant where nothing waits and nothing runs.
    pub(super) fn roots(&self) -> anyhow::Result<Vec<PathBuf>> {
        let root = crate::root::open(&self.common.find_roots(&self.named)?, &self.policy)?;
        Ok(root.granted().map(Into::into).collect())
    }

    pub(super) fn audit(&self) -> anyhow::Result<Log> {
        Ok(self.state.audit_log(&self.policy)?)
    }

    /// `playground WORDS`, with the flags that reach this state.
    pub(super) fn command(&self, words: impl std::fmt::Display) -> String {
        format!("{} {words}", self.state.command())
    }
}

/// For a sentence.
pub(super) fn listed(roots: &[PathBuf]) -> String {
    let shown: Vec<_> = roots.iter().map(crate::files::shown).collect();
    if shown.is_empty() { "any root".into() } else { shown.join(" and ") }
}
