//! Reads and replaces one file in a HOME, where the agent may have left anything in its place.

use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use rustix::fs::{AtFlags, Mode, OFlags};

use super::data::Plan;
use super::user::{give_to, make_folders};
use crate::sandbox::User;

/// Changes whenever the file does.
pub(super) type Stamp = Option<[i128; 4]>;

/// No link is followed, on the way or at the end.
#[derive(Clone, Copy)]
pub(super) struct HomeFile<'a> {
    pub(super) home: &'a Dir,
    /// Of plain names.
    pub(super) path: &'a Path,
}

impl HomeFile<'_> {
    pub(super) fn stamp(self) -> Stamp {
        let found = rustix::fs::statat(self.folder().ok()?, self.name(), AtFlags::SYMLINK_NOFOLLOW);
        let found = found.ok()?;
        Some([
            found.st_ino.into(),
            found.st_size.into(),
            found.st_ctime.into(),
            found.st_ctime_nsec.into(),
        ])
    }

    /// `None` if it is missing. A FIFO doesn't make it wait.
    pub(super) fn read(self, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let open = |folder| Ok(rustix::fs::openat(folder, self.name(), flags, Mode::empty())?);
        let file = match self.folder().and_then(open) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) if error.raw_os_error() == Some(libc::ELOOP) => {
                return Err(io::Error::other("it is a link"));
            }
            opened => std::fs::File::from(opened?),
        };
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is no regular file"));
        }
        let mut bytes = Vec::new();
        match file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
            true => Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20))),
            false => Ok(Some(bytes)),
        }
    }

    /// Puts a private file of `user`'s there in one step, or with `None` removes what is there.
    pub(super) fn write(self, user: User, bytes: Option<&[u8]>) -> io::Result<()> {
        let Some(bytes) = bytes else {
            return match self.folder().and_then(|folder| folder.remove_file(self.name())) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                removed => removed,
            };
        };
        let folder = make_folders(user, self.home, self.path.parent().unwrap_or("".as_ref()))?;
        let staged = format!(".playground-{}.new", std::process::id());
        let _ = folder.remove_file(&staged);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&folder, &staged, flags, Mode::RUSR | Mode::WUSR)?;
        let mut file = std::fs::File::from(file);
        let written = give_to(user, &file).and_then(|()| file.write_all(bytes));
        let written = written.and_then(|()| file.sync_data());
        let renamed = written.and_then(|()| folder.rename(&staged, &folder, self.name()));
        renamed.inspect_err(|_| drop(folder.remove_file(&staged)))
    }

    fn name(&self) -> &Path {
        self.path.file_name().unwrap_or_default().as_ref()
    }

    fn folder(self) -> io::Result<Dir> {
        let mut names = self.path.parent().into_iter().flatten();
        names.try_fold(self.home.try_clone()?, |folder, name| folder.open_dir_nofollow(name))
    }
}

impl Plan {
    /// Puts those of `shell.files` into HOME that it lacks.
    pub(in crate::sandbox) fn give_home_its_files(&self) {
        for (path, text) in self.policy.shell.files.in_home() {
            let file = HomeFile { home: &self.home_dir, path };
            if file.stamp().is_none()
                && let Err(error) = file.write(self.user, Some(text))
            {
                tracing::warn!("can't put {path:?} of shell.files into HOME: {error}");
            }
        }
    }
}
