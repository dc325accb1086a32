//! All that a session will be, as plain data. No request can change any of it.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use cap_std::fs::Dir;

use super::layered::Layered;
use crate::approval::Queue;
use crate::git::ambient::Confine;
use crate::policy::Policy;
use crate::root::Root;
use crate::sandbox::ambient::FileId;
use crate::sandbox::{Drafted, Egress, SandboxError, User};
use crate::state::StateFolder;

/// Where a session sees its home. No root may hold this path, so its mount point is never made
/// among the user's files.
pub(crate) const HOME: &str = "/run/playground/home";

#[cfg(test)]
thread_local! {
    /// Lets a test show that the view holds alone. Only this thread's forks inherit it.
    pub(in crate::sandbox) static KERNEL_POLICY_IS_OFF: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
    /// Lets a test show that the kernel's policy holds alone: the view then has this host folder,
    /// writable, at /var.
    pub(in crate::sandbox) static LEAK: std::cell::OnceCell<PathBuf> = const { std::cell::OnceCell::new() };
}

pub(super) type Environment = BTreeMap<OsString, OsString>;
/// Paths in a session, with their contents. Of two with one path, the later wins.
pub(super) type Files = Vec<(PathBuf, Vec<u8>)>;

/// Fixed when the launcher starts, but for the view, which follows the host.
pub(crate) struct Plan {
    pub(crate) policy: Arc<Policy>,
    /// The folders that sessions work in, with the rules that hold in them.
    pub(crate) root: Root,
    /// Other spellings of the roots, through symlinks.
    pub(super) aliases: Vec<PathBuf>,
    pub(crate) user: User,
    /// The server's user is then the operator, whose settings and stores the sessions don't get.
    pub(in crate::sandbox) is_tenant: bool,
    /// The real paths of the state and the policy's files.
    pub(super) own_files: Vec<PathBuf>,
    /// The real path of each of `shell.write`.
    pub(super) writable: Vec<PathBuf>,
    /// The host folder behind [`HOME`].
    pub(crate) home: PathBuf,
    pub(super) home_dir: Dir,
    /// Where `shell.login_files` are shared. A tenant has none.
    pub(super) logins: Option<StateFolder>,
    pub(crate) state: PathBuf,
    /// An empty host folder, on which the launcher may mount what only it sees.
    #[cfg_attr(target_os = "freebsd", expect(dead_code, reason = "views lie outside the state"))]
    pub(crate) mount_point: PathBuf,
    /// Where what a session wrote to a protected path waits for the user.
    pub(crate) requests: Queue,
    /// Where the sessions' own git settings last to the next run.
    pub(crate) git_records: crate::root::Folder,
    /// For the git that reads the user's settings.
    pub(crate) confine_git: Confine,
    /// Where the guard's scans are remembered. The provider can't write there.
    #[cfg_attr(target_os = "freebsd", expect(dead_code, reason = "it has no survey"))]
    pub(crate) scans: Option<Arc<StateFolder>>,
    /// Present if the roots and HOME are a draft's.
    pub(crate) draft: Option<Drafted>,
    /// Present in a sandbox of the API.
    pub(crate) layered: Option<Layered>,
    pub(crate) egress: Option<Egress>,
    /// The channel to `policy suggest`, if that runs the command.
    pub(crate) observer: Option<Arc<OwnedFd>>,
    pub(crate) shell: PathBuf,
    /// What `playground run` runs.
    pub(crate) command: Vec<OsString>,
    /// The distribution's unchanged settings, which are read once.
    pub(super) packaged: OnceCell<Files>,
    pub(super) view: RefCell<Rc<HostView>>,
}

/// What a session has of the host beside its roots, as the host was at one moment.
#[derive(Default)]
#[cfg_attr(target_os = "freebsd", expect(dead_code, reason = "its view doesn't follow the host"))]
pub(crate) struct HostView {
    /// Each is seen at its own path.
    pub(crate) grants: Vec<Grant>,
    /// Each lies on, or in, a grant that can be read.
    pub(crate) layers: Vec<Layer>,
    /// Symlinks, such as those on the way to roots and grants, with their contents.
    pub(crate) links: BTreeMap<PathBuf, PathBuf>,
    /// Paths under a grant whose contents stay out of reach.
    pub(crate) covered: Vec<PathBuf>,
    /// The policy's paths and the package stores, which the file tools may read too.
    pub(crate) for_file_tools: Vec<PathBuf>,
    /// Which file each grant, layer and covered path is.
    pub(crate) ids: BTreeMap<PathBuf, FileId>,
    /// Read-only files that are made for the session, such as its /etc/passwd.
    pub(crate) files: Files,
    pub(crate) environment: Environment,
    /// The user's git does. A session's doesn't, as it has no key.
    pub(crate) signs_commits: bool,
    /// Why each of the policy's paths that is missing from `grants` is.
    pub(crate) refused: Vec<SandboxError>,
    pub(crate) sources: Sources,
}

/// What a view was worked out from. While the host changes none of it, the view is up to date.
#[derive(Default)]
pub(crate) struct Sources {
    /// Paths that were looked up, missing ones too, and the folders above them.
    pub(crate) names: HashSet<PathBuf>,
    /// Folders that were listed.
    pub(crate) listed: HashSet<PathBuf>,
    /// Files that were read.
    pub(crate) read: HashSet<PathBuf>,
    #[cfg_attr(target_os = "freebsd", expect(dead_code, reason = "its view is made once"))]
    pub(crate) since: Option<SystemTime>,
}

/// A package store of the user's, whose changes go to a folder of the sessions' HOME.
pub(crate) struct Layer {
    /// Free of symlinks.
    pub(crate) path: PathBuf,
    #[cfg_attr(target_os = "freebsd", expect(dead_code, reason = "it has no layers"))]
    pub(crate) in_home: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    /// Free of symlinks.
    pub(crate) path: PathBuf,
    pub(crate) access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    Write,
}

#[cfg(target_os = "linux")]
impl HostView {
    pub(crate) fn access(&self, path: &Path) -> Option<Access> {
        self.grants.iter().find(|it| it.path == path).map(|it| it.access)
    }

    pub(crate) fn layer(&self, path: &Path) -> Option<&Layer> {
        self.layers.iter().find(|it| it.path == path)
    }
}

impl Plan {
    pub(in crate::sandbox) fn view(&self) -> Rc<HostView> {
        Rc::clone(&self.view.borrow())
    }

    #[cfg(test)]
    pub(crate) fn switch_the_kernel_policy_off() {
        KERNEL_POLICY_IS_OFF.set(true);
    }

    #[cfg(test)]
    pub(crate) fn leak_into_the_view(folder: PathBuf) {
        LEAK.with(|leak| leak.set(folder)).unwrap();
    }

    /// Where sessions have their HOME.
    pub(in crate::sandbox) fn home_inside(&self) -> &'static Path {
        Path::new(if self.layered.is_some() { Layered::HOME } else { HOME })
    }

    /// The sandbox's template, if that has the system in place of the host.
    pub(super) fn image(&self) -> Option<&Layered> {
        self.layered.as_ref().filter(|it| !it.has_host_system)
    }

    /// The roots that lie in no other.
    pub(in crate::sandbox) fn trees(&self) -> impl Iterator<Item = &crate::root::Folder> {
        let all = self.root.dirs();
        all.iter().filter(|tree| {
            !all.iter().any(|it| it.path() != tree.path() && tree.path().starts_with(it.path()))
        })
    }

    pub(in crate::sandbox) fn has_rules(&self) -> bool {
        !self.policy.files.rules.is_empty() || !self.root.literals().is_empty()
    }

    /// Whether a file rule could match a path that ends in `name`. Far cheaper than matching it.
    pub(in crate::sandbox) fn could_rule(&self, name: &OsStr) -> bool {
        self.root.could_rule(name)
    }

    /// Whether the folder has to keep its name for the rules below it to hold.
    pub(in crate::sandbox) fn needs_pin(&self, folder: &Path) -> bool {
        let roots = self.root.paths();
        let literals = self.root.literals().iter().map(|literal| literal.path.as_path());
        roots.chain(literals).any(|anchor| anchor.starts_with(folder))
            || self.root.rule(folder, true).is_some()
            || self.root.indirect_rule(|ruled| ruled.starts_with(folder)).is_some()
            || self.root.pins(folder)
    }

    /// If they can't, they have planted nothing in the roots, so the launcher moves nothing there.
    pub(in crate::sandbox) fn sessions_can_write(&self) -> bool {
        self.tree_access() == Access::Write
    }

    pub(in crate::sandbox) fn tree_access(&self) -> Access {
        if self.policy.files.read_only { Access::Read } else { Access::Write }
    }
}
