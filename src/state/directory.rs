//! The state directory, and the folders in it that each process is handed.
//!
//! ```text
//! audit/           the log
//! roots/HASH/      a provider's own folder, by its roots: checkpoints
//! homes/ID/        a HOME of sessions
//! homes/HASH.json  whose each HOME is, by their roots
//! home/            the HOME of a tenant, or of a session that is only tried
//! ```
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::fs::DirBuilder;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StateError {
    #[error("there is no home directory to keep state in; pass --state DIR")]
    NoHome,
    #[error(
        "can't use the state directory {path:?}: {cause}; pass --state with a folder of your own"
    )]
    Unusable { path: PathBuf, cause: io::Error },
    #[error(
        "anyone may write to the state directory {path:?}; run `chmod o-w` on it, or pass another with --state"
    )]
    WorldWritable { path: PathBuf },
}

/// An open folder of the state, private to the user.
#[derive(Debug)]
pub(crate) struct Folder {
    /// Canonical.
    pub(crate) path: PathBuf,
    pub(crate) dir: Dir,
}

impl Folder {
    /// Opens the folder `name` in this one, and makes it if need be. A link is not followed.
    pub(crate) fn child(&self, name: &str) -> Result<Self, StateError> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let open = || rustix::fs::openat(&self.dir, name, flags, Mode::empty());
        let opened = match open() {
            Err(Errno::NOENT) => match rustix::fs::mkdirat(&self.dir, name, Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => open(),
                Err(errno) => Err(errno),
            },
            opened => opened,
        };
        let path = self.path.join(name);
        match opened {
            Ok(descriptor) => Ok(Self { path, dir: descriptor.into() }),
            Err(errno) => Err(StateError::Unusable { path, cause: errno.into() }),
        }
    }
}

/// The whole state. It holds the tenant database, so a provider gets folders of it, never this.
#[derive(Debug)]
pub(crate) struct State(Folder);

impl State {
    /// Opens `chosen`, or the XDG state directory, and makes it if need be.
    pub(crate) fn open(chosen: Option<&Path>) -> Result<Self, StateError> {
        let path = Self::locate(chosen)?;
        let (folder, mode) =
            open_top(&path).map_err(|cause| StateError::Unusable { path: path.clone(), cause })?;
        if mode.contains(Mode::WOTH) {
            return Err(StateError::WorldWritable { path });
        }
        Ok(Self(folder))
    }

    /// Where [`Self::open`] would look.
    pub(crate) fn locate(chosen: Option<&Path>) -> Result<PathBuf, StateError> {
        let home = || std::env::home_dir().ok_or(StateError::NoHome);
        if let Some(path) = chosen.filter(|path| !path.as_os_str().is_empty()) {
            return Ok(match path.strip_prefix("~") {
                Ok(rest) => home()?.join(rest),
                Err(_) => path.to_owned(),
            });
        }
        let base = match std::env::var_os("XDG_STATE_HOME").map(PathBuf::from) {
            Some(base) if base.is_absolute() => base,
            _ => home()?.join(".local/state"),
        };
        Ok(base.join("playground"))
    }

    /// Canonical.
    pub(crate) fn path(&self) -> &Path {
        &self.0.path
    }

    pub(crate) fn folder(&self, name: &str) -> Result<Folder, StateError> {
        self.0.child(name)
    }

    pub(crate) fn audit(&self) -> Result<Folder, StateError> {
        self.folder("audit")
    }

    /// The folder of whoever serves these canonical roots, in this order.
    pub(crate) fn for_roots(&self, roots: &[PathBuf]) -> Result<Folder, StateError> {
        self.folder("roots")?.child(&key(roots, ""))
    }

    pub(crate) fn has_served(&self, roots: &[PathBuf]) -> bool {
        self.0.dir.exists(Path::new("roots").join(key(roots, "")))
    }

    /// How a command on this state begins, in any shell of the user's.
    pub(crate) fn command(&self) -> String {
        let usual = Self::locate(None).ok().and_then(|path| path.canonicalize().ok());
        if usual.as_deref() == Some(self.path()) {
            return "playground".to_owned();
        }
        format!("playground --state '{}'", self.path().to_string_lossy().replace('\'', r"'\''"))
    }
}

fn open_top(path: &Path) -> io::Result<(Folder, Mode)> {
    let path = match path.canonicalize() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            path.canonicalize()?
        }
        canonical => canonical?,
    };
    let dir = Dir::open_ambient_dir(&path, cap_std::ambient_authority())?;
    let mode = Mode::from_raw_mode(rustix::fs::fstat(&dir)?.st_mode);
    Ok((Folder { path, dir }, mode))
}

pub(crate) fn key(roots: &[PathBuf], salt: &str) -> String {
    let mut hasher = blake3::Hasher::new();
    for root in roots {
        hasher.update(root.as_os_str().as_bytes()).update(b"\0");
    }
    hasher.update(salt.as_bytes()).finalize().to_hex()[..32].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A change to these names would lose every user's checkpoints.
    #[test]
    fn folders_keep_their_names_across_releases() {
        let top = tempfile::tempdir().unwrap();
        let (state, roots) = (State::open(Some(top.path())).unwrap(), ["/srv/a".into()]);
        let named = |folder: &str, by: &str| {
            state.path().join(folder).join(&blake3::hash(by.as_bytes()).to_hex()[..32])
        };
        assert_eq!(state.for_roots(&roots).unwrap().path, named("roots", "/srv/a\0"));
    }
}
pub(crate) mod homes;
