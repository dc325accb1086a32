//! Opens, once, all that a provider works with.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::audit::{Event, Log};
use crate::policy::{Policy, PolicyError};
use crate::root::BypassPolicy;
use crate::root::Root;
use crate::root::RootError;
use crate::sandbox;
use crate::sandbox::{Egress, Fix, Launcher, LauncherProcess, Role, SandboxError, Step};
use crate::sandbox::{Plan, PlanInputs, proxy};
use crate::state::homes;
use crate::state::homes::HomeError;
use crate::state::{Folder, State, StateError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum SetupError {
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Root(#[from] RootError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Home(#[from] HomeError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
}

/// Holds no handle on the state as a whole, which has the tenant database in it.
pub(crate) struct Setup {
    pub(crate) policy: Arc<Policy>,
    pub(crate) root: Arc<Root>,
    /// The provider's own state.
    pub(crate) folder: Folder,
    /// The sessions' HOME.
    pub(crate) home: Folder,
    pub(crate) audit: Log,
    pub(crate) state_path: PathBuf,
    pub(crate) audit_folder: Folder,
}

/// Opens the roots, with the policy's files and the state out of reach.
pub(crate) fn open_root(
    dirs: &[PathBuf],
    policy: &Policy,
    state: &Path,
) -> Result<Root, RootError> {
    let mut root = crate::root::open(dirs, policy)?;
    let writable = crate::root::writable_grants(policy);
    for source in policy.sources() {
        crate::root::conceal(&mut root, &writable, source, "(the policy)")?;
    }
    crate::root::conceal(&mut root, &writable, state, "(the state directory)")?;
    Ok(root)
}

impl Setup {
    pub(crate) fn open(
        dirs: &[PathBuf],
        policy: Option<&Path>,
        state: Option<&Path>,
    ) -> Result<Self, SetupError> {
        let policy = crate::policy::ambient::load(policy.map(Path::as_os_str))?;
        let root = open_root(dirs, &policy, &State::locate(state)?)?;
        let state = State::open(state)?;
        let paths: Vec<PathBuf> = root.paths().map(Path::to_owned).collect();
        let home = homes::choose(&state, &paths, &policy)?;
        if let Some(notice) = home.notice {
            tracing::warn!("{notice}");
        }
        Self::with_home(policy, root, &state, home.folder)
    }

    /// With the state's one HOME for any policy: a tenant's, whose policy only the operator
    /// changes, or a spare for a session that runs nothing of an agent's.
    pub(crate) fn from_parts(
        policy: Policy,
        root: Root,
        state: &State,
    ) -> Result<Self, SetupError> {
        Self::with_home(policy, root, state, state.folder("home")?)
    }

    fn with_home(
        policy: Policy,
        root: Root,
        state: &State,
        home: Folder,
    ) -> Result<Self, SetupError> {
        let paths: Vec<PathBuf> = root.paths().map(Path::to_owned).collect();
        Ok(Self {
            folder: state.for_roots(&paths)?,
            home,
            audit: crate::audit::storage::open(state, &policy)?,
            audit_folder: state.audit()?,
            state_path: state.path().to_owned(),
            policy: Arc::new(policy),
            root: Arc::new(root),
        })
    }

    /// Call it before the first thread. `command` is what `playground run` runs.
    pub(crate) fn start_launcher(
        &self,
        command: Vec<OsString>,
    ) -> Result<(Launcher, LauncherProcess), SandboxError> {
        let egress = proxy::start(&self.policy, &self.state_path);
        self.erase_credentials()?;
        let egress = match egress {
            // Only the shell needs the proxy, so the file tools serve.
            Err(error) if error.fix == Fix::UseAnotherSystem => {
                return Launcher::start(&[], || Err(error));
            }
            started => started?,
        };
        let link = egress.as_ref().map(|egress| egress.link.clone());
        let proxy = egress.as_ref().map(|egress| egress.proxy);
        let others = [self.home.dir.as_fd()].into_iter().chain(link.as_ref().map(AsFd::as_fd));
        let keep: Vec<_> = self.root_descriptors().chain(others).collect();
        let Self { policy, root, home, state_path: state, .. } = self;
        let inputs = PlanInputs { policy, root, home, state, command, egress };
        let (launcher, process) = Launcher::start(&keep, || Plan::new(inputs))?;
        Ok((launcher, process.with(proxy)))
    }

    /// Leaves this process its roots and its own state. Call it before the second thread.
    pub(crate) fn confine_provider(&self) -> Result<(), SandboxError> {
        self.erase_credentials()?;
        let read_only = self.policy.files.read_only;
        let mut role = Role { acts_for_owners: true, sets_metadata: !read_only, ..Role::default() };
        let for_roots = if read_only { &mut role.read } else { &mut role.write };
        for_roots.extend(self.root_descriptors());
        role.write.extend([self.folder.dir.as_fd(), self.audit_folder.dir.as_fd()]);
        role.read.extend(self.policy.limits.disk.map(|_| self.home.dir.as_fd()));
        match sandbox::confine_self(&role) {
            // The launcher refuses shells for the same reason, and `Root` holds by itself.
            Err(error) if matches!(error.fix, Fix::EnableLandlock | Fix::UseAnotherSystem) => {
                tracing::warn!("serving files only, with no kernel policy around them: {error}");
                Ok(())
            }
            confined => confined,
        }
    }

    pub(crate) fn record_start(&self, mode: &str) {
        let roots: Vec<PathBuf> = self.root.paths().map(Path::to_owned).collect();
        self.audit.record(Event::Start { mode, policy: self.policy.name(), roots: &roots });
    }

    /// The sessions' HOME, for measuring.
    pub(crate) fn home_folder(&self) -> Result<crate::root::Folder, SandboxError> {
        let dir = self.home.dir.try_clone().step("open the sessions' home")?;
        Ok(crate::root::Folder::new(dir, self.home.path.clone()))
    }

    /// Only the proxy may hold them, and it has been forked by now if there is to be one.
    fn erase_credentials(&self) -> Result<(), SandboxError> {
        let mut credentials = self.policy.network.credentials.iter();
        credentials.try_for_each(|it| Egress::erase_credential(&it.env)).step("erase a credential")
    }

    fn root_descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.root.dirs().iter().map(|dir| dir.dir().as_fd())
    }
}
