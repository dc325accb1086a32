//! Files by name, for the daemon inside a session. It has a command's user, view and rules, so the
//! kernel decides each access as it would a command's.

use std::fs::{self, File, Metadata, ReadDir};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{PROC_SUPER_MAGIC, fstatfs, lgetxattr, llistxattr, llistxattr_query};

/// The most that Linux allows for a value, and for a list of names.
const MAX_ATTRIBUTE: usize = 64 << 10;

/// An absolute path in the session's view.
#[derive(Clone)]
pub(crate) struct SessionPath(pub(crate) PathBuf);

#[expect(clippy::disallowed_methods, reason = "only a session's own processes call it")]
impl SessionPath {
    pub(crate) fn join(&self, name: impl AsRef<Path>) -> Self {
        Self(self.0.join(name))
    }

    pub(crate) fn metadata(&self) -> io::Result<Metadata> {
        fs::metadata(&self.0)
    }

    pub(crate) fn own_metadata(&self) -> io::Result<Metadata> {
        fs::symlink_metadata(&self.0)
    }

    /// Where a symlink leads in the end, or else what it says.
    pub(crate) fn target(&self) -> io::Result<PathBuf> {
        fs::canonicalize(&self.0).or_else(|_| fs::read_link(&self.0))
    }

    pub(crate) fn entries(&self) -> io::Result<ReadDir> {
        fs::read_dir(&self.0)
    }

    pub(crate) fn make_folders(&self) -> io::Result<()> {
        fs::create_dir_all(&self.0)
    }

    pub(crate) fn make_parents(&self) -> io::Result<()> {
        self.0.parent().map_or(Ok(()), fs::create_dir_all)
    }

    /// As `mv` does, it copies what can't be renamed, such as a folder of the template's.
    pub(crate) fn rename(&self, to: &Self) -> io::Result<()> {
        // A folder comes twice: to be made, and to be removed once it is empty.
        let mut pending = vec![(self.0.clone(), to.0.clone(), false)];
        while let Some((from, to, is_emptied)) = pending.pop() {
            let found = fs::symlink_metadata(&from)?;
            if is_emptied {
                fs::set_permissions(&to, found.permissions())?;
                fs::remove_dir(&from)?;
                continue;
            }
            match fs::rename(&from, &to) {
                Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
                renamed => {
                    renamed?;
                    continue;
                }
            }
            if to.starts_with(&from) {
                return Err(io::ErrorKind::InvalidInput.into());
            } else if found.is_dir() {
                // As for a rename, an empty folder may be in the way.
                let _ = fs::remove_dir(&to);
                fs::create_dir(&to)?;
                pending.push((from.clone(), to.clone(), true));
                for entry in fs::read_dir(&from)? {
                    let name = entry?.file_name();
                    pending.push((from.join(&name), to.join(name), false));
                }
            } else if found.is_symlink() {
                let _ = fs::remove_file(&to);
                std::os::unix::fs::symlink(fs::read_link(&from)?, &to)?;
                fs::remove_file(&from)?;
            } else {
                let mut source = Self(from.clone()).open()?;
                let _ = fs::remove_file(&to);
                let mut copy = Self(to).create()?;
                io::copy(&mut source, &mut copy)?;
                copy.set_permissions(found.permissions())?;
                fs::remove_file(&from)?;
            }
        }
        Ok(())
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        match self.own_metadata()?.is_dir() {
            true => fs::remove_dir_all(&self.0),
            false => fs::remove_file(&self.0),
        }
    }

    pub(crate) fn open(&self) -> io::Result<File> {
        regular(File::options().read(true).custom_flags(INERT).open(&self.0)?)
    }

    /// Empties a file that is there.
    pub(crate) fn create(&self) -> io::Result<File> {
        let mut options = File::options();
        regular(options.write(true).create(true).truncate(true).custom_flags(INERT).open(&self.0)?)
    }

    /// Its extended attributes whose names start with `prefix`, without that.
    pub(crate) fn attributes(&self, prefix: &str) -> Vec<(String, String)> {
        if !llistxattr_query(&self.0).is_ok_and(|length| length > 0) {
            return Vec::new();
        }
        let (mut names, mut value) = (vec![0_u8; MAX_ATTRIBUTE], vec![0_u8; MAX_ATTRIBUTE]);
        let length = llistxattr(&self.0, &mut names[..]).unwrap_or(0);
        let names = names[..length].split(|it| *it == 0).filter_map(|it| str::from_utf8(it).ok());
        let read = |name: &str| {
            let key = name.strip_prefix(prefix)?.to_owned();
            let length = lgetxattr(&self.0, name, &mut value[..]).ok()?;
            Some((key, String::from_utf8_lossy(&value[..length]).into_owned()))
        };
        names.filter_map(read).collect()
    }
}

/// Opening a FIFO must not wait, nor opening a terminal adopt it.
const INERT: i32 = libc::O_NONBLOCK | libc::O_NOCTTY;

/// A planted link to /proc/self must not show the daemon's own entries, which no command can open.
fn regular(file: File) -> io::Result<File> {
    let kind = file.metadata()?.file_type();
    if kind.is_dir() {
        Err(io::ErrorKind::IsADirectory.into())
    } else if !kind.is_file() || fstatfs(&file)?.f_type == PROC_SUPER_MAGIC {
        let message = "it is not an ordinary file; use a command for it";
        Err(io::Error::new(io::ErrorKind::InvalidInput, message))
    } else {
        Ok(file)
    }
}
