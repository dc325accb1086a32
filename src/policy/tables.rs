//! The policy and its tables, with the value of each key that no file sets.
//!
//! `keys.rs` describes every key. A `u64` is always a size in bytes, and a `usize` a count.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::hosts::HostPattern;
use super::request_rule::RequestRule;
use super::{DevicePattern, Identity, Patterns, Rules};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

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
    pub(super) name: String,
    pub(super) sources: Vec<PathBuf>,
    pub(super) identity: Identity,
}

impl Policy {
    /// The shipped name or the path that this policy was loaded by.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Every file that this policy was read from, absolute, with symlinks left as they were named.
    /// None may be reachable from a session.
    pub(crate) fn sources(&self) -> &[PathBuf] {
        &self.sources
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    /// What a policy that extends nothing starts from.
    pub(super) fn blank() -> Self {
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

#[derive(Clone, Debug, Default)]
pub(crate) struct Files {
    pub(crate) read_only: bool,
    pub(crate) rules: Rules,
    pub(crate) ask: bool,
    pub(crate) sync: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Shell {
    pub(crate) enabled: bool,
    pub(crate) isolation: Isolation,
    pub(crate) toolchains: bool,
    pub(crate) read: Vec<PathBuf>,
    pub(crate) write: Vec<PathBuf>,
    pub(crate) devices: Vec<DevicePattern>,
    pub(crate) pass_env: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) programs: Vec<ProgramName>,
    pub(crate) login_files: Vec<LoginFile>,
    pub(crate) files: GivenFiles,
}

impl Default for Shell {
    fn default() -> Self {
        Self {
            enabled: true,
            isolation: Isolation::Full,
            toolchains: true,
            read: Vec::new(),
            write: Vec::new(),
            devices: Vec::new(),
            pass_env: Vec::new(),
            env: BTreeMap::new(),
            programs: Vec::new(),
            login_files: Vec::new(),
            files: GivenFiles::default(),
        }
    }
}

impl Shell {
    /// Whether `path` names a device. A session has its own /dev, and no grant's devices work.
    pub(crate) fn grants_nothing(&self, path: &Path) -> bool {
        let is_in_dev = path.parent().is_some_and(|it| it.starts_with("/dev"));
        self.isolation == Isolation::Full && is_in_dev && !path.starts_with("/dev/shm")
    }

    pub(crate) fn ungranted(&self) -> impl Iterator<Item = &Path> {
        let paths = self.read.iter().chain(&self.write).map(PathBuf::as_path);
        paths.filter(|path| self.grants_nothing(path))
    }
}

/// The warning for one of [`Shell::ungranted`].
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} in `shell.read` or `shell.write` grants nothing: a session has its own /dev; name a device in `shell.devices`"
)]
pub(crate) struct DeviceGrant<'a>(pub(crate) &'a Path);

/// An entry of `shell.programs`: a name to look for on the `PATH`, or a path that starts with `/`
/// or `~/`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ProgramName(pub(crate) String);

/// An entry of `shell.login_files`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LoginFile {
    /// Of plain names, from the top of HOME.
    pub(crate) path: PathBuf,
    /// If there are any, the file is JSON and these alone are shared. A dot leads into an object.
    pub(crate) keys: Vec<String>,
}

/// `shell.files`: each text by its path, which starts with `/etc/` or `~/`.
#[derive(Clone, Debug, Default)]
pub(crate) struct GivenFiles(pub(super) BTreeMap<String, String>);

impl GivenFiles {
    pub(crate) fn in_etc(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        let files = self.0.iter().filter(|(path, _)| path.starts_with('/'));
        files.map(|(path, text)| (Path::new(path), text.as_bytes()))
    }

    /// By their paths from the top of HOME.
    pub(crate) fn in_home(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        let files = self.0.iter();
        files.filter_map(|(path, text)| Some((path.strip_prefix("~/")?.as_ref(), text.as_bytes())))
    }
}

/// Which layers confine a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Isolation {
    /// Namespaces, Landlock and seccomp.
    Full,
    /// Landlock and seccomp alone, for hosts without user namespaces.
    Landlock,
}

impl Isolation {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Landlock => "landlock",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Network {
    pub(crate) allow: Vec<HostPattern>,
    pub(crate) ask: Vec<HostPattern>,
    pub(crate) publish: Vec<u16>,
    pub(crate) credentials: Vec<Credential>,
    pub(crate) rules: Vec<RequestRule>,
}

impl Network {
    /// What sessions reach, by the policy or once the user has allowed it.
    pub(crate) fn reachable(&self) -> impl Iterator<Item = &HostPattern> {
        self.allow.iter().chain(&self.ask)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.reachable().next().is_none()
    }
}

/// The server's variable `env`, which the proxy sends to `host` in place of a placeholder.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Credential {
    pub(crate) host: HostPattern,
    pub(crate) env: String,
    /// Without a value it is left out, and the server still starts.
    pub(crate) optional: bool,
    /// A variable with a base URL. If that is set, its host takes the place of `host`.
    pub(crate) url_env: Option<String>,
}

impl Credential {
    /// The server's variables that it reads.
    pub(crate) fn variables(&self) -> impl Iterator<Item = &String> {
        [&self.env].into_iter().chain(&self.url_env)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub(crate) memory: u64,
    pub(crate) processes: usize,
    pub(crate) cpus: Option<f64>,
    pub(crate) disk: Option<u64>,
    pub(crate) file_size: u64,
    pub(crate) sessions: usize,
    pub(crate) jobs: usize,
    pub(crate) job_output: u64,
    pub(crate) reply: u64,
    /// Whether a policy file gave `reply`. If none did, a client that shows less gets less.
    pub(crate) reply_is_set: bool,
    pub(crate) idle: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: 8 * GIB,
            processes: 4096,
            cpus: None,
            disk: None,
            file_size: 8 * GIB,
            sessions: 16,
            jobs: 64,
            job_output: 8 * MIB,
            reply: 256 * KIB,
            reply_is_set: false,
            idle: Duration::from_hours(1),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Checkpoints {
    pub(crate) exclude: Patterns,
    pub(crate) budget: u64,
    pub(crate) keep: usize,
    pub(crate) at_start: bool,
    pub(crate) before_exec: bool,
}

impl Default for Checkpoints {
    fn default() -> Self {
        Self {
            exclude: Patterns::default(),
            budget: 10 * GIB,
            keep: 100,
            at_start: false,
            before_exec: false,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Audit {
    pub(crate) enabled: bool,
}

impl Default for Audit {
    fn default() -> Self {
        Self { enabled: true }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tenant {
    pub(crate) pile_seed: Option<PathBuf>,
    pub(crate) shared_pile: bool,
    pub(crate) ports: bool,
    pub(crate) worker: Option<Worker>,
}

/// Another MCP server that a tenant's route leads to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Worker {
    /// A program and its arguments, run inside the tenant's sandbox. Never empty.
    Command(Vec<String>),
    /// A server on loopback, and the file that holds its bearer token.
    Url { url: String, token_file: Option<PathBuf> },
    /// A command that serves HTTP at `url`, on the loopback of the tenant's sandbox.
    Http { command: Vec<String>, url: String, token_file: Option<PathBuf> },
}
