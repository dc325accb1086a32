//! Who a session runs as.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use rustix::fs::{Gid, Uid, fchown, fstat};

use crate::policy::Isolation;
use crate::root::BypassPolicy;
use crate::root::Root;
use crate::sandbox::{Fix, SandboxError, Step, User, user_for};

/// The server's own user or, under a root server, the first root's owner, who is also given `home`.
pub(crate) fn choose(root: &Root, isolation: Isolation, home: &Dir) -> Result<User, SandboxError> {
    let owners = root.dirs().iter().map(|dir| fstat(dir.dir()).map(|it| (it.st_uid, it.st_gid)));
    let owners = owners.collect::<Result<Vec<_>, _>>().step("examine the roots")?;
    let (owner, group) = owners.first().copied().unwrap_or_default();
    let user = user_for(owner, group);
    if !user.from_root {
        return Ok(user);
    }
    // Showing one user's files as another's takes an id-mapped mount, and so a mount namespace.
    if isolation == Isolation::Landlock && owners.iter().any(|it| it.0 != user.uid) {
        let cause = "without namespaces, the roots must all belong to one user other than root";
        return Err(SandboxError::new("choose the sessions' user", cause, Fix::ChangeOwner));
    }
    if fstat(home).is_ok_and(|home| home.st_uid == 0) {
        give_to(user, home.open(".").step("open the sessions' home")?)
            .step("give the sessions their home")?;
    }
    Ok(user)
}

/// Opens a folder in the sessions' HOME, making what is missing. It follows none of the agent's links.
pub(crate) fn make_folders(user: User, home: &Dir, path: &Path) -> io::Result<Dir> {
    path.iter().try_fold(home.try_clone()?, |parent, name| {
        let is_new = parent.create_dir(name).is_ok();
        let folder = parent.open_dir_nofollow(name)?;
        if is_new {
            give_to(user, folder.open(".")?)?;
        }
        Ok(folder)
    })
}

pub(super) fn give_to(user: User, file: impl AsFd) -> io::Result<()> {
    if user.from_root {
        fchown(file, Some(Uid::from_raw(user.uid)), Some(Gid::from_raw(user.gid)))?;
    }
    Ok(())
}

/// The user's own name, if it can stand in /etc/passwd as it is.
pub(super) fn name(user: User) -> String {
    let is_plain = |name: &String| {
        !["", "root", "nobody"].contains(&name.as_str())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
    };
    let own = std::env::var("USER").ok().filter(|name| !user.from_root && is_plain(name));
    own.unwrap_or_else(|| "agent".into())
}
