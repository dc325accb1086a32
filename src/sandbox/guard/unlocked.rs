//! Keeps a session from locking the launcher out of a folder with `chmod`.
//!
//! An ordinary user's launcher overrides no mode on a folder of another group, as in a shared
//! repository. But it is the owner just as much as the session is, so it can change the mode back.

use std::ffi::OsStr;

use cap_std::fs::MetadataExt;
use rustix::fs::{Access, AtFlags, accessat};
use rustix::io::Errno;

use crate::root::BypassPolicy;
use crate::root::Folder;
use crate::sandbox::Plan;
use crate::sandbox::paths::set_mode;

/// Each holds a descriptor. Any more stay open to their owner.
const MAX_RESTORED: usize = 256;

/// An access, and the bits of a mode that give it to the owner.
#[derive(Clone, Copy)]
pub(super) struct Need(Access, u32);

pub(super) const TO_LIST: Need = Need(Access::READ_OK.union(Access::EXEC_OK), 0o500);
pub(super) const TO_RENAME: Need = Need(Access::WRITE_OK.union(Access::EXEC_OK), 0o300);

/// Folders that get their modes back when this is dropped.
#[derive(Default)]
pub(super) struct Unlocked(Vec<(Folder, u32)>);

impl Unlocked {
    /// A read-only root and another user's folder stay as they are: no session can have locked them.
    pub(super) fn add(&mut self, plan: &Plan, folder: &Folder, need @ Need(_, bits): Need) {
        if plan.sessions_can_write()
            && is_denied(folder, ".".as_ref(), need)
            && let Ok(before) = folder.dir().dir_metadata().map(|it| it.mode())
            && set_mode(folder, before | bits).is_ok()
            && self.0.len() < MAX_RESTORED
        {
            self.0.push((folder.clone(), before));
        }
    }

    /// As [`Self::add`], without opening a folder that needs nothing.
    pub(super) fn add_child(&mut self, plan: &Plan, parent: &Folder, name: &OsStr) {
        if is_denied(parent, name, TO_LIST)
            && let Ok(folder) = parent.open_folder(name)
        {
            self.add(plan, &folder, TO_LIST);
        }
    }
}

impl Drop for Unlocked {
    fn drop(&mut self) {
        for (folder, before) in self.0.drain(..).rev() {
            let _ = set_mode(&folder, before);
        }
    }
}

pub(super) fn is_locked_by_another(folder: &Folder) -> bool {
    !is_ours(folder) && is_denied(folder, ".".as_ref(), TO_LIST)
}

pub(super) fn is_ours(folder: &Folder) -> bool {
    rustix::fs::fstat(folder.dir()).is_ok_and(|it| it.st_uid == rustix::process::geteuid().as_raw())
}

fn is_denied(parent: &Folder, name: &OsStr, Need(access, _): Need) -> bool {
    accessat(parent.dir(), name, access, AtFlags::EACCESS) == Err(Errno::ACCESS)
}
