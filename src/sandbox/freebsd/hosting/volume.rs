//! Where the state directory is a ZFS dataset, a tenant's root is a clone of a template in it.
//!
//! Clones have `mountpoint=legacy`, so only we mount them, and do so at each start that finds
//! one unmounted. That is all that a reboot takes.

use std::fs;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, Instant};

use super::super::plan::names::Datasets;
use super::super::plan::{Value, text};
use super::super::sys::mount::mount;
use super::super::sys::run;
use super::super::{cleanup, mounts};
use crate::sandbox::{SandboxError, Step};

const ZFS: &str = "/sbin/zfs";
/// A provider that has just ended keeps its view a moment longer.
const UNMOUNT_TIMEOUT: Duration = Duration::from_secs(10);

/// Makes what is missing. A root that already has files stays the plain folder that it is.
#[expect(clippy::disallowed_methods, reason = "it makes the mount point of a dataset")]
pub(crate) fn provide(
    state: &Path,
    name: &str,
    root: &Path,
    uid: Option<u32>,
) -> Result<(), SandboxError> {
    let (Some(datasets), Some(uid)) = (datasets(state)?, uid) else { return Ok(()) };
    let (clone, snapshot) = (datasets.tenant(name), datasets.snapshot());
    let provide = || {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(root)?;
        if !exists(&clone)? && fs::read_dir(root)?.next().is_none() {
            if !exists(&snapshot)? {
                run(ZFS, &[&"create", &"-p", &datasets.template()])?;
                run(ZFS, &[&"snapshot", &snapshot])?;
            }
            let (legacy, no_setuid) = ("mountpoint=legacy", "setuid=off");
            run(ZFS, &[&"clone", &"-o", &legacy, &"-o", &no_setuid, &snapshot, &clone])?;
        }
        // chown does the top folder last, so one that was cut short is done again.
        if mount_clone(&clone, root)? && root.metadata()?.uid() != uid {
            run("/usr/sbin/chown", &[&"-RPx", &format!("{uid}:{uid}"), &root])?;
        }
        io::Result::Ok(())
    };
    provide().step(format_args!("make the dataset {clone}"))
}

pub(crate) fn attach(state: &Path, name: &str, root: &Path) -> Result<(), SandboxError> {
    let Some(clone) = datasets(state)?.map(|it| it.tenant(name)) else { return Ok(()) };
    mount_clone(&clone, root).map(drop).step(format_args!("mount the dataset {clone}"))
}

/// Call it once the tenant's processes have ended.
pub(crate) fn destroy(state: &Path, name: &str, root: &Path) -> Result<(), SandboxError> {
    let Some(clone) = existing_clone(state, name)? else { return Ok(()) };
    let start = Instant::now();
    while mounts::remove(root).is_err() && start.elapsed() < UNMOUNT_TIMEOUT {
        std::thread::sleep(Duration::from_millis(50));
        cleanup::remove_abandoned();
    }
    run(ZFS, &[&"destroy", &"-r", &clone]).step(format_args!("destroy the dataset {clone}"))
}

/// For a forgotten tenant, whose files must be kept: its folder can move, but its clone can't.
pub(crate) fn refuse_if_any(state: &Path, name: &str) -> Result<(), SandboxError> {
    match existing_clone(state, name)? {
        Some(clone) => {
            Err(format!("an earlier one's are in {clone}. Unmount and rename that dataset"))
                .step("give the tenant files of its own")
        }
        None => Ok(()),
    }
}

fn existing_clone(state: &Path, name: &str) -> Result<Option<String>, SandboxError> {
    let Some(clone) = datasets(state)?.map(|it| it.tenant(name)) else { return Ok(None) };
    Ok(exists(&clone).step(format_args!("look for the dataset {clone}"))?.then_some(clone))
}

/// Only a dataset that is the state directory itself is ours to add to.
fn datasets(state: &Path) -> Result<Option<Datasets>, SandboxError> {
    let own = mounts::table().step("list the mounts")?.into_iter().rfind(|it| it.at == state);
    let name = own.filter(|it| it.kind == "zfs").and_then(|it| it.from.into_string().ok());
    Ok(name.map(Datasets))
}

/// Says whether there is such a dataset.
fn mount_clone(clone: &str, root: &Path) -> io::Result<bool> {
    let [only_once, no_suid] = ["nocover", "nosuid"].map(|it| (it, Value::Set));
    let (kind, from, at) = (("fstype", text("zfs")), ("from", text(clone)), ("fspath", text(root)));
    let is_there = || Ok(mounts::table()?.iter().any(|it| it.at == root && it.from == clone));
    match mount(&[kind, from, at, only_once, no_suid]) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => is_there().and_then(|is_there| is_there.then_some(true).ok_or(error)),
    }
}

/// Another failure is no absence: a new tenant would be given the clone of an old one.
fn exists(dataset: &str) -> io::Result<bool> {
    match run(ZFS, &[&"list", &dataset]) {
        Err(error) if error.to_string().ends_with("dataset does not exist") => Ok(false),
        listed => listed.map(|()| true),
    }
}
