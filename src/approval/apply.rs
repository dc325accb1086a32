//! Carries out a change that the user has allowed.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt};
use cap_std::fs::{FileExt, MetadataExt, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt};
use rustix::fs::{AtFlags, Gid, Mode, Uid, chownat};

use super::disk::{give_to_owner, subfolder};
use super::{Change, Content, Queue, QueueError, Request, RequestId, Status};
use crate::git::{self, layout::ControlFile};
use crate::root::{BypassPolicy, Folder};

/// Writes exactly the bytes of `change`, if its file is still as it was. No link is followed, since
/// the agent may have put one on the way since it asked.
pub(super) fn allow(
    queue: &Queue,
    request: Request,
    change: &Change,
    roots: &[Folder],
) -> Result<(), QueueError> {
    let path = &change.path;
    let unwritable = |cause| QueueError::Unwritable { path: path.clone(), cause };
    let open_or_make = |parent, name| subfolder(&parent, name, Mode::from_raw_mode(0o777));
    let (top, folders, name) = locate(change, roots)?;
    let parent = folders.iter().try_fold(top.clone(), open_or_make).map_err(unwritable)?;

    let now = Content::read(&parent, name).map_err(unwritable)?;
    let is_done = now.as_ref() == Some(&change.after);
    if !is_done && now != change.before {
        return Err(QueueError::ChangedSince(path.clone()));
    }
    // First, or the guard of a running command would take the file out again.
    let allowed = queue.answer(request, Status::Allowed)?;
    let write = || match (&change.before, &change.after) {
        (Some(Content::File { bytes: before, .. }), Content::File { bytes, executable }) => {
            match ControlFile::of(path).is_some_and(ControlFile::is_config) {
                true => git::private::apply(&parent, name, before, bytes),
                false => overwrite(&parent, name, bytes, *executable),
            }
        }
        _ => replace(&parent, name, &change.after),
    };
    if !is_done && let Err(cause) = write() {
        queue.answer(allowed, request.status)?;
        return Err(unwritable(cause));
    }
    queue.wake_listeners();
    Ok(())
}

/// Whether the file has the new contents.
pub(super) fn is_done(change: &Change, roots: &[Folder]) -> bool {
    locate(change, roots).is_ok_and(|(top, folders, name)| {
        let parent = top.descend_to(&top.path().join(folders));
        let now = parent.and_then(|parent| Content::read(&parent, name).ok().flatten());
        now.as_ref() == Some(&change.after)
    })
}

/// The file's root, the folders on the way from there, and its name.
fn locate<'a>(
    change: &'a Change,
    roots: &'a [Folder],
) -> Result<(&'a Folder, &'a Path, &'a OsStr), QueueError> {
    let path = &change.path;
    let within = |root: &'a Folder| {
        Some((root, path.parent()?.strip_prefix(root.path()).ok()?, path.file_name()?))
    };
    roots.iter().find_map(within).ok_or_else(|| QueueError::Outside(path.clone()))
}

/// In place. A rename would take the read-only mount off the file in every session, at a moment of
/// the agent's choosing, and a job that waits for that could add bytes of its own.
fn overwrite(parent: &Folder, name: &OsStr, bytes: &[u8], executable: bool) -> io::Result<()> {
    let mut options = OpenOptions::new();
    options.write(true).follow(FollowSymlinks::No).custom_flags(libc::O_NONBLOCK);
    let file = parent.dir().open_with(name, &options)?;
    let old = file.metadata()?;
    if !old.is_file() || old.nlink() != 1 {
        return Err(io::Error::other("its other hard links would change too; edit it yourself"));
    }
    // The new end first, so that a full disk fails while the old bytes are whole.
    let end = bytes.get(old.len() as usize..).unwrap_or_default();
    file.write_all_at(end, old.len()).inspect_err(|_| _ = file.set_len(old.len()))?;
    file.write_all_at(bytes, 0)?;
    file.set_len(bytes.len() as u64)?;
    if executable != (old.mode() & 0o100 != 0) {
        file.set_permissions(permissions(old.mode(), executable))?;
    }
    file.sync_all()
}

/// A file that only its owner could read stays so.
fn permissions(old: u32, executable: bool) -> Permissions {
    let mode = old & 0o666;
    Permissions::from_mode(if executable { mode | (mode & 0o444) >> 2 } else { mode })
}

fn replace(parent: &Folder, name: &OsStr, content: &Content) -> io::Result<()> {
    let dir = parent.dir();
    match content {
        Content::File { bytes, executable } => {
            let mut file = cap_tempfile::TempFile::new(dir)?;
            file.as_file().set_permissions(permissions(0o644, *executable))?;
            give_to_owner(parent, file.as_file());
            file.write_all(bytes)?;
            file.as_file().sync_all()?;
            file.replace(name)?;
        }
        Content::Symlink { target } => {
            let temporary = format!(".playground-{}", RequestId::random()?);
            dir.symlink_contents(Path::new(OsStr::from_bytes(target)), &temporary)?;
            let owner = parent.own_metadata()?;
            let (user, group) = (Uid::from_raw(owner.uid()), Gid::from_raw(owner.gid()));
            let _ = chownat(dir, &temporary, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW);
            dir.rename(&temporary, dir, name).inspect_err(|_| _ = dir.remove_file(&temporary))?;
        }
    }
    parent.sync()
}
