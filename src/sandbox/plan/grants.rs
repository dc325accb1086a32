//! Collects the host paths that a session sees beside its roots.
//!
//! A path is followed one name at a time. If it passes through a place that the agent can write,
//! the agent could choose where it ends, so it is never granted.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::DirEntry;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::data::{Access, HOME, HostView, Layer, Sources};
use crate::policy::Isolation;
use crate::root::RealPathCache;
use crate::root::{Root, beneath};
use crate::sandbox::paths::path_now;
use crate::sandbox::{Fix, Grant, PROGRAMS, SandboxError, ambient};

/// The largest of the user's settings files that is read.
const MAX_SETTINGS: u64 = 1 << 20;

pub(super) struct GrantSet {
    roots: Vec<PathBuf>,
    /// The roots, and the grants that can be written.
    writable: Vec<PathBuf>,
    /// The state and the policy's files.
    own_files: Vec<PathBuf>,
    credentials: Vec<PathBuf>,
    /// The folders of the user's home in which an agent has its login, settings and transcripts.
    agents_folders: Vec<PathBuf>,
    /// By their bytes, which compare far faster than paths do.
    grants: BTreeMap<OsString, Access>,
    links: BTreeMap<PathBuf, PathBuf>,
    for_file_tools: Vec<PathBuf>,
    /// The roots are a sandbox's own folders, and not the host's of the same name.
    is_layered: bool,
    tracker: RefCell<RealPathCache>,
    sources: RefCell<Sources>,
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
        let (credentials, agents_folders, grants, links, tracker) = Default::default();
        let sources = Sources { since: Some(SystemTime::now()), ..Sources::default() }.into();
        Ok(Self {
            writable,
            roots,
            own_files,
            credentials,
            agents_folders,
            grants,
            links,
            for_file_tools: Vec::new(),
            is_layered: root.is_layered,
            tracker,
            sources,
        })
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
        } else if self.is_own(&real) {
            return Err(refusal(path, "it is part of the state or the policy"));
        } else if access == Access::Write && guarded.any(|it| it.starts_with(&real)) {
            return Err(refusal(path, "a root, the state or the policy in it could be swapped"));
        } else if self.is_layered && self.roots.iter().any(|it| it.starts_with(&real)) {
            // An image chooses that folder, and nothing in a root is covered.
            return Err(refusal(path, "it holds the sandbox's home or working directory"));
        }
        self.links.extend(links);
        self.writable.extend((access == Access::Write).then(|| real.clone()));
        self.for_file_tools.push(real.clone());
        self.grants.insert(real.into(), access);
        Ok(())
    }

    /// For a path of our own choosing: it is readable if that is safe. Gives its real path.
    pub(super) fn offer(&mut self, path: &Path) -> Option<PathBuf> {
        let (real, links) = self.follow(path).ok()?;
        if !self.shows(&real) {
            if self.is_own(&real) || is_reserved(&real) {
                return None;
            }
            self.grants.insert(real.clone().into(), Access::Read);
        }
        self.links.extend(links);
        Some(real)
    }

    /// As [`Self::offer`], and to the file tools too.
    pub(super) fn offer_store(&mut self, path: &Path) -> Option<PathBuf> {
        self.offer(path).inspect(|real| self.for_file_tools.push(real.clone()))
    }

    /// For a `write` path that isn't granted now: an earlier session may have written there.
    pub(super) fn distrust(&mut self, real: &Path) {
        self.writable.push(real.to_owned());
    }

    /// From now on, a folder of the user's home that would hold one of `login_files` is too broad.
    pub(super) fn keep_apart<'a>(&mut self, login_files: impl Iterator<Item = &'a Path>) {
        let Some(home) = std::env::home_dir() else { return };
        let folders = login_files.filter_map(Path::parent).map(|it| home.join(it));
        self.agents_folders.extend(folders.map(|it| self.tracker.borrow_mut().follow(&it).real));
    }

    pub(super) fn add_link(&mut self, link: PathBuf, target: PathBuf) {
        self.links.insert(link, target);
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
        let (real, _) = self.follow(path).ok()?;
        (!self.is_writable(&real) && !self.is_own(&real)).then_some(real)
    }

    /// The contents of a file of settings, unless the agent has a say in which file that is.
    pub(super) fn read(&self, path: &Path) -> Option<Vec<u8>> {
        ambient::read(&self.depend_on(path)?, MAX_SETTINGS)
    }

    /// As [`Self::trusted`], for a file whose contents the view depends on.
    pub(super) fn depend_on(&self, path: &Path) -> Option<PathBuf> {
        let real = self.trusted(path)?;
        self.sources.borrow_mut().read.insert(real.clone());
        Some(real)
    }

    pub(super) fn entries(&self, real: &Path) -> impl Iterator<Item = DirEntry> + use<> {
        self.sources.borrow_mut().listed.insert(real.to_owned());
        ambient::entries(real)
    }

    /// The folder's real path, if it is the user's own, and holds nothing that other rules govern.
    pub(super) fn can_be_a_store(&self, path: &Path) -> Option<PathBuf> {
        let real = self.trusted(path).filter(|it| ambient::is_folder(it))?;
        let granted = self.grants.keys().map(Path::new).chain(["/tmp", "/var/tmp"].map(Path::new));
        let mut others = granted.chain(self.writable.iter().chain(&self.own_files).map(Path::new));
        let is_the_systems = PROGRAMS.iter().chain(&["/etc"]).any(|it| real.starts_with(it));
        let is_apart = !is_the_systems && !others.any(|it| it.starts_with(&real));
        (is_apart && !self.is_too_broad(&real)).then_some(real)
    }

    /// Whether a session would find something at `path`, by now or once the agent makes it.
    pub(super) fn reaches(&self, path: &Path) -> bool {
        self.writable.iter().any(|folder| path.starts_with(folder))
            || self.follow(path).is_ok_and(|(real, _)| self.shows(&real))
    }

    /// Whether the folder is, or lies above, a root, the user's home or an agent's folder in it.
    pub(super) fn is_too_broad(&self, real: &Path) -> bool {
        let home = std::env::home_dir().map(|home| self.tracker.borrow_mut().follow(&home).real);
        self.roots
            .iter()
            .chain(&home)
            .chain(&self.agents_folders)
            .any(|private| private.starts_with(real))
    }

    /// Makes a path unreadable, should it lie in a grant. Gives whether it exists.
    pub(super) fn cover(&mut self, credentials: &Path) -> bool {
        let real = self.trusted(credentials);
        self.credentials.extend(real.clone());
        real.is_some()
    }

    /// The view's host paths.
    pub(super) fn finish(
        self,
        isolation: Isolation,
        layers: Vec<Layer>,
    ) -> Result<HostView, SandboxError> {
        let is_granted = |path: &&PathBuf| self.shows(path) && !self.is_writable(path);
        if isolation == Isolation::Landlock
            && let Some(own) = self.own_files.iter().find(|own| self.shows(own))
        {
            let step = format!("keep {} from the shell", own.display());
            let cause = "without namespaces, nothing under a root or a grant can be hidden";
            return Err(SandboxError::new(step, cause, Fix::ChangeGrant));
        }
        let covered = self.own_files.iter().chain(&self.credentials).filter(is_granted);
        let covered: Vec<_> = covered.cloned().collect();
        covered.iter().for_each(|path| self.note_lookup(path));
        let adds_something = |(path, access): &(&OsString, &Access)| {
            let mut above = Path::new(path).ancestors().skip(1);
            above.all(|above| self.grants.get(above.as_os_str()) < Some(access))
        };
        let grants = self.grants.iter().filter(adds_something);
        let grants: Vec<_> =
            grants.map(|(path, access)| Grant { path: path.into(), access: *access }).collect();
        // A link that lies in a grant comes with it.
        let links = self.links.clone().into_iter().filter(|(link, _)| !self.shows(link));
        let links = links.collect();
        let mounted = grants.iter().map(|it| &it.path).chain(layers.iter().map(|it| &it.path));
        let ids =
            mounted.chain(&covered).filter_map(|it| Some((it.clone(), ambient::file_id(it)?)));
        let (ids, sources) = (ids.collect(), self.sources.into_inner());
        let (for_file_tools, rest) = (self.for_file_tools, HostView::default());
        Ok(HostView { grants, layers, links, covered, for_file_tools, ids, sources, ..rest })
    }

    pub(super) fn shows(&self, real: &Path) -> bool {
        self.is_writable(real)
            || real.ancestors().any(|above| self.grants.contains_key(above.as_os_str()))
    }

    /// The agent can write there too, as the state holds the sessions' HOME.
    fn is_own(&self, real: &Path) -> bool {
        self.own_files.iter().any(|own| beneath(real, own).is_some())
    }

    fn is_writable(&self, real: &Path) -> bool {
        self.writable.iter().any(|folder| beneath(real, folder).is_some())
    }

    /// Not in the agent's own folders, whose changes must never have the view worked out again.
    fn note_lookup(&self, path: &Path) {
        let names = &mut self.sources.borrow_mut().names;
        for name in
            path.ancestors().filter(|it| it.parent().is_some_and(|it| !self.is_writable(it)))
        {
            if !names.insert(name.to_owned()) {
                break;
            }
        }
    }

    /// The real path, and the links on the way to it.
    fn follow(&self, path: &Path) -> io::Result<(PathBuf, Vec<(PathBuf, PathBuf)>)> {
        let found = self.tracker.borrow_mut().follow(path);
        found.links.iter().map(|it| &it.0).chain([&found.real]).for_each(|it| self.note_lookup(it));
        if found.link_that(|link| self.is_writable(link) || self.is_own(link)).is_some() {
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
