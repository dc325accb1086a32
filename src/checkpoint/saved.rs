//! The check before a restore or a deletion destroys anything: a checkpoint has these very bytes.

use std::ffi::OsStr;
use std::io;

use rustix::io::Errno;

use super::Reason;
use super::store::Span;
use super::tree::{Access, Node};
use crate::files::{FolderLock, Held, Progress};

/// Holds the file or link at `name`, or fails with `EEXIST` if it isn't what `saved` holds.
///
/// The contents are read, as times can be set back, and don't show every write.
pub(super) fn hold_if_saved<'a>(
    lock: &'a FolderLock<'a>,
    name: &'a OsStr,
    saved: &Node,
    progress: &Progress,
) -> io::Result<Held<'a>> {
    let held = Held::take(lock, name, progress)?;
    let found = held.metadata();
    let is_saved = match saved {
        Node::File(saved)
            if Access::of(found) == saved.access && found.len() == saved.stamp.size =>
        {
            let file = &held.file()?.try_clone()?.into_std();
            Span { file, offset: 0, len: found.len() }.hash()? == saved.content
        }
        Node::Link(_, target) if found.is_symlink() => {
            lock.folder().read_link(name)?.as_os_str() == target
        }
        _ => false,
    };
    if is_saved { Ok(held) } else { Err(Errno::EXIST.into()) }
}

/// A failure that concerns one path alone doesn't hold up the others.
pub(super) fn reason_to_go_on(cause: &io::Error) -> Option<Reason> {
    match Errno::from_io_error(cause)? {
        Errno::NOTEMPTY => Some(Reason::NotEmpty),
        Errno::ACCESS | Errno::PERM | Errno::ROFS | Errno::BUSY => Some(Reason::NotPermitted),
        Errno::EXIST | Errno::NOENT | Errno::NOTDIR | Errno::ISDIR | Errno::LOOP | Errno::AGAIN => {
            Some(Reason::ChangedMeanwhile)
        }
        _ => None,
    }
}
