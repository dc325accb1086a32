//! All that a session will be, as plain data. It is fixed when the launcher starts.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::approval::Queue;
use crate::policy::Policy;
use crate::root::Root;
use crate::sandbox::{Egress, User};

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

pub(crate) struct Plan {
    pub(crate) policy: Arc<Policy>,
    /// The folders that sessions work in, with the rules that hold in them.
    pub(crate) root: Root,
    pub(crate) user: User,
    /// Host paths beside the roots, each seen at its own path.
    pub(crate) grants: Vec<Grant>,
    /// Symlinks on the way to roots and grants, with their contents.
    pub(crate) links: BTreeMap<PathBuf, PathBuf>,
    /// Paths under a grant whose contents stay out of reach.
    pub(crate) covered: Vec<PathBuf>,
    /// Read-only files that are made for the session, such as its /etc/passwd.
    pub(crate) files: Vec<(PathBuf, Vec<u8>)>,
    /// The host folder behind [`HOME`].
    pub(crate) home: PathBuf,
    /// An empty host folder, on which the launcher may mount what only it sees.
    #[cfg_attr(target_os = "freebsd", expect(dead_code, reason = "views lie outside the state"))]
    pub(crate) mount_point: PathBuf,
    /// Where what a session wrote to a protected path waits for the user.
    pub(crate) requests: Queue,
    pub(crate) environment: BTreeMap<OsString, OsString>,
    pub(crate) egress: Option<Egress>,
    pub(crate) shell: PathBuf,
    /// What `playground run` runs.
    pub(crate) command: Vec<OsString>,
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

impl Plan {
    #[cfg(test)]
    pub(crate) fn switch_the_kernel_policy_off() {
        KERNEL_POLICY_IS_OFF.set(true);
    }

    #[cfg(test)]
    pub(crate) fn leak_into_the_view(folder: PathBuf) {
        LEAK.with(|leak| leak.set(folder)).unwrap();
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
        self.policy.files.rules.could_match_name(name)
            || self.root.literals().iter().any(|it| it.path.file_name() == Some(name))
    }

    /// Whether the folder has to keep its name for the rules below it to hold.
    pub(in crate::sandbox) fn needs_pin(&self, folder: &Path) -> bool {
        let roots = self.root.paths();
        let literals = self.root.literals().iter().map(|literal| literal.path.as_path());
        let mut relative_forms = roots.clone().filter_map(|root| folder.strip_prefix(root).ok());
        roots.chain(literals).any(|anchor| anchor.starts_with(folder))
            || relative_forms.any(|relative| self.policy.files.rules.pins(relative))
    }

    /// If they can't, they have planted nothing in the roots, so the launcher moves nothing there.
    pub(in crate::sandbox) fn sessions_can_write(&self) -> bool {
        self.tree_access() == Access::Write
    }

    pub(in crate::sandbox) fn tree_access(&self) -> Access {
        if self.policy.files.read_only { Access::Read } else { Access::Write }
    }
}
