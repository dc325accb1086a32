//! Reads policy files.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::resolve::resolve;
use super::source::{Loader, SourcePaths};
use super::{Location, Policy, PolicyError, Problem, Source};

const LARGEST_FILE: u64 = 1 << 20;

/// Loads a shipped policy or a file; `default` if none is named.
///
/// A shipped name never means a file, so nothing that an agent writes in a root is picked up.
pub(crate) fn load(name_or_file: Option<&OsStr>) -> Result<Policy, PolicyError> {
    let Some(name) = name_or_file.filter(|name| !name.is_empty()) else {
        return Ok(Policy::default());
    };
    let loader = FileLoader { home: std::env::home_dir() };
    let source = match name.to_str().and_then(Source::shipped) {
        Some(shipped) => shipped,
        None => {
            let path = match (Path::new(name).strip_prefix("~"), loader.home()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => name.into(),
            };
            loader.read(&path, Location::whole("policy"))?
        }
    };
    resolve(source, &loader)
}

/// A file of a policy that is in force, held open to tell an edit from a mere touch.
pub(crate) struct PolicyFile {
    pub(crate) path: PathBuf,
    file: File,
    bytes: Vec<u8>,
    seen: Metadata,
}

impl PolicyFile {
    #[expect(clippy::disallowed_methods, reason = "the user names the policy by its path")]
    pub(crate) fn open_all(policy: &Policy) -> Vec<Self> {
        let open = |path: &PathBuf| {
            let (file, (_, bytes)) = (File::open(path).ok()?, read_bounded(path).ok()?);
            Some(Self { path: path.clone(), seen: file.metadata().ok()?, file, bytes })
        };
        policy.sources().iter().filter_map(open).collect()
    }

    /// A confined provider can't read a file that has taken this one's place, so that counts.
    #[expect(clippy::disallowed_methods, reason = "it opens nothing")]
    pub(crate) fn was_edited(&mut self) -> bool {
        // An editor may be between removing the file and writing it.
        let Ok(now) = self.path.metadata() else { return false };
        let seen = std::mem::replace(&mut self.seen, now.clone());
        let version = |it: &Metadata| (it.len(), it.ctime(), it.ctime_nsec());
        let mut bytes = Vec::new();
        let mut read =
            || self.file.rewind().and((&self.file).take(LARGEST_FILE).read_to_end(&mut bytes));
        (now.dev(), now.ino()) != (seen.dev(), seen.ino())
            || (version(&now) != version(&seen) && read().is_ok() && bytes != self.bytes)
    }
}

struct FileLoader {
    home: Option<PathBuf>,
}

impl Loader for FileLoader {
    fn home(&self) -> Option<&Path> {
        self.home.as_deref()
    }

    fn read(&self, path: &Path, named_at: Location) -> Result<Source, PolicyError> {
        let (canonical, bytes) = read_bounded(path).map_err(|cause| {
            let name = path.display().to_string();
            named_at.error(Problem::Unreadable { name, cause })
        })?;
        let spelled = std::path::absolute(path).unwrap_or_else(|_| canonical.clone());
        Source::file(SourcePaths { spelled, canonical }, &bytes)
    }
}

#[expect(clippy::disallowed_methods, reason = "the user names the policy by its path")]
fn read_bounded(path: &Path) -> io::Result<(PathBuf, Vec<u8>)> {
    let canonical = path.canonicalize()?;
    // Opening a FIFO would wait for ever.
    if !canonical.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(&canonical)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok((canonical, bytes))
}
