//! A provider's set-up. [`Setup::open`] opens all that it will work with, by name and once.
//! [`Provider::start`] then forks its helpers and gives up the right to open anything else.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::api::Api;
use super::asking;
use super::checkpoint_tools::{self, CheckpointTools};
use super::file_tools;
use super::notices::Notices;
use super::path_locks::PathLocks;
use super::running::Provider;
use super::server::Server;
use super::shell_tools::{self, ShellTools};
use super::watch::Watch;
use crate::approval::{AnswerFile, Asker, AskerInputs, Queue, QueueError};
use crate::audit::{Event, Log};
use crate::draft::{self, DraftError, DraftName, OpenDraft};
use crate::files::{Files, Journal, Quota};
use crate::git::notes::GitNotes;
use crate::policy::ambient::PolicyFile;
use crate::policy::{DeviceGrant, Policy, PolicyError};
use crate::root::BypassPolicy;
use crate::root::Root;
use crate::root::RootError;
use crate::sandbox;
use crate::sandbox::{Drafted, Egress, Fix, HAS_SANDBOX, Launcher, Role, SandboxError, Step};
use crate::sandbox::{Layered, Plan, PlanInputs, ProxyControl, proxy};
use crate::shell::{SessionReader, Sessions, ShellContext};
use crate::state::homes;
use crate::state::homes::HomeError;
use crate::state::{State, StateError, StateFolder};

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
    Queue(#[from] QueueError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error(transparent)]
    Draft(#[from] DraftError),
}

/// Holds no handle on the state as a whole, which has the tenant database in it.
pub(crate) struct Setup {
    pub(crate) policy: Arc<Policy>,
    pub(crate) root: Arc<Root>,
    /// The provider's own state.
    pub(crate) folder: StateFolder,
    /// The sessions' HOME. In a draft, only the changes to it.
    pub(crate) home: StateFolder,
    /// What every HOME of the policy shares, if it has `shell.login_files`.
    logins: Option<StateFolder>,
    /// Only for the launcher. Without it, each start scans afresh.
    scans: Option<Arc<StateFolder>>,
    requests: Queue,
    /// `None` under a policy that asks for nothing, unless in a draft.
    answers: Option<AnswerFile>,
    pub(crate) audit: Log,
    pub(crate) state_path: PathBuf,
    pub(crate) audit_folder: StateFolder,
    pub(crate) is_tenant: bool,
    pub(crate) draft: Option<OpenDraft>,
    /// Present in a sandbox of the API.
    pub(crate) layered: Option<LayeredFiles>,
    /// For `policy suggest`: where the proxy and the session tell of what was tried.
    pub(crate) observer: Option<Arc<OwnedFd>>,
}

/// A sandbox's files. Its roots are only the folders that it works in, since rules and checkpoints
/// cost by a root's size.
pub(crate) struct LayeredFiles {
    pub(crate) plan: Layered,
    /// The roots and the sandbox's `/`, for the file tools.
    pub(crate) whole: Arc<Root>,
    /// Its layer alone, which is what `limits.disk` counts.
    pub(crate) changes: Arc<Root>,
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
    crate::git::named::protect_named(&mut root);
    Ok(root)
}

/// What a provider is started for.
pub(crate) enum Mode {
    /// `playground mcp`.
    Stdio,
    /// A tenant's, behind a gateway.
    Hosted,
    /// `playground run`, with this command. It has no tools.
    Run(Vec<OsString>),
    /// Only to see whether a session can be built. It has no tools, and logs no start.
    Check,
}

impl Provider {
    /// Call it before the first thread, and so before the runtime: the child of a `fork` has only
    /// the calling thread, so a lock that another one held would never be released there.
    pub(crate) fn start(setup: Setup, mode: Mode) -> Result<Self, SetupError> {
        let (logged_as, has_tools, command) = match mode {
            Mode::Stdio => (Some("mcp"), true, Vec::new()),
            Mode::Hosted => (Some("hosted"), true, Vec::new()),
            Mode::Run(command) => (Some("run"), false, command),
            Mode::Check => (None, false, Vec::new()),
        };
        let has_shell = setup.policy.shell.enabled;

        // 1. Fork the proxy. Its copy of our environment is to be the only one with the credentials.
        let asks_for_hosts = has_shell && !setup.policy.network.ask.is_empty();
        let pair =
            asks_for_hosts.then(UnixStream::pair).transpose().step("make the proxy's channel")?;
        let (to_proxy, to_provider) = pair.map(|(ours, theirs)| (ours, theirs.into())).unzip();
        let egress = if has_shell {
            proxy::start(
                &setup.policy,
                &setup.state_path,
                &setup.audit,
                to_provider,
                setup.observer.clone(),
            )
        } else {
            Ok(None)
        };
        let taken_ports = match &egress {
            // `policy check` has them among its warnings.
            Ok(Some(egress)) if logged_as.is_some() => egress.taken_ports.clone(),
            _ => Vec::new(),
        };
        let link = egress.iter().flatten().next().filter(|_| setup.is_tenant);
        let proxy_control = ProxyControl::new(link.map(|egress| egress.link.clone()));
        let only_command =
            (!has_tools).then(|| command.join(" ".as_ref()).to_string_lossy().into_owned());

        // 2. Overwrite them here. Every session descends from a fork of this process, and
        //    /proc/PID/environ shows the memory that `execve` filled, even after `unsetenv`.
        setup.erase_credentials()?;

        // 3. Fork the launcher. It has to mount, which the kernel refuses to a process under
        //    Landlock and to all its descendants, so this can't wait until after step 4.
        let launcher = match egress {
            _ if !has_shell => None,
            // Only the shell needs the proxy: the file tools serve, and each command gets the error.
            Err(error) if error.fix == Fix::UseAnotherSystem => {
                Some(Launcher::start(&[], || Err(error))?)
            }
            egress => {
                let egress = egress?;
                let link = egress.as_ref().map(|egress| egress.link.clone());
                let proxy = egress.as_ref().map(|egress| egress.proxy);
                let StateFolder { dir, path } = setup.folder.child("git")?;
                let git_records = &crate::root::Folder::new(dir, path);
                // It closes every other descriptor, so that no session inherits the state's.
                let mut keep: Vec<_> = setup.root_descriptors().collect();
                keep.extend([setup.home.dir.as_fd(), git_records.dir().as_fd()]);
                keep.extend(setup.requests.descriptors());
                keep.extend(setup.scans.as_ref().map(|it| it.dir.as_fd()));
                keep.extend(link.iter().chain(&setup.observer).map(AsFd::as_fd));
                keep.extend(setup.logins.as_ref().map(|it| it.dir.as_fd()));
                let draft = setup.draft.as_ref().map(|it| &it.mounted);
                keep.extend(draft.into_iter().flat_map(Drafted::descriptors));
                let Setup { policy, root, home, requests, state_path: state, .. } = &setup;
                let is_tenant = setup.is_tenant;
                let inputs = PlanInputs {
                    policy,
                    root,
                    home,
                    requests,
                    logins: setup.logins.as_ref(),
                    git_records,
                    confine_git: sandbox::CONFINE_GIT,
                    scans: setup.scans.clone(),
                    state,
                    is_tenant,
                    draft,
                    layered: setup.layered.as_ref().map(|it| &it.plan),
                    command,
                    egress,
                    observer: setup.observer.clone(),
                };
                let (launcher, process) = Launcher::start(&keep, || Plan::new(inputs))?;
                Some((launcher, process.with(proxy)))
            }
        };

        // 4. Confine this process, which is about to open paths that an agent names. Before ABI 8,
        //    Landlock binds only the calling thread and those that it starts later. With no tools,
        //    no request of an agent's ever arrives here.
        if setup.draft.is_some() {
            sandbox::overlay::finish(launcher.as_ref().map_or(&[], |(_, it)| it.pids()))?;
        }
        let git = GitNotes::new(&setup.root);
        let asker = logged_as.and_then(|_| setup.asker(to_proxy, only_command)).transpose()?;
        let policy_files = if has_tools { PolicyFile::open_all(&setup.policy) } else { Vec::new() };
        let notices = Notices::new(policy_files, &taken_ports);
        if has_tools {
            setup.restrict_to_roots()?;
        }

        // 5. From here on, everything goes through the descriptors that are already open.
        asker.iter().try_for_each(Asker::start).step("start the thread that waits for answers")?;
        let is_tenant = setup.is_tenant;
        let Setup { policy, root, folder, home, audit, draft, layered, .. } = setup;
        let (whole, measured) =
            layered.map_or((root.clone(), root.clone()), |it| (it.whole, it.changes));
        if let Some(mode) = logged_as {
            let roots: Vec<PathBuf> = root.paths().map(Path::to_owned).collect();
            let draft = draft.as_ref().map(|it| it.stored.name().as_str());
            audit.record(Event::Start { mode, policy: policy.name(), roots: &roots, draft });
        }
        let home = crate::root::Folder::new(home.dir, home.path);
        let journal = Arc::new(Journal::default());
        let quota =
            Arc::new(Quota::new(measured, Some(home), policy.limits.disk).following(&journal));
        let shell = launcher.map(|(launcher, process)| {
            let context =
                ShellContext::new(launcher, policy.clone(), root.clone(), audit.clone(), git);
            (Sessions::new(context), process)
        });
        let mut watch = None;
        if logged_as.is_some() && !root.is_read_only() {
            // A draft leaves the roots as they are, and has its own review.
            let at_start = policy.checkpoints.at_start && draft.is_none();
            let store = folder.child("checkpoints")?.dir;
            let recording = draft.as_ref().map(|it| it.recording.clone());
            watch = Some(Watch::begin(
                root.clone(),
                store,
                &policy,
                at_start,
                recording,
                audit.clone(),
            ));
        }
        let mut tools = Vec::new();
        if has_tools {
            let (locks, store) = (Arc::new(PathLocks::new()), folder.child("checkpoints")?.dir);
            let reader = shell.as_ref().filter(|_| HAS_SANDBOX);
            let reader = reader.map(|(sessions, _)| Arc::new(SessionReader(sessions.clone())) as _);
            let files = Files::new(whole, quota.clone(), &policy).with_sessions(reader);
            tools = file_tools::tools(files, locks.clone(), audit.clone());
            let checkpoints = Arc::new(CheckpointTools::new(
                root,
                store,
                &policy,
                &journal,
                locks,
                audit.clone(),
            ));
            tools.extend(checkpoint_tools::tools(&checkpoints));
            if let Some((sessions, _)) = shell.as_ref().filter(|_| HAS_SANDBOX) {
                let (sessions, quota) = (sessions.clone(), quota.clone());
                tools.extend(shell_tools::tools(&Arc::new(ShellTools {
                    sessions,
                    quota,
                    checkpoints,
                })));
                tools.extend(asker.as_ref().and_then(asking::tool));
            }
        }
        let sessions = shell.as_ref().map(|(sessions, _)| sessions.clone());
        Ok(Self {
            api: Arc::new(Api::new(sessions, quota.clone(), proxy_control)),
            server: Server::new(tools, policy.limits.clone(), audit, watch.clone(), notices)
                .asking(asker, is_tenant),
            watch,
            quota,
            shell,
            _draft: draft,
        })
    }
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
        let paths: Vec<PathBuf> = root.granted().map(Path::to_owned).collect();
        let home = homes::choose(&state, &paths, &policy)?;
        let logins = homes::choose_for_logins(&state, &policy)?;
        for notice in home.notice.iter().chain(logins.iter().flat_map(|it| &it.notice)) {
            tracing::warn!("{notice}");
        }
        let logins = logins.map(|it| it.folder);
        Ok(Self { logins, ..Self::with_home(policy, root, &state, home.folder)? })
    }

    /// Moves this process into a draft of its roots, which were opened as `dirs`. From then on it
    /// has the draft's roots, HOME, checkpoints and requests. Call it before the first thread.
    pub(crate) fn in_draft(
        self,
        name: &DraftName,
        dirs: &[PathBuf],
        state_as_named: Option<&Path>,
    ) -> Result<Self, SetupError> {
        let state = State::open(Some(&self.state_path))?;
        let draft = draft::enter(&state, name, &self.policy, &self.root, self.home)?;
        let mut root = open_root(dirs, &self.policy, &State::locate(state_as_named)?)?;
        root.is_draft = true;
        draft.require_covered(&self.root, &root)?;
        let folder = draft.stored.provider_folder()?;
        let roots: Vec<PathBuf> = root.granted().map(Path::to_owned).collect();
        Ok(Self {
            // Under any policy, since only this process can write what the user allows in the draft.
            answers: Some(AnswerFile::open(&state, &roots)?),
            requests: Queue::open_in(&folder, &state, roots)?,
            root: Arc::new(root),
            folder,
            home: draft.changes_to_home()?,
            draft: Some(draft),
            ..self
        })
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
        home: StateFolder,
    ) -> Result<Self, SetupError> {
        let policy = policy.with_variables(Egress::has_credential)?;
        let paths: Vec<PathBuf> = root.granted().map(Path::to_owned).collect();
        policy.shell.ungranted().for_each(|path| tracing::warn!("{}", DeviceGrant(path)));
        let asks = Asker::is_needed_for(&policy);
        Ok(Self {
            folder: state.for_roots(&paths)?,
            home,
            audit: state.audit_log(&policy)?.for_root(root.playground_root()),
            requests: Queue::open(state, root.granted().map(Path::to_owned).collect())?,
            answers: asks.then(|| AnswerFile::open(state, &paths)).transpose()?,
            audit_folder: state.audit()?,
            state_path: state.path().to_owned(),
            logins: None,
            scans: state.folder("scans").ok().map(Arc::new),
            is_tenant: false,
            draft: None,
            layered: None,
            observer: None,
            policy: Arc::new(policy),
            root: Arc::new(root),
        })
    }

    /// Its client isn't the operator, and so answers no request.
    #[cfg_attr(not(feature = "hosting"), expect(dead_code))]
    pub(crate) fn mark_as_tenant(&mut self, name: &str) {
        self.is_tenant = true;
        self.requests.name_tenant(name);
    }

    fn asker(
        &self,
        proxy: Option<UnixStream>,
        only_command: Option<String>,
    ) -> Option<Result<Arc<Asker>, QueueError>> {
        Some(Asker::new(AskerInputs {
            answers: self.answers.clone()?,
            queue: self.requests.clone(),
            policy: self.policy.clone(),
            root: self.root.clone(),
            audit: self.audit.clone(),
            proxy,
            only_command,
        }))
    }

    /// For a command that works on the roots with no sessions. Call it before the second thread.
    pub(crate) fn confine_provider(&self) -> Result<(), SandboxError> {
        self.erase_credentials()?;
        self.restrict_to_roots()
    }

    /// Leaves this process its roots and its own state.
    fn restrict_to_roots(&self) -> Result<(), SandboxError> {
        let read_only = self.policy.files.read_only;
        let mut role = Role {
            acts_for_owners: true,
            sets_metadata: !read_only,
            follows_changes: true,
            ..Role::default()
        };
        let for_roots = if read_only { &mut role.read } else { &mut role.write };
        for_roots.extend(self.root_descriptors());
        if let Some(LayeredFiles { whole, changes, .. }) = &self.layered {
            for_roots.extend(whole.dirs().iter().map(|dir| dir.dir().as_fd()));
            role.read.extend(changes.dirs().iter().map(|dir| dir.dir().as_fd()));
        }
        role.write.extend([self.folder.dir.as_fd(), self.audit_folder.dir.as_fd()]);
        role.read.extend(self.draft.iter().flat_map(|it| &it.recording.reads).map(AsFd::as_fd));
        role.read.extend(self.policy.limits.disk.map(|_| self.home.dir.as_fd()));
        if let Some(answers) = &self.answers {
            // Only to read: what this process is made to do must open no host for a later run.
            role.read.push(answers.as_fd());
            role.write.extend(self.requests.descriptors());
        }
        match sandbox::confine_self(&role) {
            // The launcher refuses shells for the same reason, and `Root` holds by itself.
            Err(error) if matches!(error.fix, Fix::EnableLandlock | Fix::UseAnotherSystem) => {
                tracing::warn!("serving files only, with no kernel policy around them: {error}");
                Ok(())
            }
            confined => confined,
        }
    }

    fn erase_credentials(&self) -> Result<(), SandboxError> {
        let mut credentials = self.policy.network.credentials.iter();
        credentials.try_for_each(|it| Egress::erase_credential(&it.env)).step("erase a credential")
    }

    fn root_descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.root.dirs().iter().map(|dir| dir.dir().as_fd())
    }
}
