//! The check before a restore or a deletion destroys anything: a checkpoint has these very bytes.

use std::ffi::OsStr;
use std::io;

use rustix::io::Errno;

use super::Reason;
use super::store::Span;
use super::store::tree::{ModeAndOwner, Node};
use crate::files::{FolderLock, OldFile, Progress};
use crate::root::{Folder, Kind, ReadOnly, Root, Writable};

/// Asks the policy about a name that is about to change. Callers have skipped what has a rule.
pub(super) fn writable(
    root: &Root,
    parent: &Folder,
    name: &OsStr,
    kind: Kind,
) -> io::Result<Writable> {
    root.writable_in(parent, name, kind, name.as_ref()).map_err(|_| Errno::ACCESS.into())
}

/// Opens the file or link at `place`, or fails with `EEXIST` if it isn't what `saved` holds.
///
/// The contents are read, as times can be set back, and don't show every write.
pub(super) fn open_if_saved<'a>(
    place: &'a Writable,
    lock: &'a FolderLock,
    saved: &Node,
    progress: &Progress,
) -> io::Result<OldFile<'a>> {
    let old = OldFile::open(place, lock, progress)?;
    let found = old.metadata();
    let is_saved = match saved {
        Node::File(saved)
            if ModeAndOwner::of(found) == saved.access && found.len() == saved.stamp.size =>
        {
            let file = old.file()?.try_clone()?.into_std();
            Span { file: ReadOnly::new(&file), offset: 0, len: found.len() }.hash()?
                == saved.content
        }
        Node::Link(_, target) if found.is_symlink() => {
            place.parent().read_link(place.name())?.as_os_str() == target
        }
        _ => false,
    };
    if is_saved { Ok(old) } else { Err(Errno::EXIST.into()) }
}

/// A failure that concerns one path alone doesn't hold up the others.
pub(super) fn reason_to_skip_path(cause: &io::Error) -> Option<Reason> {
    match Errno::from_io_error(cause)? {
        Errno::NOTEMPTY => Some(Reason::NotEmpty),
        Errno::ACCESS | Errno::PERM | Errno::ROFS | Errno::BUSY => Some(Reason::NotPermitted),
        Errno::EXIST | Errno::NOENT | Errno::NOTDIR | Errno::ISDIR | Errno::LOOP | Errno::AGAIN => {
            Some(Reason::ChangedMeanwhile)
        }
        _ => None,
    }
}
