//! Mounts for the devices that the policy names.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Gid, Mode, Uid, chownat, mknodat};
use rustix::mount::{MountAttrFlags, MountFlags, UnmountFlags, mount, unmount};

use super::{mounts, sys};
use crate::sandbox::{Device, SandboxError, Step, User};

/// Each with the path that it gets. `spare` is a folder that can be mounted on for a moment.
pub(super) fn copy<'d>(
    devices: &'d [Device],
    user: User,
    spare: &Path,
) -> Result<Vec<(&'d Path, OwnedFd)>, SandboxError> {
    let copy_one = |device: &Device| {
        let copy = match user.from_root && !device.is_open_to_all() {
            true => own_node(device, user, spare)?,
            false => mounts::copy(mounts::locate(&device.real)?)?,
        };
        // The device can still be written, but the node's mode and times can't.
        sys::set_mount_attributes(copy.as_fd(), MountAttrFlags::MOUNT_ATTR_RDONLY, None)?;
        io::Result::Ok(copy)
    };
    let placed = |device: &'d Device| {
        let copy = copy_one(device).step(format_args!("pass {}", device.path.display()))?;
        Ok((device.path.as_path(), copy))
    };
    devices.iter().map(placed).collect()
}

/// A root server's sessions are neither root nor in the device's group, so they get a node of
/// their own, on a tmpfs of which they see nothing else.
fn own_node(device: &Device, user: User, spare: &Path) -> io::Result<OwnedFd> {
    const NAME: &str = "node";
    mount("tmpfs", spare, "tmpfs", MountFlags::NOSUID | MountFlags::NOEXEC, c"mode=0700")?;
    let folder = mounts::locate(spare)?;
    let mode = Mode::RUSR | Mode::WUSR;
    mknodat(&folder, NAME, FileType::CharacterDevice, mode, device.found.rdev())?;
    let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
    chownat(&folder, NAME, Some(uid), Some(gid), AtFlags::empty())?;
    let copy = mounts::copy(mounts::locate_at(&folder, NAME.as_ref())?)?;
    unmount(spare, UnmountFlags::DETACH)?;
    Ok(copy)
}
