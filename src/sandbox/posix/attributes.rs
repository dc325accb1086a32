//! Extended attributes and a symlink's owner, for which each system has calls of its own.

use std::ffi::OsStr;
use std::io;

use cap_std::fs::{Dir, File};
use rustix::fs::{Gid, Uid, symlinkat};

/// Gives `to` the access list and the user's own attributes of `from`.
///
/// Without its list, a file would grant its whole group what the list granted to one user.
/// Capabilities and security labels are not copied: they vouch for the old contents.
#[cfg(target_os = "linux")]
pub(crate) fn copy(from: &File, to: &File) -> io::Result<()> {
    use rustix::fs::{XattrFlags, fgetxattr, flistxattr, flistxattr_query, fsetxattr};

    /// The kernel's bound on a list of names, and on a value.
    const MAX_BYTES: usize = 64 << 10;

    match flistxattr_query(from) {
        Ok(0) | Err(rustix::io::Errno::NOTSUP) => return Ok(()),
        listed => listed?,
    };
    let (mut names, mut value) = (vec![0_u8; MAX_BYTES], vec![0_u8; MAX_BYTES]);
    let length = flistxattr(from, &mut names[..])?;
    for name in names[..length].split(|byte| *byte == 0) {
        if name == b"system.posix_acl_access" || name.starts_with(b"user.") {
            let length = fgetxattr(from, name, &mut value[..])?;
            fsetxattr(to, name, &value[..length], XattrFlags::empty())?;
        }
    }
    Ok(())
}

/// Only Linux's attributes are carried over.
#[cfg(not(target_os = "linux"))]
pub(crate) fn copy(_from: &File, _to: &File) -> io::Result<()> {
    Ok(())
}

/// Makes a symlink that belongs to `owner`, where this process may give it away.
///
/// It is made under those ids. Changing them afterwards takes `fchownat`, with which a process
/// could change the owner of any path: Landlock doesn't govern that call.
#[cfg(target_os = "linux")]
pub(crate) fn symlink_for(
    owner: (Uid, Gid),
    target: &OsStr,
    dir: &Dir,
    name: &OsStr,
) -> io::Result<()> {
    let make = || symlinkat(target, dir, name);
    match with_file_ids(owner, make) {
        // On NFS, for one, the owner may lack the right to write there. The link matters more.
        Err(rustix::io::Errno::ACCESS) => Ok(make()?),
        made => Ok(made?),
    }
}

/// Makes a symlink that belongs to `owner`, where this process may give it away.
#[cfg(not(target_os = "linux"))]
pub(crate) fn symlink_for(
    owner: (Uid, Gid),
    target: &OsStr,
    dir: &Dir,
    name: &OsStr,
) -> io::Result<()> {
    symlinkat(target, dir, name)?;
    let itself = rustix::fs::AtFlags::SYMLINK_NOFOLLOW;
    let _ = rustix::fs::chownat(dir, name, Some(owner.0), Some(owner.1), itself);
    Ok(())
}

/// What this thread makes in `work` belongs to these ids. Without the privilege, nothing changes.
#[cfg(target_os = "linux")]
fn with_file_ids<T>((uid, gid): (Uid, Gid), work: impl FnOnce() -> T) -> T {
    // SAFETY: neither takes a pointer.
    let set = |uid, gid| unsafe { (libc::setfsuid(uid), libc::setfsgid(gid)) };
    let (own_uid, own_gid) = set(uid.as_raw(), gid.as_raw());
    let outcome = work();
    set(own_uid.cast_unsigned(), own_gid.cast_unsigned());
    outcome
}
