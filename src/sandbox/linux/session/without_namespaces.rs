//! A session under Landlock and seccomp alone, for `isolation = "landlock"`.
//!
//! A reaper stands in for the PID namespace: it stays outside the session's Landlock domain,
//! adopts every orphan, and ends them all when init has gone.

use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, getpid};

use super::super::landlock::Allow;
use super::super::limits::Limits;
use super::super::{identity, processes, sys};
use super::{World, lock_down, ruleset, serve_or_explain, view};
use crate::sandbox::native::terminals;
use crate::sandbox::{Plan, SandboxError, Step, channel, posix};

/// In the session's own folder, which lies in the host's /tmp.
const PARTS: [&str; 4] = ["tmp", "shell", "home", "files"];

pub(super) fn start(
    plan: &Plan,
    limits: &Limits,
    channel: BorrowedFd,
) -> Result<Pid, SandboxError> {
    let folder = make_folder(plan).step("make the session's temporary folder")?;
    let (to_init, to_reaper) = channel::pair().step("make the reaper's channel")?;
    let for_init: Vec<_> = limits.descriptors().chain([channel, to_reaper.as_fd()]).collect();
    let init = || {
        let closed = |world| {
            sys::close_inherited(&[channel, to_reaper.as_fd()])?;
            io::Result::Ok(World { terminals: Some(to_reaper.try_clone()?), ..world })
        };
        let world = enter(plan, limits, &folder);
        let world = world.and_then(|it| closed(it).step("close the set-up's descriptors"));
        serve_or_explain(plan, channel, world)
    };
    let reaper = || {
        // The kernel then reaps orphans by itself.
        posix::ignore_signals(&[Signal::CHILD]);
        if processes::adopt_orphans().is_ok()
            && sys::fork(&for_init, init).is_ok()
            && sys::close_inherited(&[to_init.as_fd()]).is_ok()
        {
            terminals::supply(&to_init);
            processes::kill(|| processes::children(getpid()));
        }
        remove(plan, &folder)
    };
    sys::fork(&[&for_init[..], &[to_init.as_fd()]].concat(), reaper).step("start a session")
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

fn enter(plan: &Plan, limits: &Limits, folder: &Path) -> Result<World, SandboxError> {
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
    Ok(World { control, environment, door: None, terminals: None })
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
