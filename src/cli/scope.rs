//! Whose requests and answers a command is about.

use std::path::PathBuf;

use super::common::Common;
use super::tenant;
use crate::approval::{RequestKind, Stored};
use crate::audit::Log;
use crate::draft::DraftName;
use crate::policy::Policy;
use crate::provider::setup::Setup;
use crate::root::RootError;
use crate::state::State;

#[derive(clap::Args)]
pub(super) struct ScopeFlags {
    /// A directory in the roots that are meant [default: as for `mcp`]
    #[arg(long = "root", value_name = "DIR")]
    roots: Vec<PathBuf>,
    /// A hosted tenant, in place of --root
    #[arg(long, value_name = "NAME", conflicts_with_all = ["roots", "draft"])]
    tenant: Option<String>,
    /// Of the changes, only this draft's. Hosts are the same in every draft
    #[arg(long, value_name = "NAME")]
    draft: Option<DraftName>,
}

pub(super) struct Scope<'a> {
    pub(super) state: State,
    pub(super) common: &'a Common,
    whose: Whose,
    draft: Option<DraftName>,
}

enum Whose {
    User {
        policy: Box<Policy>,
        named: Vec<PathBuf>,
    },
    /// The state is the tenant's, and has one list of roots.
    Tenant {
        name: String,
        setup: Box<Setup>,
    },
}

impl ScopeFlags {
    /// With `--tenant`, this process is one of the tenant's from then on.
    pub(super) fn open(self, common: &Common) -> anyhow::Result<Scope<'_>> {
        let (state, whose) = match self.tenant {
            Some(name) => {
                let tenant::Entered { setup, state, .. } = tenant::enter(common, &name)?;
                (state, Whose::Tenant { name, setup: setup.into() })
            }
            None => {
                let whose = Whose::User { policy: common.load_policy()?.into(), named: self.roots };
                (State::open(common.state().as_deref())?, whose)
            }
        };
        Ok(Scope { state, common, whose, draft: self.draft })
    }
}

impl Scope<'_> {
    /// A list of roots is meant if it holds each of these.
    pub(super) fn dirs(&self) -> Result<Vec<PathBuf>, RootError> {
        let Whose::User { policy, named } = &self.whose else { return Ok(Vec::new()) };
        match crate::root::open(named, policy) {
            Ok(root) => Ok(root.paths().map(Into::into).collect()),
            // The home directory is nobody's project, so there all are meant.
            Err(RootError::TooBroad { .. }) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    /// The same, but only `--root` narrows it: an id is found from any folder.
    pub(super) fn dirs_for_an_id(&self) -> Result<Vec<PathBuf>, RootError> {
        match &self.whose {
            Whose::User { named, .. } if !named.is_empty() => self.dirs(),
            _ => Ok(Vec::new()),
        }
    }

    /// Whether `stored` is for roots that hold `dirs`, and for the draft if one is named.
    pub(super) fn has(&self, stored: &Stored, dirs: &[PathBuf]) -> bool {
        let is_in = |draft: &DraftName| {
            stored.request.kind == RequestKind::Host
                || stored.draft.as_deref() == Some(draft.as_str())
        };
        stored.is_for(dirs) && self.draft.as_ref().is_none_or(is_in)
    }

    /// The one list of roots that is meant where nothing waits and nothing runs.
    pub(super) fn roots(&self) -> anyhow::Result<Vec<PathBuf>> {
        Ok(match &self.whose {
            Whose::User { policy, named } => {
                let root = crate::root::open(&self.common.find_roots(named)?, policy)?;
                root.granted().map(Into::into).collect()
            }
            Whose::Tenant { setup, .. } => setup.root.granted().map(Into::into).collect(),
        })
    }

    /// For what is done about `roots`.
    pub(super) fn audit(&self, roots: &[PathBuf]) -> anyhow::Result<Log> {
        Ok(match (&self.whose, roots.first()) {
            (Whose::Tenant { setup, .. }, _) => setup.audit.clone(),
            (Whose::User { policy, .. }, Some(root)) => {
                self.state.audit_log(policy)?.for_root(root)
            }
            (Whose::User { policy, .. }, None) => self.state.audit_log(policy)?,
        })
    }

    /// `playground WORDS`, with the flags that reach these requests.
    pub(super) fn command(&self, words: impl std::fmt::Display) -> String {
        match &self.whose {
            Whose::User { .. } => format!("{} {words}", self.state.command()),
            Whose::Tenant { name, .. } => format!("playground {words} --tenant {name}"),
        }
    }

    /// Names `roots` in a sentence.
    pub(super) fn listed(&self, roots: &[PathBuf]) -> String {
        if let Whose::Tenant { name, .. } = &self.whose {
            return format!("the tenant {name}");
        }
        let shown: Vec<_> = roots.iter().map(crate::files::shown).collect();
        if shown.is_empty() { "any root".into() } else { shown.join(" and ") }
    }

    /// Where a command has looked, for when it found nothing.
    pub(super) fn place(&self, dirs: &[PathBuf]) -> String {
        match &self.whose {
            Whose::User { .. } => {
                let state = crate::files::shown(self.state.path());
                format!("{}, in the state {state}", self.listed(dirs))
            }
            Whose::Tenant { .. } => self.listed(dirs),
        }
    }
}
