//! A session under Landlock and seccomp alone, for `isolation = "landlock"`.
//!
//! A reaper stands in for the PID namespace: it stays outside the session's Landlock domain,
//! adopts every orphan, and ends them all when init has gone.

use std::fs;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use rustix::process::{Pid, WaitOptions, getpid, wait};

use super::super::landlock::Allow;
use super::super::limits::Limits;
use super::super::{identity, processes, sys};
use super::{World, lock_down, ruleset, serve_or_explain, view};
use crate::confine::{ConfineError, Plan, Step};

/// In the session's own folder, which lies in the host's /tmp.
const PARTS: [&str; 4] = ["tmp", "shell", "home", "files"];

pub(super) fn start(
    plan: &Plan,
    limits: &Limits,
    channel: BorrowedFd,
) -> Result<Pid, ConfineError> {
    let folder = make_folder(plan).step("make the session's temporary folder")?;
    let keep: Vec<_> = limits.descriptors().chain([channel]).collect();
    let init = || {
        let world = enter(plan, limits, &folder);
        let closed = sys::close_inherited(&[channel]).step("close the set-up's descriptors");
        serve_or_explain(plan, channel, closed.and(world))
    };
    let reaper = || {
        if processes::adopt_orphans().is_ok()
            && let Ok(init) = sys::fork(&keep, init)
            && sys::close_inherited(&[]).is_ok()
        {
            while wait(WaitOptions::empty()).is_ok_and(|it| it.is_some_and(|(pid, _)| pid != init))
            {
            }
            processes::kill(|| processes::children(getpid()));
            while wait(WaitOptions::NOHANG).is_ok_and(|it| it.is_some()) {}
        }
        remove(plan, &folder)
    };
    sys::fork(&keep, reaper).step("start a session")
}

fn make_folder(plan: &Plan) -> io::Result<PathBuf> {
    let name = format!("playground-{:016x}", getrandom::u64().map_err(io::Error::other)?);
    let folder = std::env::temp_dir().canonicalize()?.join(name);
    fs::DirBuilder::new().mode(0o700).create(&folder)?;
    let mut made = PARTS.map(|part| folder.join(part)).to_vec();
    made.iter().try_for_each(fs::create_dir)?;
    for (path, contents) in &plan.files {
        made.push(stand_in(&folder, path));
        fs::write(stand_in(&folder, path), contents)?;
    }
    if plan.user.from_root {
        let (uid, gid) = (Some(plan.user.uid), Some(plan.user.gid));
        made.iter().chain([&folder]).try_for_each(|path| chown(path, uid, gid))?;
    }
    Ok(folder)
}

/// Nothing can be put in /etc, so a variable that names such a file is given this one.
fn stand_in(folder: &Path, path: &Path) -> PathBuf {
    folder.join("files").join(path.file_name().unwrap_or_default())
}

fn enter(plan: &Plan, limits: &Limits, folder: &Path) -> Result<World, ConfineError> {
    sys::erase_start_strings().step("erase the server's environment")?;
    limits.join().step("join the limits")?;
    let [tmp, control, short_lived_home, files] = PARTS.map(|part| folder.join(part));
    // Another user can't get through root's state directory to the lasting one.
    let home = if plan.user.from_root { &short_lived_home } else { &plan.home };

    let mut own = vec![(Path::new("/proc"), Allow::Read), (&files, Allow::Read)];
    own.extend([&tmp, &control, home].map(|path| (path.as_path(), Allow::Work)));
    own.extend(view::DEVICES.map(|device| (Path::new(device), Allow::Use)));
    let ruleset = ruleset(plan, &own)?;

    let mut environment = plan.environment.clone();
    for value in environment.values_mut() {
        if let Some((path, _)) = plan.files.iter().find(|(path, _)| path == value) {
            *value = stand_in(folder, path).into();
        }
    }
    environment.extend([("HOME".into(), home.into()), ("TMPDIR".into(), tmp.clone().into())]);

    if plan.user.from_root {
        identity::become_user(plan.user, None).step("leave root")?;
    }
    lock_down(plan, ruleset)?;
    Ok(World { control, environment, door: None })
}

/// As the session's user, so that nothing the session left can lead to another's files.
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
