//! Collects the host paths that a session sees beside its roots.
//!
//! A path is followed one name at a time. If it passes through a place that the agent can write,
//! the agent could choose where it ends, so it is never granted.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::data::{Access, HOME};
use crate::policy::Isolation;
use crate::root::RealPathCache;
use crate::root::{Root, beneath};
use crate::sandbox::paths::path_now;
use crate::sandbox::{Fix, Grant, SandboxError};

type Links = BTreeMap<PathBuf, PathBuf>;

pub(super) struct GrantSet {
    roots: Vec<PathBuf>,
    /// The roots, and the grants that can be written.
    writable: Vec<PathBuf>,
    /// The state and the policy's files.
    own_files: Vec<PathBuf>,
    credentials: Vec<PathBuf>,
    /// By their bytes, which compare far faster than paths do.
    grants: BTreeMap<OsString, Access>,
    links: Links,
    tracker: RefCell<RealPathCache>,
}

impl GrantSet {
    pub(super) fn new(root: &Root, own_files: Vec<PathBuf>) -> Result<Self, SandboxError> {
        let roots: Vec<PathBuf> = root.paths().map(Path::to_owned).collect();
        if let Some(root) = roots.iter().find(|root| is_reserved(root)) {
            return Err(refusal(root, "a session has its own /proc, /dev and /run"));
        }
        // A root that was renamed since the start is still the agent's to write, at its new path.
        let now = root.dirs().iter().filter_map(|dir| path_now(dir).ok());
        let writable = roots.iter().cloned().chain(now).collect();
        let (credentials, grants, links, tracker) = Default::default();
        Ok(Self { writable, roots, own_files, credentials, grants, links, tracker })
    }

    /// For a path that the policy names: it is granted as asked, or refused with the cause.
    pub(super) fn grant(&mut self, path: &Path, access: Access) -> Result<(), SandboxError> {
        let (real, links) = self.follow(path).map_err(|cause| refusal(path, cause))?;
        let mut guarded = self.roots.iter().chain(&self.own_files);
        if is_reserved(&real) {
            return Err(refusal(path, "a session has its own /proc, /dev and /run"));
        } else if self.is_writable(&real) {
            return Err(refusal(
                path,
                "it lies in a root or another `write` path, whose rules apply",
            ));
        } else if self.own_files.iter().any(|own| real.starts_with(own)) {
            return Err(refusal(path, "it is part of the state or the policy"));
        } else if access == Access::Write && guarded.any(|it| it.starts_with(&real)) {
            return Err(refusal(path, "a root, the state or the policy in it could be swapped"));
        }
        self.links.extend(links);
        self.writable.extend((access == Access::Write).then(|| real.clone()));
        self.grants.insert(real.into(), access);
        Ok(())
    }

    /// For a path of our own choosing: it is readable if that is safe. Gives its real path.
    pub(super) fn offer(&mut self, path: &Path) -> Option<PathBuf> {
        let (real, links) = self.follow(path).ok()?;
        if !self.shows(&real) {
            let is_own = self.own_files.iter().any(|own| real.starts_with(own));
            if is_own || is_reserved(&real) {
                return None;
            }
            self.grants.insert(real.clone().into(), Access::Read);
        }
        self.links.extend(links);
        Some(real)
    }

    /// Lets a root be spelled as `alias`, if that still leads to one. It never grants anything.
    pub(super) fn add_alias(&mut self, alias: &Path) {
        if let Ok((real, links)) = self.follow(alias)
            && self.roots.contains(&real)
        {
            self.links.extend(links);
        }
    }

    /// The real path, unless the agent can write it, or a symlink on the way. Nothing is granted.
    pub(super) fn trusted(&self, path: &Path) -> Option<PathBuf> {
        self.follow(path).ok().map(|(real, _)| real).filter(|real| !self.is_writable(real))
    }

    /// Whether a session would find something at `path`, by now or once the agent makes it.
    pub(super) fn reaches(&self, path: &Path) -> bool {
        self.writable.iter().any(|folder| path.starts_with(folder))
            || self.follow(path).is_ok_and(|(real, _)| self.shows(&real))
    }

    /// Whether the folder is, or lies above, a root or the user's home.
    pub(super) fn is_too_broad(&self, real: &Path) -> bool {
        let home = std::env::home_dir().map(|home| self.tracker.borrow_mut().follow(&home).real);
        self.roots.iter().chain(&home).any(|private| private.starts_with(real))
    }

    /// Makes a path unreadable, should it lie in a grant.
    pub(super) fn cover(&mut self, credentials: &Path) {
        self.credentials.extend(self.trusted(credentials));
    }

    /// The grants, the links, and the paths to cover.
    pub(super) fn finish(
        self,
        isolation: Isolation,
    ) -> Result<(Vec<Grant>, Links, Vec<PathBuf>), SandboxError> {
        let is_granted = |path: &&PathBuf| self.shows(path) && !self.is_writable(path);
        if isolation == Isolation::Landlock
            && let Some(own) = self.own_files.iter().find(|own| self.shows(own))
        {
            let step = format!("keep {} from the shell", own.display());
            let cause = "without namespaces, nothing under a root or a grant can be hidden";
            return Err(SandboxError::new(step, cause, Fix::ChangeGrant));
        }
        let covered = self.own_files.iter().chain(&self.credentials).filter(is_granted).cloned();
        let adds_something = |(path, access): &(&OsString, &Access)| {
            let mut above = Path::new(path).ancestors().skip(1);
            above.all(|above| self.grants.get(above.as_os_str()) < Some(access))
        };
        let grants = self.grants.iter().filter(adds_something);
        let grants = grants.map(|(path, access)| Grant { path: path.into(), access: *access });
        // A link that lies in a grant comes with it.
        let links = self.links.clone().into_iter().filter(|(link, _)| !self.shows(link));
        Ok((grants.collect(), links.collect(), covered.collect()))
    }

    pub(super) fn shows(&self, real: &Path) -> bool {
        self.is_writable(real)
            || real.ancestors().any(|above| self.grants.contains_key(above.as_os_str()))
    }

    fn is_writable(&self, real: &Path) -> bool {
        self.writable.iter().any(|folder| beneath(real, folder).is_some())
    }

    /// The real path, and the links on the way to it.
    fn follow(&self, path: &Path) -> io::Result<(PathBuf, Vec<(PathBuf, PathBuf)>)> {
        let found = self.tracker.borrow_mut().follow(path);
        if found.link_that(|link| self.is_writable(link)).is_some() {
            return Err(io::Error::other("it leads through a link that the agent can change"));
        }
        found.obstacle.map_or(Ok((found.real, found.links)), Err)
    }
}

/// Whether a mount there would hide the /proc, /dev or /run/playground that a session is given.
fn is_reserved(real: &Path) -> bool {
    real.starts_with("/proc")
        || real.starts_with("/run/playground")
        || ["/dev", HOME].iter().any(|own| Path::new(own).starts_with(real))
}

fn refusal(path: &Path, cause: impl std::fmt::Display) -> SandboxError {
    SandboxError::new(
        format_args!("grant {} to the shell", path.display()),
        cause,
        Fix::ChangeGrant,
    )
}
