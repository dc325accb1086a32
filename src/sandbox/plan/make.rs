//! Makes the plan, from the policy and what this host has.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::data::{Access, HostView, Plan};
use super::grants::GrantSet;
use super::layered::Layered;
use super::stores::{self, Stores};
use super::{devices, environment, packaged, preferences, programs, system, toolchains, user};
use crate::approval::Queue;
use crate::git::ambient::Confine;
use crate::git::{settings as git, worktree, wrapper};
use crate::policy::{Isolation, Policy};
use crate::root::RealPath;
use crate::root::{BypassPolicy, Folder, Root};
use crate::sandbox::{Drafted, Egress, Fix, SandboxError, Step, ambient};
use crate::state;

/// What the operator chose. Nothing in it comes from a request.
pub(crate) struct PlanInputs<'a> {
    pub(crate) policy: &'a Arc<Policy>,
    pub(crate) root: &'a Root,
    /// The sessions' HOME.
    pub(crate) home: &'a state::StateFolder,
    pub(crate) logins: Option<&'a state::StateFolder>,
    pub(crate) requests: &'a Queue,
    pub(crate) git_records: &'a crate::root::Folder,
    pub(crate) confine_git: Confine,
    pub(crate) scans: Option<Arc<state::StateFolder>>,
    /// The state directory's real path.
    pub(crate) state: &'a Path,
    pub(crate) is_tenant: bool,
    pub(crate) draft: Option<&'a Drafted>,
    pub(crate) layered: Option<&'a Layered>,
    /// What `playground run` runs.
    pub(crate) command: Vec<OsString>,
    pub(crate) egress: Option<Egress>,
    pub(crate) observer: Option<Arc<OwnedFd>>,
}

impl Plan {
    /// Runs in the launcher, before it does anything else. The view is still empty.
    pub(crate) fn new(inputs: PlanInputs) -> Result<Self, SandboxError> {
        let PlanInputs {
            policy,
            root,
            home,
            logins,
            requests,
            git_records,
            confine_git,
            scans,
            state,
            is_tenant,
            draft,
            layered,
            command,
            egress,
            observer,
        } = inputs;
        let real = |path: &PathBuf| RealPath::of(path).real;
        let own_files = policy.sources().iter().map(real).chain([state.to_owned()]);
        let own_files: Vec<_> = own_files.collect();
        let writable: Vec<_> = policy.shell.write.iter().map(real).collect();
        let mount_point = state.join("stage");
        ambient::make_folder(&mount_point).step("make the launcher's folder")?;
        let wider = worktree::with_its_repository(root, policy, &own_files, &writable);
        // The draft's `.git` file may name another repository than the real one does.
        let is_real = |it: &&Folder| draft.is_some_and(|draft| !draft.covers(it));
        if let Some(real) = wider.dirs().iter().find(is_real) {
            let step = format!("grant {} to the shell", real.path().display());
            return Err(SandboxError::new(step, "the draft doesn't cover it", Fix::Restart));
        }
        let (home, home_dir) = match draft {
            Some(draft) => (draft.home.path(), draft.home.dir()),
            None => (home.path.as_path(), &home.dir),
        };
        let is_sandboxes_home = |it: &&Folder| layered.is_some() && it.path() == Layered::HOME;
        let home_dir = root.dirs().iter().find(is_sandboxes_home).map_or(home_dir, Folder::dir);
        let user = match layered {
            Some(_) => Layered::USER,
            None => user::choose(root, policy.shell.isolation, home_dir)?,
        };
        let shell = layered.and_then(|it| it.shell.clone()).map_or_else(system::shell, Ok);
        let copy = |it: &state::StateFolder| {
            it.dir.try_clone().map(|dir| state::StateFolder { path: it.path.clone(), dir })
        };
        Ok(Self {
            policy: policy.clone(),
            root: wider,
            aliases: root.aliases().map(Path::to_owned).collect(),
            user,
            is_tenant,
            own_files,
            writable,
            home: home.to_owned(),
            home_dir: home_dir.try_clone().step("open the sessions' home")?,
            logins: logins.map(copy).transpose().step("open the shared login")?,
            state: state.to_owned(),
            mount_point,
            requests: requests.clone(),
            git_records: git_records.clone(),
            confine_git,
            scans,
            draft: draft.cloned(),
            layered: layered.cloned(),
            egress,
            observer,
            shell: shell.step("find a shell")?,
            command,
            packaged: Default::default(),
            view: Default::default(),
        })
    }

    /// A path of the policy's that can't be granted refuses the first session, and no later one.
    pub(in crate::sandbox) fn make_first_view(&self) -> Result<(), SandboxError> {
        self.renew_view(&BTreeSet::new())?;
        self.view().refused.first().cloned().map_or(Ok(()), Err)
    }

    /// Works the view out from the server's environment and the user's home, never from a root.
    pub(in crate::sandbox) fn renew_view(
        &self,
        without_layer: &BTreeSet<PathBuf>,
    ) -> Result<(), SandboxError> {
        let shell = &self.policy.shell;
        let mut grants = GrantSet::new(&self.root, self.own_files.clone())?;
        grants.keep_apart(shell.login_files.iter().map(|it| it.path.as_path()));
        let git = (!self.is_tenant).then(|| git::Query::start(&self.root, self.confine_git));

        // The policy first: once a path is known to be writable, nothing is granted through it.
        let mut refused = self.grant_the_policys_paths(&mut grants);
        self.aliases.iter().for_each(|alias| grants.add_alias(alias));
        let has_host_system = self.image().is_none();
        match has_host_system {
            true => system::offer(&mut grants, shell.isolation),
            false => drop(grants.offer(system::PROCESSORS.as_ref())),
        }
        refused.extend(devices::offer(self, &mut grants));

        let mut environment = environment::base(&mut grants);
        let (mut files, mut layers) = (Vec::new(), Vec::new());
        self.layered.iter().for_each(|it| it.add_variables(&mut environment));
        let mut search_path = self.image().map_or_else(ambient::search_path, Layered::search_path);
        if shell.toolchains && !self.is_tenant {
            let (grants, environment) = (&mut grants, &mut environment);
            Stores { plan: self, grants, environment, without_layer, layers: &mut layers }
                .offer_all();
            environment.extend(preferences::go(grants));
            files.extend(preferences::cargo(self, grants));
            // A desktop client starts its servers without the PATH of the user's shell.
            search_path.extend(stores::locate(".local/bin"));
        }
        // The image chooses its PATH, which must grant nothing of the host's.
        if shell.toolchains && has_host_system {
            environment.extend(toolchains::offer(&mut grants, &search_path));
        }
        let program_folders = programs::offer(self, &mut grants);

        let name = match self.layered {
            Some(_) => Layered::USER_NAME.to_owned(),
            None => user::name(self.user),
        };
        if shell.isolation == Isolation::Full && has_host_system {
            // A tenant's state is its own, and there may be 100,000 of them.
            let record = (!self.is_tenant).then(|| self.state.join("packaged-settings"));
            let read = || packaged::settings(record.as_deref(), |path| !grants.shows(path));
            files.extend(self.packaged.get_or_init(read).iter().cloned());
        }
        files.extend(shell.files.in_etc().map(|(path, text)| (path.into(), text.into())));
        if has_host_system {
            files.extend(system::files(self.user, &name, self.home_inside(), &self.shell));
        }
        let git = git.map(git::Query::answer).unwrap_or_default();
        // An image keeps its own /etc/gitconfig, unless git has to be told of the rules.
        if has_host_system || self.has_rules() {
            files.extend(preferences::git(self, &mut grants, &git));
        }
        if let Some(egress) = &self.egress {
            files.extend(egress.files.iter().map(|(path, text)| (path.into(), text.clone())));
            environment.extend(egress.variables.iter().map(|it| ((&it.0).into(), (&it.1).into())));
        }
        environment::complete(&mut environment, &grants, self, search_path, program_folders, &name);
        files.extend(wrapper::install(&self.root, &self.policy, &mut environment));

        let signs_commits = git.signs_commits();
        let granted = grants.finish(shell.isolation, layers)?;
        self.view.replace(Rc::new(HostView {
            files,
            environment,
            signs_commits,
            refused,
            ..granted
        }));
        Ok(())
    }

    /// Gives the reasons for those that can't be granted.
    fn grant_the_policys_paths(&self, grants: &mut GrantSet) -> Vec<SandboxError> {
        let (shell, mut refused) = (&self.policy.shell, Vec::new());
        for (path, real) in shell.write.iter().zip(&self.writable) {
            // Checked against every `write` path: one that is listed later may hold a symlink on
            // the way to this one.
            let granted = crate::root::refuse_links_in(&self.writable, path)
                .step_or("grant a path to the shell", Fix::ChangeGrant)
                .and_then(|now| match now.real == *real {
                    true if shell.grants_nothing(path) => Ok(()),
                    // No layer lies over it. Sessions outside the draft can still write there.
                    true if self.draft.is_some() => {
                        grants.grant(path, Access::Read).map(|()| grants.distrust(real))
                    }
                    true => grants.grant(path, Access::Write),
                    // The roots and the policy's files were checked against the earlier place.
                    false => Err("it leads elsewhere now").step_or(
                        format_args!("grant {} to the shell", path.display()),
                        Fix::Restart,
                    ),
                });
            if let Err(error) = granted {
                grants.distrust(real);
                refused.push(error);
            }
        }
        let read = shell.read.iter().filter(|path| !shell.grants_nothing(path));
        refused.extend(read.filter_map(|path| grants.grant(path, Access::Read).err()));
        refused
    }
}
