//! Puts the mounts on a path that a rule names: a mask or a read-only copy, and pins on its parents.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{
    AtFlags, FileType, StatVfsMountFlags, StatxAttributes, StatxFlags, fstat, fstatvfs, statx,
};
use rustix::mount::{UnmountFlags, unmount};

use super::mounts;
use super::shared_mounts::{MountedRoot, SharedMounts};
use crate::policy::{Rule, RuleKind};
use crate::sandbox::paths::short_path;
use crate::sandbox::{Access, Plan, SandboxError, Step};

/// Does nothing where the mounts are still in place.
pub(crate) fn apply(
    plan: &Plan,
    shared: &SharedMounts,
    path: &Path,
    rule: &Rule,
) -> Result<(), SandboxError> {
    let Some((tree, relative)) = within(shared, path) else { return Ok(()) };
    let covered =
        cover(shared, tree, relative, rule.kind).and_then(|()| pin_parents(plan, tree, relative));
    match covered {
        // It has been removed or renamed since the scan, and the next one will know.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        covered => covered.step(format_args!("hold {rule} in the shell")),
    }
}

/// Mounts a symlink to `target` over a file. Git follows it, and locks and renames what it leads
/// to, while the file itself can't be opened, removed or replaced.
pub(crate) fn with_symlink(shared: &SharedMounts, path: &Path, target: &Path) -> io::Result<()> {
    let Some((tree, relative)) = within(shared, path) else { return Ok(()) };
    let mounted = locate(tree, relative).and_then(|file| {
        if FileType::from_raw_mode(fstat(&file)?.st_mode) != FileType::RegularFile {
            return Ok(());
        }
        mounts::attach(mounts::copy_for(Access::Read, shared.symlink_to(target)?)?, file)
    });
    mounted
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Shows sessions other contents at the path of a file, read-only.
pub(crate) fn with_contents(
    _: &Plan,
    shared: &SharedMounts,
    path: &Path,
    contents: &[u8],
) -> io::Result<()> {
    let Some((tree, relative)) = within(shared, path) else { return Ok(()) };
    let (file, other) = (locate(tree, relative)?, shared.file_with(contents)?);
    if fstat(&file)?.st_dev == fstat(&other)?.st_dev {
        return Ok(());
    }
    mounts::attach(mounts::copy_for(Access::Read, other)?, file)
}

/// Takes the mount off a file, in every session.
pub(crate) fn remove(shared: &SharedMounts, path: &Path) -> io::Result<()> {
    match within(shared, path).map(|(tree, relative)| locate(tree, relative)) {
        Some(Ok(target)) if attributes_of(&target)?.contains(StatxAttributes::MOUNT_ROOT) => {
            Ok(unmount(short_path(path, &target), UnmountFlags::DETACH)?)
        }
        _ => Ok(()),
    }
}

fn within<'a>(shared: &'a SharedMounts, path: &'a Path) -> Option<(&'a MountedRoot, &'a Path)> {
    shared.trees.iter().find_map(|it| Some((it, path.strip_prefix(&it.host_path).ok()?)))
}

/// Goes one name at a time, as a path may be longer than the kernel takes whole.
fn locate(tree: &MountedRoot, relative: &Path) -> io::Result<OwnedFd> {
    let step = |folder, name| mounts::locate_at(folder, Path::new(name));
    relative.iter().try_fold(mounts::locate(&tree.visible)?, step)
}

fn cover(
    shared: &SharedMounts,
    tree: &MountedRoot,
    relative: &Path,
    kind: RuleKind,
) -> io::Result<()> {
    let target = locate(tree, relative)?;
    let attributes = attributes_of(&target)?;
    let cover = match kind {
        RuleKind::Hide => {
            let found = fstat(&target)?;
            let mask =
                mounts::locate(&shared.mask(FileType::from_raw_mode(found.st_mode).is_dir()))?;
            if found.st_dev == fstat(&mask)?.st_dev {
                return Ok(());
            }
            mask
        }
        // The kernel's own flag holds the rule, and lets `>>` work.
        RuleKind::AppendOnly if attributes.contains(StatxAttributes::APPEND) => return Ok(()),
        RuleKind::Protect | RuleKind::AppendOnly => {
            let is_read_only = fstatvfs(&target)?.f_flag.contains(StatVfsMountFlags::RDONLY);
            if is_read_only && attributes.contains(StatxAttributes::MOUNT_ROOT) {
                return Ok(());
            }
            target.try_clone()?
        }
    };
    mounts::attach(mounts::copy_for(Access::Read, cover)?, target)
}

/// A mount follows its file, but a rule follows the name: a renamed parent would shed it.
fn pin_parents(plan: &Plan, tree: &MountedRoot, relative: &Path) -> io::Result<()> {
    let (mut folder, mut path) = (mounts::locate(&tree.pins)?, tree.host_path.clone());
    for name in relative.parent().into_iter().flatten() {
        path.push(name);
        let next = mounts::locate_at(&folder, Path::new(name))?;
        if plan.needs_pin(&path) && !attributes_of(&next)?.contains(StatxAttributes::MOUNT_ROOT) {
            mounts::attach(mounts::copy(&next)?, &next)?;
        }
        folder = mounts::locate_at(&folder, Path::new(name))?;
    }
    Ok(())
}

fn attributes_of(fd: &OwnedFd) -> io::Result<StatxAttributes> {
    Ok(statx(fd, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?.stx_attributes)
}
