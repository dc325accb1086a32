//! What the commands share: their common flags, and the way to stderr.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};

use crate::draft::DraftName;
use crate::policy::{Policy, PolicyError, parse_size};
use crate::provider::setup::{Setup, SetupError, open_root};
use crate::state::State;

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub(super) struct Common {
    /// A shipped policy's name, or a TOML file [default: default; for tenants, tenant]
    #[arg(long, global = true, env = "PLAYGROUND_POLICY", value_name = "NAME_OR_FILE")]
    policy: Option<OsString>,

    /// Where checkpoints, the audit log and tenants are kept [default: the XDG state directory]
    #[arg(long, global = true, env = "PLAYGROUND_STATE", value_name = "DIR")]
    state: Option<OsString>,

    /// Report as JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
}

#[derive(clap::Args)]
pub(super) struct DraftFlag {
    /// Work in this draft, which is made if need be: nothing reaches the real folder until `draft apply`
    #[arg(long, value_name = "NAME")]
    pub(super) draft: Option<DraftName>,
}

impl Common {
    pub(super) fn setup(&self, dirs: &[PathBuf]) -> Result<Setup, SetupError> {
        Setup::open(dirs, self.policy().as_deref(), self.state().as_deref())
    }

    /// With a `draft`, this process has that in place of the roots from then on.
    pub(super) fn setup_in(
        &self,
        dirs: &[PathBuf],
        draft: &DraftFlag,
    ) -> Result<Setup, SetupError> {
        let setup = self.setup(dirs)?;
        match &draft.draft {
            Some(name) => setup.in_draft(name, dirs, self.state().as_deref()),
            None => Ok(setup),
        }
    }

    /// Gives no policy a HOME, and takes none from it.
    pub(super) fn setup_without_sessions(&self, dirs: &[PathBuf]) -> Result<Setup, SetupError> {
        let policy = self.load_policy()?;
        let root = open_root(dirs, &policy, &State::locate(self.state().as_deref())?)?;
        Setup::from_parts(policy, root, &State::open(self.state().as_deref())?)
    }

    pub(super) fn load_policy(&self) -> Result<Policy, PolicyError> {
        crate::policy::ambient::load(self.policy().as_deref().map(Path::as_os_str))
    }

    pub(super) fn policy(&self) -> Option<PathBuf> {
        unless_empty(&self.policy)
    }

    /// `--policy`, as a tenant's record keeps it.
    pub(super) fn tenant_policy(&self) -> anyhow::Result<Option<String>> {
        let chosen = self.policy().map(|path| OsString::from(path).into_string());
        chosen.transpose().map_err(|path| anyhow!("the path of policy {path:?} is not UTF-8"))
    }

    pub(super) fn state(&self) -> Option<PathBuf> {
        unless_empty(&self.state)
    }
}

/// An empty variable counts as not set.
fn unless_empty(value: &Option<OsString>) -> Option<PathBuf> {
    value.as_ref().filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// A size as a policy writes it, or a number of bytes.
pub(super) fn size(text: &str) -> anyhow::Result<u64> {
    let bytes = text.parse().ok().or_else(|| parse_size(text).map(|bytes| bytes as u64));
    bytes.context("expected a size, such as 512KiB or 1.5MB")
}

/// A line on stderr. `eprintln!` panics if nobody reads that, and the exit status would be lost.
pub(super) fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
