//! Works out, from this host and the policy, the world that a session gets.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod environment;
mod exposure;
mod system;
mod toolchains;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cap_fs_ext::DirExt;
use rustix::fs::{Gid, Uid, fchown, fstat};

use self::exposure::Exposure;
use crate::git::{settings as git, worktree};
use crate::policy::Isolation;
use crate::provider::setup::Setup;
use crate::sandbox::user_for;
use crate::sandbox::{Access, CONFINE_GIT, Egress, Fix, Plan, SandboxError, Step, User};

/// Runs in the launcher, before it does anything else.
pub(crate) fn plan(
    setup: &Setup,
    command: Vec<OsString>,
    egress: Option<Egress>,
) -> Result<Plan, SandboxError> {
    let policy = &setup.policy;
    let identity = git::Identity::ask(&setup.root, CONFINE_GIT);
    let user = choose_user(setup)?;

    let own_files = policy.sources().iter().filter_map(|source| source.canonicalize().ok());
    let own_files: Vec<PathBuf> = own_files.chain([setup.state_path.clone()]).collect();
    let writable = crate::root::ambient::writable_grants(policy);
    let root = worktree::with_its_repository(&setup.root, policy, &own_files, &writable);
    let mut exposure = Exposure::new(&root, own_files)?;
    for path in &policy.shell.write {
        // Against all of them, since a later one may hold a link on the way to an earlier.
        crate::root::ambient::refuse_links_in(&writable, path)
            .step_or("grant a path to the shell", Fix::ChangeGrant)?;
        exposure.grant(path, Access::Write)?;
    }
    policy.shell.read.iter().try_for_each(|path| exposure.grant(path, Access::Read))?;
    setup.root.aliases().for_each(|alias| exposure.spell(alias));
    system::offer(&mut exposure, policy.shell.isolation);

    let mut environment = environment::base();
    let for_proxy = egress.iter().flat_map(|egress| &egress.variables);
    environment.extend(for_proxy.map(|(name, value)| (name.into(), value.into())));
    if policy.shell.toolchains {
        environment.extend(toolchains::offer(&mut exposure));
        if policy.network.allow.is_empty() {
            environment.extend(toolchains::lend_cargo_cache(&mut exposure, &setup.home.dir, user));
        }
    }
    let shell = system::shell().step("find a shell")?;
    let name = environment::user_name(user);
    environment::complete(&mut environment, &exposure, policy, &shell, &name);

    let mut files = system::files(user, &name, &shell);
    files.extend(git::files(&identity.answer(), &root, policy));
    let for_proxy = egress.iter().flat_map(|egress| &egress.files);
    files.extend(for_proxy.map(|(path, contents)| (path.into(), contents.clone())));
    let stage = setup.state_path.join("stage");
    std::fs::create_dir_all(&stage).step("make the launcher's folder")?;
    let (grants, links, covered) = exposure.finish(policy.shell.isolation)?;
    let (policy, home) = (policy.clone(), setup.home.path.clone());
    Ok(Plan {
        policy,
        root,
        user,
        grants,
        links,
        covered,
        files,
        home,
        mount_point: stage,
        environment,
        egress,
        shell,
        command,
    })
}

fn choose_user(setup: &Setup) -> Result<User, SandboxError> {
    let owners =
        setup.root.dirs().iter().map(|dir| fstat(dir.dir()).map(|it| (it.st_uid, it.st_gid)));
    let owners = owners.collect::<Result<Vec<_>, _>>().step("examine the roots")?;
    let (owner, group) = owners.first().copied().unwrap_or_default();
    let user = user_for(owner, group);
    if !user.from_root {
        return Ok(user);
    }
    // Only a mount can show one user's files as another's.
    if setup.policy.shell.isolation == Isolation::Landlock
        && owners.iter().any(|it| it.0 != user.uid)
    {
        let cause = "without namespaces, the roots must all belong to one user other than root";
        return Err(SandboxError::new("choose the sessions' user", cause, Fix::ChangeOwner));
    }
    if fstat(&setup.home.dir).is_ok_and(|home| home.st_uid == 0) {
        give_to(user, &setup.home.dir).step("give the sessions their home")?;
    }
    Ok(user)
}

fn give_to(user: User, folder: &cap_std::fs::Dir) -> std::io::Result<()> {
    if user.from_root {
        fchown(folder.open(".")?, Some(Uid::from_raw(user.uid)), Some(Gid::from_raw(user.gid)))?;
    }
    Ok(())
}

/// Makes `folder/name` in the sessions' HOME a link to `target`, unless something is there.
fn link_in_home(
    home: &cap_std::fs::Dir,
    user: User,
    link: (&str, &str),
    target: &Path,
) -> std::io::Result<()> {
    let (folder, name) = link;
    if home.create_dir(folder).is_ok() {
        give_to(user, &home.open_dir_nofollow(folder)?)?;
    }
    match home.open_dir_nofollow(folder)?.symlink_contents(target, name) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(()),
        made => made,
    }
}

fn search_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).filter(|dir| dir.is_absolute()).collect()
}
