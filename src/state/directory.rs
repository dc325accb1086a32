//! Finds and opens the state directory, and the folders in it.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::ambient;
use crate::audit::{self, Log};
use crate::policy::Policy;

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
pub(crate) struct StateFolder {
    /// Canonical.
    pub(crate) path: PathBuf,
    pub(crate) dir: Dir,
}

impl StateFolder {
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

    /// The names in it that are UTF-8, in order.
    pub(crate) fn names(&self) -> Result<Vec<String>, StateError> {
        let entries = self.dir.entries().and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries =
            entries.map_err(|cause| StateError::Unusable { path: self.path.clone(), cause })?;
        let mut names: Vec<_> =
            entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        Ok(names)
    }
}

/// The whole state. It holds the tenant database, so a provider gets folders of it, never this.
#[derive(Debug)]
pub(crate) struct State(StateFolder);

impl State {
    /// Opens `chosen`, or the XDG state directory, and makes it if need be.
    pub(crate) fn open(chosen: Option<&Path>) -> Result<Self, StateError> {
        let path = Self::locate(chosen)?;
        let unusable = |cause| StateError::Unusable { path: path.clone(), cause };
        let (canonical, dir) = ambient::open_or_create(&path).map_err(unusable)?;
        let stat = rustix::fs::fstat(&dir).map_err(|errno| unusable(errno.into()))?;
        if Mode::from_raw_mode(stat.st_mode).contains(Mode::WOTH) {
            return Err(StateError::WorldWritable { path });
        }
        Ok(Self(StateFolder { path: canonical, dir }))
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

    pub(crate) fn folder(&self, name: &str) -> Result<StateFolder, StateError> {
        self.0.child(name)
    }

    pub(crate) fn audit(&self) -> Result<StateFolder, StateError> {
        self.folder("audit")
    }

    /// Opens the log, if `policy` asks for one. A log that can't be written stops the start.
    pub(crate) fn audit_log(&self, policy: &Policy) -> Result<Log, StateError> {
        if !policy.audit.enabled {
            return Ok(Log::disabled());
        }
        let StateFolder { path, dir } = self.audit()?;
        audit::storage::open(dir).map_err(|cause| StateError::Unusable { path, cause })
    }

    /// The folder of whoever serves these canonical roots, in this order.
    pub(crate) fn for_roots(&self, roots: &[PathBuf]) -> Result<StateFolder, StateError> {
        self.folder("roots")?.child(&key(roots, ""))
    }

    /// The folder of the drafts of these canonical roots, in this order.
    pub(crate) fn drafts(&self, roots: &[PathBuf]) -> Result<StateFolder, StateError> {
        self.folder("drafts")?.child(&key(roots, ""))
    }

    /// What the folders of these roots are called.
    pub(crate) fn name_for(roots: &[PathBuf]) -> String {
        key(roots, "")
    }

    pub(crate) fn has_served(&self, roots: &[PathBuf]) -> bool {
        self.0.dir.exists(Path::new("roots").join(key(roots, "")))
    }

    /// `playground`, with `--state` if this isn't the default one: for commands to paste.
    pub(crate) fn command(&self) -> String {
        let usual = Self::locate(None).ok().and_then(|path| ambient::canonical(&path).ok());
        if usual.as_deref() == Some(self.path()) {
            return "playground".to_owned();
        }
        format!("playground --state '{}'", self.path().to_string_lossy().replace('\'', r"'\''"))
    }
}

/// A name for a folder or file that belongs to these roots, in this order.
pub(super) fn key(roots: &[PathBuf], salt: &str) -> String {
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
