//! Carries out a change that the user has allowed.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cap_std::fs::{MetadataExt, Permissions, PermissionsExt};
use rustix::fs::{AtFlags, Gid, Uid, chownat};

use super::{Change, Content, Queue, QueueError, Request, RequestId, Status};
use crate::git::{self, layout::ControlFile};
use crate::root::{BypassPolicy, Folder, Root};

/// Writes exactly the bytes of `change`, if its file is still as it was. No link is followed, since
/// the agent may have put one on the way since it asked.
pub(super) fn allow(
    queue: &Queue,
    request: Request,
    change: &Change,
    root: &Root,
) -> Result<(), QueueError> {
    let path = &change.path;
    let unwritable = |cause| QueueError::Unwritable { path: path.clone(), cause };
    let within = |dir| Some((dir, path.parent()?.strip_prefix(Folder::path(dir)).ok()?));
    let found = root.dirs().iter().find_map(within).zip(path.file_name());
    let ((top, folders), name) = found.ok_or_else(|| QueueError::Outside(path.clone()))?;
    let parent = folders.iter().try_fold(top.clone(), open_or_make).map_err(unwritable)?;

    let now = Content::read(&parent, name).map_err(unwritable)?;
    let is_done = now.as_ref() == Some(&change.after);
    if !is_done && now != change.before {
        return Err(QueueError::ChangedSince(path.clone()));
    }
    // First, or the guard of a running command would take the file out again.
    let allowed = queue.answer(request, Status::Allowed)?;
    let write = || match (&change.before, &change.after) {
        (Some(Content::File { bytes: before, .. }), Content::File { bytes: after, .. })
            if ControlFile::of(path).is_some_and(ControlFile::is_config) =>
        {
            git::private::apply(&parent, name, before, after)
        }
        _ => replace(&parent, name, &change.after),
    };
    if !is_done && let Err(cause) = write() {
        queue.answer(allowed, request.status)?;
        return Err(unwritable(cause));
    }
    Ok(())
}

fn open_or_make(parent: Folder, name: &OsStr) -> io::Result<Folder> {
    match parent.dir().create_dir(name) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        made => made.map(|()| give_to_owner(&parent, name))?,
    }
    parent.open_folder(name)
}

fn replace(parent: &Folder, name: &OsStr, content: &Content) -> io::Result<()> {
    let dir = parent.dir();
    match content {
        Content::File { bytes, executable } => {
            let mut file = cap_tempfile::TempFile::new(dir)?;
            // A file that only its owner could read stays so.
            let old = parent.metadata(name).ok().filter(|it| it.is_file());
            let mode = old.map_or(0o644, |it| it.mode() & 0o666);
            let mode = if *executable { mode | (mode & 0o444) >> 2 } else { mode };
            file.as_file().set_permissions(Permissions::from_mode(mode))?;
            file.write_all(bytes)?;
            file.as_file().sync_all()?;
            file.replace(name)?;
        }
        Content::Symlink { target } => {
            let temporary = format!(".playground-{}", RequestId::random()?);
            dir.symlink_contents(Path::new(OsStr::from_bytes(target)), &temporary)?;
            dir.rename(&temporary, dir, name).inspect_err(|_| _ = dir.remove_file(&temporary))?;
        }
    }
    give_to_owner(parent, name);
    parent.sync()
}

/// What root makes in a user's folder is that user's. Nobody else may give a file away.
fn give_to_owner(parent: &Folder, name: &OsStr) {
    if let Ok(owner) = parent.dir().dir_metadata() {
        let (user, group) = (Uid::from_raw(owner.uid()), Gid::from_raw(owner.gid()));
        let _ = chownat(parent.dir(), name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW);
    }
}
