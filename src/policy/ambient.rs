//! Reads policy files.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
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
