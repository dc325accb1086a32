//! Chooses the granted directories and opens them.

use std::env;
use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};

use super::ambient::{canonical, open_folder};
use super::roots::Alias;
use super::{RealPath, Root};
use crate::policy::{Policy, RuleKind};

/// In order of precedence.
const VARIABLES: [&str; 2] = ["PLAYGROUND_ROOT", "TRUMAN_PLAYGROUND_ROOT"];

/// Why the playground can't be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are described with their variants")]
pub enum RootError {
    /// The list of directories was empty.
    #[error("no playground root was given; name at least one directory")]
    NoDirectory,
    /// The directory `path` can't be opened.
    #[error(
        "can't open the playground root {}: {cause}; create it, or name an existing directory",
        path.display()
    )]
    #[non_exhaustive]
    Open { path: PathBuf, cause: io::Error },
    /// The environment's `variable` holds a `value` other than the `policy`'s root.
    #[error(
        "{variable} is {}, but the policy's playground_root is {}; unset one, or make them agree",
        value.display(),
        policy.display()
    )]
    #[non_exhaustive]
    Disagreement { variable: &'static str, value: PathBuf, policy: PathBuf },
    /// No root was named, and the current directory `path` is `/` or the home directory.
    #[error(
        "won't grant all of {} merely for being the current directory; name a project's directory, or set PLAYGROUND_ROOT",
        path.display()
    )]
    #[non_exhaustive]
    TooBroad { path: PathBuf },
    /// `path` has to stay out of the agent's reach, but is itself a root.
    #[error(
        "{} is a playground root and also holds the server's own files; keep the two apart",
        path.display()
    )]
    #[non_exhaustive]
    Concealed { path: PathBuf },
    /// `path` leads through a `link` that the agent can change, and so choose what is opened next time.
    #[error(
        "{} leads through {}, a link that the agent can change; name its real path instead",
        path.display(),
        link.display()
    )]
    #[non_exhaustive]
    Redirectable { path: PathBuf, link: PathBuf },
}

/// What a choice of root depends on, besides the command line and the policy.
struct Environment {
    variables: [Option<OsString>; 2],
    home: Option<PathBuf>,
    current_dir: PathBuf,
}

impl Environment {
    fn of_process() -> Self {
        // The shell's spelling keeps the symlinks through which the user came.
        let spelled = env::var_os("PWD").map(PathBuf::from);
        let spelled = spelled.filter(|it| it.is_absolute() && same_target(it, Path::new(".")));
        Self {
            variables: VARIABLES.map(env::var_os),
            home: env::home_dir().filter(|home| home.is_absolute()),
            current_dir: spelled.or_else(|| env::current_dir().ok()).unwrap_or_else(|| ".".into()),
        }
    }

    fn absolute(&self, path: &Path) -> PathBuf {
        let path = match (path.strip_prefix("~"), &self.home) {
            (Ok(below), Some(home)) => home.join(below),
            _ => self.current_dir.join(path),
        };
        path.components().collect()
    }

    fn select(
        &self,
        arguments: &[PathBuf],
        from_policy: Option<&Path>,
    ) -> Result<Vec<PathBuf>, RootError> {
        let is_set = |path: &Path| !path.as_os_str().is_empty();
        let arguments: Vec<_> = arguments.iter().filter(|it| is_set(it)).cloned().collect();
        if !arguments.is_empty() {
            return Ok(arguments);
        }
        let variable = VARIABLES.into_iter().zip(&self.variables).find_map(|(name, value)| {
            let value = Path::new(value.as_ref()?);
            is_set(value).then(|| (name, self.absolute(value)))
        });
        let from_policy = from_policy.filter(|it| is_set(it));
        let chosen = match (variable, from_policy.map(|it| self.absolute(it))) {
            (Some((variable, value)), Some(policy)) if !same_target(&value, &policy) => {
                return Err(RootError::Disagreement { variable, value, policy });
            }
            (Some((_, path)), _) | (None, Some(path)) => path,
            (None, None) => self.default_root()?,
        };
        Ok(vec![chosen])
    }

    /// Desktop clients start servers in `/` or the home directory, which nobody means to grant.
    fn default_root(&self) -> Result<PathBuf, RootError> {
        let path = self.current_dir.clone();
        let mut too_broad = [Some(Path::new("/")), self.home.as_deref()].into_iter();
        if too_broad.any(|broad| broad.is_some_and(|broad| same_target(broad, &path))) {
            return Err(RootError::TooBroad { path });
        }
        Ok(path)
    }

    /// Opens those of `dirs` that are there, and gives the errors of the others. At least one must be.
    fn open_some(
        &self,
        dirs: &[impl AsRef<Path>],
        policy: &Policy,
    ) -> Result<(Root, Vec<RootError>), RootError> {
        let (mut granted, mut aliases, mut folders, mut missing) = (vec![], vec![], vec![], vec![]);
        for dir in dirs {
            let path = self.absolute(dir.as_ref());
            let real = match open_folder(&path) {
                Ok(folder) => {
                    folders.push(folder.clone());
                    folder.path().to_owned()
                }
                // A file is a mistake, and won't turn into a folder.
                Err(cause) if cause.kind() == io::ErrorKind::NotADirectory => {
                    return Err(RootError::Open { path, cause });
                }
                Err(cause) => {
                    missing.push(RootError::Open { path: path.clone(), cause });
                    RealPath::of(&path).real
                }
            };
            let given = without_dots(&path);
            if given != real && RealPath::of(&given).real == real {
                aliases.push(Alias { given, canonical: real.clone() });
            }
            granted.push(real);
        }
        let writable = [writable_grants(policy), granted.clone()].concat();
        for dir in dirs {
            refuse_links_in(&writable, &self.absolute(dir.as_ref()))?;
        }
        let mut folders = folders.into_iter();
        let Some(first) = folders.next() else {
            return Err(missing.into_iter().next().unwrap_or(RootError::NoDirectory));
        };
        let root = Root::new(first, folders.collect(), aliases, self.home.clone(), policy);
        Ok((root.with_granted(granted.iter().map(PathBuf::as_path)), missing))
    }

    fn open(&self, dirs: &[impl AsRef<Path>], policy: &Policy) -> Result<Root, RootError> {
        let (root, missing) = self.open_some(dirs, policy)?;
        missing.into_iter().next().map_or(Ok(root), Err)
    }
}

/// Opens the directories named by `arguments`, or else by the environment, the policy or the
/// current directory. One that is missing keeps its place in the list.
pub(crate) fn open(arguments: &[PathBuf], policy: &Policy) -> Result<Root, RootError> {
    let environment = Environment::of_process();
    let dirs = environment.select(arguments, policy.playground_root.as_deref())?;
    let (mut root, missing) = environment.open_some(&dirs, policy)?;
    for error in missing {
        tracing::warn!("going on with the other roots: {error}");
    }
    root.checks_paths = true;
    Ok(root)
}

/// Whether a variable or the policy names the root, so that the current directory doesn't.
pub(crate) fn is_preset(policy: &Policy) -> bool {
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    policy.playground_root.is_some() || VARIABLES.into_iter().any(is_set)
}

/// Hides a policy file or the state if it lies under a root, whether or not it exists yet.
///
/// Symlinks on the way to it are protected: an agent that could point one elsewhere would choose the
/// next run's policy. No rule applies in the `writable` grants, so a link there is refused.
pub(crate) fn conceal(
    root: &mut Root,
    writable: &[PathBuf],
    path: &Path,
    label: &str,
) -> Result<(), RootError> {
    let RealPath { real, links, .. } = refuse_links_in(writable, path)?;
    if root.granted().any(|dir| dir == real) {
        return Err(RootError::Concealed { path: real });
    }
    links.into_iter().for_each(|(link, _)| root.restrict(link, RuleKind::Protect, label));
    root.restrict(real, RuleKind::Hide, label);
    Ok(())
}

/// The real paths of `shell.write`.
pub(crate) fn writable_grants(policy: &Policy) -> Vec<PathBuf> {
    policy.shell.write.iter().filter_map(|path| canonical(path).ok()).collect()
}

pub(crate) fn refuse_links_in(writable: &[PathBuf], path: &Path) -> Result<RealPath, RootError> {
    let found = RealPath::of(path);
    match found.link_that(|link| writable.iter().any(|folder| link.starts_with(folder))) {
        Some(link) => Err(RootError::Redirectable { path: path.to_owned(), link: link.to_owned() }),
        None => Ok(found),
    }
}

impl Root {
    /// Opens `dirs`, once, as the playground, under the file rules of `policy`.
    ///
    /// `~` is expanded, and a relative path starts at the current directory.
    ///
    /// ```
    /// use playground::{PathError, Policy, Root};
    ///
    /// let project = tempfile::tempdir()?;
    /// let root = Root::open(&[project.path()], &Policy::default())?;
    ///
    /// let outside = root.validate_path("../README.md", ".");
    /// assert!(matches!(outside, Err(PathError::OutsidePlayground { .. })));
    /// let inside = root.validate_path("main.rs", "src")?;
    /// assert_eq!(inside, root.playground_root().join("src/main.rs"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `dirs` is empty, or one of them is not a directory that can be opened.
    pub fn open(dirs: &[impl AsRef<Path>], policy: &Policy) -> Result<Self, RootError> {
        Environment::of_process().open(dirs, policy)
    }
}

fn same_target(one: &Path, other: &Path) -> bool {
    one == other || matches!((canonical(one), canonical(other)), (Ok(a), Ok(b)) if a == b)
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = plain.pop(),
            other => plain.push(other),
        }
    }
    plain
}

#[cfg(test)]
#[allow(clippy::disallowed_methods, reason = "the fixture is made from outside")]
mod tests;
