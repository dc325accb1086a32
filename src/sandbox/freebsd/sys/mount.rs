//! nmount(2), unmount(2) and the mount table.

use std::ffi::{CString, OsString, c_char, c_long};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::super::plan::Parameter;
use super::parameters::List;
use crate::sandbox::posix::check;

pub(crate) struct Mounted {
    /// From the host's root, as it was spelled when it was mounted.
    pub(crate) at: PathBuf,
    pub(crate) kind: OsString,
    pub(crate) from: OsString,
    /// `df` leaves it out, as it does a ZFS snapshot that somebody has looked into.
    pub(crate) is_ignored: bool,
    pub(crate) is_read_only: bool,
    id: [i32; 2],
}

pub(crate) fn mount(parameters: &[Parameter]) -> io::Result<()> {
    // SAFETY: `pass` gives an array of that length, whose buffers outlive the call.
    List::new(parameters)?.pass(|array, length| unsafe { libc::nmount(array, length, 0) }).map(drop)
}

/// Every mount of the host's, oldest first.
pub(crate) fn table() -> io::Result<Vec<Mounted>> {
    let mut room = 256;
    loop {
        let mut found = Vec::<libc::statfs>::with_capacity(room);
        let size = (room * size_of::<libc::statfs>()) as c_long;
        // SAFETY: the kernel writes at most `size` bytes, which the vector has room for.
        let count = check(unsafe { libc::getfsstat(found.as_mut_ptr(), size, libc::MNT_NOWAIT) })?;
        if (count as usize) < room {
            // SAFETY: it has written that many, and any bytes make a `statfs`.
            unsafe { found.set_len(count as usize) };
            return Ok(found.iter().map(Mounted::from).collect());
        }
        room *= 4;
    }
}

impl From<&libc::statfs> for Mounted {
    fn from(raw: &libc::statfs) -> Self {
        let text = |field: &[c_char]| {
            let bytes = field.iter().map(|it| it.to_ne_bytes()[0]);
            OsString::from_vec(bytes.take_while(|it| *it != 0).collect())
        };
        Self {
            at: text(&raw.f_mntonname).into(),
            kind: text(&raw.f_fstypename),
            from: text(&raw.f_mntfromname),
            is_ignored: raw.f_flags & libc::MNT_IGNORE != 0,
            is_read_only: raw.f_flags & libc::MNT_RDONLY as u64 != 0,
            // SAFETY: `fsid_t` is these two numbers, in a field that the libc crate keeps private.
            id: unsafe { std::mem::transmute::<libc::fsid_t, [i32; 2]>(raw.f_fsid) },
        }
    }
}

impl Mounted {
    /// By its id: its path may since have been renamed, or replaced by a link.
    pub(crate) fn unmount(&self) -> io::Result<()> {
        let id = CString::new(format!("FSID:{}:{}", self.id[0], self.id[1]))?;
        // SAFETY: it reads one terminated string.
        check(unsafe { libc::unmount(id.as_ptr(), libc::MNT_BYFSID | libc::MNT_FORCE) }).map(drop)
    }
}
