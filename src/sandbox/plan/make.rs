//! Makes the plan, from the policy and what this host has.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::data::{Access, Plan};
use super::grants::GrantSet;
use super::{environment, system, toolchains, user};
use crate::approval::Queue;
use crate::git::{settings as git, worktree};
use crate::policy::Policy;
use crate::root::RealPath;
use crate::root::Root;
use crate::sandbox::{CONFINE_GIT, Egress, Fix, SandboxError, Step, ambient};
use crate::state;

/// What the operator chose. Nothing in it comes from a request.
pub(crate) struct PlanInputs<'a> {
    pub(crate) policy: &'a Arc<Policy>,
    pub(crate) root: &'a Root,
    /// The sessions' HOME.
    pub(crate) home: &'a state::StateFolder,
    pub(crate) requests: &'a Queue,
    /// The state directory's real path.
    pub(crate) state: &'a Path,
    /// What `playground run` runs.
    pub(crate) command: Vec<OsString>,
    pub(crate) egress: Option<Egress>,
}

impl Plan {
    /// Runs in the launcher, before it does anything else.
    pub(crate) fn new(inputs: PlanInputs) -> Result<Self, SandboxError> {
        let PlanInputs { policy, root: opened, home, requests, state, command, egress } = inputs;
        let identity = git::Identity::ask(opened, CONFINE_GIT);
        let user = user::choose(opened, policy.shell.isolation, &home.dir)?;

        let own_files = policy.sources().iter().map(|source| RealPath::of(source).real);
        let own_files: Vec<PathBuf> = own_files.chain([state.to_owned()]).collect();
        let writable = crate::root::writable_grants(policy);
        let root = worktree::with_its_repository(opened, policy, &own_files, &writable);
        let mut grants = GrantSet::new(&root, own_files)?;
        for path in &policy.shell.write {
            // Checked against every `write` path: one that is listed later may hold a symlink on the
            // way to this one.
            crate::root::refuse_links_in(&writable, path)
                .step_or("grant a path to the shell", Fix::ChangeGrant)?;
            grants.grant(path, Access::Write)?;
        }
        policy.shell.read.iter().try_for_each(|path| grants.grant(path, Access::Read))?;
        opened.aliases().for_each(|alias| grants.add_alias(alias));
        system::offer(&mut grants, policy.shell.isolation);

        let mut environment = environment::base();
        let for_proxy = egress.iter().flat_map(|egress| &egress.variables);
        environment.extend(for_proxy.map(|(name, value)| (name.into(), value.into())));
        if policy.shell.toolchains {
            environment.extend(toolchains::offer(&mut grants));
            if policy.network.allow.is_empty() {
                environment.extend(toolchains::offer_cargo_cache(&mut grants, &home.dir, user));
            }
        }
        let shell = system::shell().step("find a shell")?;
        let name = user::name(user);
        environment::complete(&mut environment, &grants, policy, &shell, &name);

        let mut files = system::files(user, &name, &shell);
        files.extend(git::files(&identity.answer(), &root, policy));
        let for_proxy = egress.iter().flat_map(|egress| &egress.files);
        files.extend(for_proxy.map(|(path, contents)| (path.into(), contents.clone())));
        let mount_point = state.join("stage");
        ambient::make_folder(&mount_point).step("make the launcher's folder")?;
        let (grants, links, covered) = grants.finish(policy.shell.isolation)?;
        let (policy, home) = (policy.clone(), home.path.clone());
        Ok(Self {
            policy,
            root,
            user,
            grants,
            links,
            covered,
            files,
            home,
            mount_point,
            requests: requests.clone(),
            environment,
            egress,
            shell,
            command,
        })
    }
}
