//! A draft, as the sandbox knows it: overlays in place of the roots and of HOME.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has overlayfs"))]

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use crate::root::{BypassPolicy, Folder};
use crate::state::StateFolder;

/// The folders of an overlay, in its folder of the state. Only HOME's has a `MERGED`.
pub(crate) const UPPER: &str = "upper";
pub(super) const WORK: &str = "work";
pub(super) const MERGED: &str = "merged";

/// What to mount.
pub(crate) struct Overlay {
    pub(crate) real: Folder,
    /// Where the changes go.
    pub(crate) folder: StateFolder,
}

/// What is mounted.
#[derive(Clone)]
pub(crate) struct Drafted {
    pub(super) trees: Vec<DraftedTree>,
    /// The path of HOME's [`Overlay::real`] and [`Overlay::folder`].
    pub(super) real_home: PathBuf,
    pub(super) home_folder: PathBuf,
    /// The two, merged.
    pub(super) home: Folder,
    /// Keeps the draft from being mounted again while a session has it.
    pub(super) lock: std::sync::Arc<OwnedFd>,
}

/// Each has the real folder's path.
#[derive(Clone)]
pub(super) struct DraftedTree {
    pub(super) real: Folder,
    pub(super) upper: Folder,
    pub(super) merged: Folder,
}

impl Drafted {
    /// Whether a change to `folder` goes to the draft. Each overlay has a device of its own.
    pub(crate) fn covers(&self, folder: &Folder) -> bool {
        let device = |it: &Folder| rustix::fs::fstat(it.dir()).map(|it| it.st_dev);
        device(folder).is_ok_and(|own| self.trees.iter().any(|it| device(&it.merged) == Ok(own)))
    }

    /// Those that the launcher needs.
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let folders = self.trees.iter().flat_map(|it| [&it.real, &it.upper, &it.merged]);
        folders.chain([&self.home]).map(|it| it.dir().as_fd()).chain([self.lock.as_fd()])
    }
}
