//! Extended attributes, for which each system has calls of its own.

use std::io;

use cap_std::fs::File;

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
