//! The names of all that we make on the host, and which of it has been abandoned.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Only root may enter it. That also stops a session which was sent a folder of another view, and
/// so isn't held by its own root, from climbing out of that view.
pub(crate) const VIEWS: &str = "/var/run/playground";

/// The process that made a view, and its jails and limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Creator(pub(crate) u32);

impl Creator {
    pub(crate) fn view(self) -> PathBuf {
        Path::new(VIEWS).join(self.0.to_string())
    }

    pub(crate) fn login_class(self) -> String {
        format!("playground-{}", self.0)
    }

    pub(crate) fn jail(self, session: u64) -> String {
        format!("{}-{session}", self.login_class())
    }

    pub(crate) fn made_jail(self, name: &str) -> bool {
        let session = name.rsplit('-').next().and_then(|last| last.parse().ok());
        session.is_some_and(|session| self.jail(session) == name)
    }

    /// The creator of the view that holds `path`, and the path as that view spells it.
    pub(super) fn of(path: &Path) -> Option<(Self, PathBuf)> {
        let name = path.strip_prefix(VIEWS).ok()?.iter().next()?;
        let creator = Self(name.to_str()?.parse().ok()?);
        Some((creator, seen_from(&creator.view(), path)?))
    }
}

/// `path`, as a process whose root is `root` spells it.
pub(crate) fn seen_from(root: &Path, path: &Path) -> Option<PathBuf> {
    Some(Path::new("/").join(path.strip_prefix(root).ok()?))
}

/// The makers of views that nobody uses any more. A tenant's view holds its launcher's, and stays
/// until both have gone.
pub(crate) fn abandoned<'a>(
    mount_points: impl IntoIterator<Item = &'a Path>,
    is_alive: impl Fn(Creator) -> bool,
) -> Vec<Creator> {
    let mut views = BTreeMap::<Creator, BTreeSet<Creator>>::new();
    for (creator, inside) in mount_points.into_iter().filter_map(Creator::of) {
        let launcher = Creator::of(&inside).map(|(launcher, _)| launcher);
        views.entry(creator).or_default().extend(launcher.into_iter().chain([creator]));
    }
    let unused = views.into_values().filter(|makers| !makers.iter().any(|it| is_alive(*it)));
    unused.flatten().collect()
}

/// The datasets beneath the one that is the state directory.
pub(crate) struct Datasets(pub(crate) String);

impl Datasets {
    pub(crate) fn template(&self) -> String {
        format!("{}/template", self.0)
    }

    pub(crate) fn snapshot(&self) -> String {
        format!("{}@base", self.template())
    }

    pub(crate) fn tenant(&self, name: &str) -> String {
        format!("{}/tenant-{name}", self.0)
    }
}
