//! What stands in for namespaces under `isolation = "landlock"`.
//!
//! For the PID namespace there is a reaper: it stays outside the session's Landlock domain, adopts
//! every orphan, and ends them all when init has gone. For the view there is a temporary folder.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, getpid};

use super::identity;
use crate::sandbox::posix::{self, processes, terminals};
use crate::sandbox::{HOME, Plan};

/// The session's own folder, in the host's /tmp.
pub(super) struct SessionFolder {
    path: PathBuf,
    pub(super) tmp: PathBuf,
    pub(super) control: PathBuf,
    pub(super) home: PathBuf,
    /// Holds [`Plan::files`], as nothing can be put in /etc.
    pub(super) files: PathBuf,
}

/// Forks the reaper, which forks `init` with the descriptors in `keep`.
pub(super) fn start(
    plan: &Plan,
    folder: &SessionFolder,
    to_init: &OwnedFd,
    keep: &[BorrowedFd],
    init: impl FnOnce() -> u8,
) -> io::Result<Pid> {
    posix::fork(&[keep, &[to_init.as_fd()]].concat(), || {
        // The kernel then reaps orphans by itself.
        posix::ignore_signals(&[Signal::CHILD]);
        if processes::adopt_orphans().is_ok()
            && posix::fork(keep, init).is_ok()
            && posix::close_inherited(&[to_init.as_fd()]).is_ok()
        {
            terminals::supply(to_init);
            processes::kill(|| processes::children(getpid()));
        }
        remove(plan, &folder.path)
    })
}

impl SessionFolder {
    #[expect(clippy::disallowed_methods, reason = "it works in the session's temporary folder")]
    pub(super) fn make(plan: &Plan) -> io::Result<Self> {
        let name = format!("playground-{:016x}", getrandom::u64().map_err(io::Error::other)?);
        let path = std::env::temp_dir().canonicalize()?.join(name);
        fs::DirBuilder::new().mode(0o700).create(&path)?;
        let parts = ["tmp", "shell", "home", "files"].map(|part| path.join(part));
        let mut made = parts.to_vec();
        made.iter().try_for_each(fs::create_dir)?;
        let [tmp, control, short_lived_home, files] = parts;
        // Another user can't get through root's state directory to the lasting one.
        let home = if plan.user.from_root { short_lived_home } else { plan.home.clone() };
        let folder = Self { path, tmp, control, home, files };
        for (path, contents) in &plan.view().files {
            made.push(folder.stand_in(path));
            fs::write(folder.stand_in(path), contents)?;
        }
        if plan.user.from_root {
            let (uid, gid) = (Some(plan.user.uid), Some(plan.user.gid));
            made.iter().chain([&folder.path]).try_for_each(|path| chown(path, uid, gid))?;
        }
        Ok(folder)
    }

    /// The plan's variables, with each path of the view changed to its stand-in here.
    pub(super) fn environment(&self, plan: &Plan) -> BTreeMap<OsString, OsString> {
        let host = plan.view();
        let mut environment = host.environment.clone();
        for value in environment.values_mut() {
            if let Some((path, _)) = host.files.iter().find(|(path, _)| path == value) {
                *value = self.stand_in(path).into();
            }
        }
        if let Some(path) = environment.get_mut(OsStr::new("PATH")) {
            let moved =
                |it: PathBuf| it.strip_prefix(HOME).map_or(it.clone(), |it| self.home.join(it));
            *path = std::env::join_paths(std::env::split_paths(path).map(moved))
                .unwrap_or(path.clone());
        }
        let own = [("HOME", &self.home), ("TMPDIR", &self.tmp)];
        environment.extend(own.map(|(name, path)| (name.into(), path.into())));
        environment
    }

    fn stand_in(&self, path: &Path) -> PathBuf {
        self.files.join(path.file_name().unwrap_or_default())
    }
}

/// As the session's user, so that nothing the session left can lead to another's files.
#[expect(clippy::disallowed_methods, reason = "it works in the session's temporary folder")]
fn remove(plan: &Plan, folder: &Path) -> u8 {
    fn open_up(folder: &Path) {
        let _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries
            .filter(|it| it.file_type().is_ok_and(|it| it.is_dir()))
            .for_each(|it| open_up(&it.path()));
    }
    if plan.user.from_root && identity::become_user(plan.user, None).is_err() {
        return 1;
    }
    // Go's module cache, for one, leaves folders without write permission.
    open_up(folder);
    u8::from(fs::remove_dir_all(folder).is_err())
}
