//! The mounts that make a view.

use std::io;
use std::path::{Path, PathBuf};

use super::names::VIEWS;
use super::{Parameter, Value, text};
use crate::sandbox::{Access, Fix, Grant, HOME, SandboxError};

/// Holds one folder of control files a session.
pub(crate) const CONTROL: &str = "/run/playground/shell";
/// What /etc is to the base system. It lies in /usr/local, and holds services' secrets.
const PACKAGE_SETTINGS: &str = "/usr/local/etc";
/// `devfsrules_jail`, from /etc/defaults/devfs.rules.
const JAIL_RULESET: &str = "4";
const SMALL_SIZE: u64 = 16 << 20;
const SMALL: Source = Source::Memory { mode: 0o755, size: SMALL_SIZE };

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// The view's own root, in memory. It becomes read-only once its files are made.
    Top,
    Host(PathBuf, Access),
    Memory {
        mode: u32,
        size: u64,
    },
    /// Something unreadable, of the same kind as what it covers.
    Mask,
    Devices,
    /// A process's own descriptors, at /dev/fd.
    Descriptors,
}

/// Each path in the view with what is mounted there, parents first.
#[derive(Debug)]
pub(crate) struct Layout(pub(crate) Vec<(PathBuf, Source)>);

/// What a launcher's plan asks for.
pub(crate) struct SessionPaths<'a> {
    pub(crate) trees: Vec<&'a Path>,
    pub(crate) tree_access: Access,
    pub(crate) grants: &'a [Grant],
    pub(crate) covered: &'a [PathBuf],
    pub(crate) home: &'a Path,
    pub(crate) memory: u64,
}

impl Layout {
    /// `mount_points` are the host's.
    pub(crate) fn for_sessions(
        wanted: &SessionPaths,
        mount_points: &[PathBuf],
    ) -> Result<Self, SandboxError> {
        // rctl doesn't count these, so each is a share of the limit.
        let share = |parts| Source::Memory { mode: 0o1777, size: wanted.memory.div_ceil(parts) };
        let mut mounts = vec![
            ("/dev/fd".into(), Source::Descriptors),
            ("/tmp".into(), share(2)),
            ("/var/tmp".into(), share(8)),
            (CONTROL.into(), SMALL),
            (HOME.into(), Source::Host(wanted.home.into(), Access::Write)),
        ];
        mounts.extend(wanted.grants.iter().map(|grant| as_it_is(&grant.path, grant.access)));
        if wanted.grants.iter().any(|it| Path::new(PACKAGE_SETTINGS).parent() == Some(&it.path)) {
            mounts.push((PACKAGE_SETTINGS.into(), SMALL));
        }
        for tree in &wanted.trees {
            mounts.push(as_it_is(tree, wanted.tree_access));
            // nullfs shows one filesystem, so those inside a root need mounts of their own.
            for inner in mount_points.iter().filter(|it| it.starts_with(tree) && it != tree) {
                // A mount takes paths, and a folder on the way could be swapped for a link.
                if inner.parent() != Some(tree) {
                    let step = format!("show {} to the shell", inner.display());
                    let cause = "FreeBSD can show a filesystem only at the top of a root";
                    return Err(SandboxError::new(step, cause, Fix::ChangeGrant));
                }
                mounts.push(as_it_is(inner, wanted.tree_access));
            }
        }
        mounts.extend(wanted.covered.iter().map(|path| (path.clone(), Source::Mask)));
        Ok(Self::on_an_empty_root(mounts))
    }

    /// A tenant's provider gets its `own` paths, and those of `shown` that lie in no other.
    pub(crate) fn for_tenant(
        own: &[(PathBuf, &Path)],
        shown: &[Grant],
        state: &Path,
    ) -> Result<Self, SandboxError> {
        // A mask would not do: a session's mount of the grant shows nothing that is mounted in it.
        if let Some(above) = shown.iter().find(|it| state.starts_with(&it.path)) {
            let step = format!("show {} to a tenant", above.path.display());
            let cause = "FreeBSD can't keep the state directory in it masked. Keep the two apart";
            return Err(SandboxError::new(step, cause, Fix::None));
        }
        let lies_in = |inner: &Grant, outer: &Grant| {
            inner != outer && inner.path.starts_with(&outer.path) && inner.access <= outer.access
        };
        let outermost = shown.iter().filter(|it| !shown.iter().any(|outer| lies_in(it, outer)));
        let mut mounts: Vec<_> = outermost.map(|it| as_it_is(&it.path, it.access)).collect();
        let own =
            own.iter().map(|(from, at)| (at.into(), Source::Host(from.clone(), Access::Write)));
        mounts.extend(own);
        mounts.push((VIEWS.into(), Source::Memory { mode: 0o700, size: 1 << 20 }));
        Ok(Self::on_an_empty_root(mounts))
    }

    fn on_an_empty_root(others: Vec<(PathBuf, Source)>) -> Self {
        let mut mounts = vec![("/".into(), Source::Top), ("/dev".into(), Source::Devices)];
        mounts.extend(others);
        // Of two at one path only the later is kept, as the kernel stacks nothing on a file.
        mounts.reverse();
        mounts.sort_by(|(one, _): &(PathBuf, _), (other, _)| one.cmp(other));
        mounts.dedup_by(|(one, _), (other, _)| one == other);
        Self(mounts)
    }

    /// Whether `path` would be made in memory of ours. Nothing is ever made in a grant.
    pub(crate) fn may_make(&self, path: &Path) -> bool {
        matches!(self.holder(path), Some(Source::Top | Source::Memory { .. }))
    }

    /// What to mount, in turn, so that `path` shows the host's `from`. `place` is where `path` is
    /// for us.
    ///
    /// nullfs refuses, with EDEADLK, to cover its own view of the very thing that is mounted. That
    /// is so for a grant or a root inside another.
    pub(crate) fn mounts_for(
        &self,
        (path, place): (&Path, &Path),
        (from, access): (&Path, Access),
        is_dir: bool,
    ) -> io::Result<Vec<Source>> {
        let wanted = Source::Host(from.into(), access);
        let Some(Source::Host(_, around)) = self.holder(path) else { return Ok(vec![wanted]) };
        match (is_dir, access) {
            (true, _) => Ok(vec![SMALL, wanted]),
            (false, _) if access == *around => Ok(Vec::new()),
            (false, Access::Read) => Ok(vec![Source::Host(place.into(), access)]),
            (false, Access::Write) => Err(io::Error::other(
                "FreeBSD can't show one writable file in a read-only folder. Grant its folder",
            )),
        }
    }

    fn holder(&self, path: &Path) -> Option<&Source> {
        self.0.iter().rfind(|(at, _)| path != at && path.starts_with(at)).map(|(_, source)| source)
    }
}

fn as_it_is(path: &Path, access: Access) -> (PathBuf, Source) {
    (path.into(), Source::Host(path.into(), access))
}

impl Source {
    /// For `nmount`. A mask's are those for a folder.
    pub(crate) fn parameters(&self, at: &Path) -> Vec<Parameter> {
        let (kind, mut parameters) = match self {
            // A remount gets the first mount's options again, and tmpfs refuses `mode` in one.
            Self::Top => ("tmpfs", vec![("size", text(SMALL_SIZE.to_string()))]),
            Self::Host(path, access) => {
                let access = if *access == Access::Write { "rw" } else { "ro" };
                ("nullfs", vec![("target", text(path)), (access, Value::Set)])
            }
            Self::Memory { mode, size } => (
                "tmpfs",
                vec![("mode", text(format!("{mode:o}"))), ("size", text(size.to_string()))],
            ),
            Self::Mask => ("tmpfs", vec![("mode", text("0")), ("ro", Value::Set)]),
            Self::Devices => ("devfs", vec![("ruleset", text(JAIL_RULESET))]),
            Self::Descriptors => ("fdescfs", Vec::new()),
        };
        parameters.extend([("fstype", text(kind)), ("fspath", text(at)), ("nosuid", Value::Set)]);
        parameters
    }
}
