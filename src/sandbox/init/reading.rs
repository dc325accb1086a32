//! Opens files of the session for the file tools.
//!
//! The provider's own Landlock rules end at the roots, and stay so. Init has a command's user, view
//! and rules, so the kernel lets it open only what the shell could. It narrows that to a few
//! places, since its own /proc entries, which no command can open, must stay closed.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, openat};
use rustix::io::Errno;

use crate::root::{BypassPolicy, Folder, Kind, RealPath};
use crate::sandbox::{Layered, Plan, ambient};

/// The session's own folders, by their real paths.
pub(crate) struct OwnFolders {
    pub(crate) home: PathBuf,
    pub(crate) temporary: Vec<PathBuf>,
}

impl OwnFolders {
    pub(crate) fn in_a_view(plan: &Plan) -> Self {
        Self { home: plan.home_inside().into(), temporary: vec!["/tmp".into(), "/var/tmp".into()] }
    }

    /// Where `asked` leads, and the folder that it is in, if it can be read.
    pub(super) fn find(&self, plan: &Plan, asked: &Path) -> Option<(PathBuf, OwnedFd)> {
        let path = asked.strip_prefix("~").map_or(asked.to_owned(), |it| self.home.join(it));
        let RealPath { real, links, obstacle } = RealPath::of(&path);
        // A path in the roots is for their own rules to judge, and no link in them leads out.
        let has_link_in_root = links.iter().any(|(link, _)| plan.root.contains(link));
        if obstacle.is_some() || has_link_in_root || plan.root.contains(&real) {
            return None;
        }
        self.open(plan, &real).ok()?;
        let parent = parent_of(&real).ok()?.dir().try_clone().ok()?;
        Some((real, parent.into()))
    }

    /// Opens a file or folder for reading. It follows no link, so `path` is what is opened.
    pub(super) fn open(&self, plan: &Plan, path: &Path) -> io::Result<OwnedFd> {
        let view = plan.view();
        let mut places = self.temporary.iter().chain([&self.home]).chain(&view.for_file_tools);
        let mut logins = plan.policy.shell.login_files.iter().map(|it| self.home.join(&it.path));
        let is_own = Layered::OWN_FOLDERS.iter().any(|it| path.starts_with(it));
        let is_offered = (places.any(|it| path.starts_with(it))
            || (plan.layered.is_some() && !is_own))
            && !logins.any(|it| it == path);
        let name = path.file_name().filter(|_| is_offered).ok_or(Errno::NOENT)?;
        let parent = parent_of(path)?;
        // Merely opening a FIFO or a device has effects.
        if !matches!(Kind::of(&parent.metadata(name)?), Kind::File | Kind::Folder) {
            return Err(Errno::NOENT.into());
        }
        let inert = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(openat(parent.dir(), name, OFlags::RDONLY | inert, Mode::empty())?)
    }
}

fn parent_of(path: &Path) -> io::Result<Folder> {
    let top = Folder::new(ambient::open_top()?, "/".into());
    path.parent().and_then(|it| top.descend_to(it)).ok_or(Errno::NOENT.into())
}
