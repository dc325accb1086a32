//! The mount table, as this process's root sees it.

use std::io;
use std::path::Path;

use super::plan::names::{Creator, seen_from};
use super::plan::overlap::{self, Alias};
use super::sys::mount::{self, Mounted};
use crate::sandbox::{Access, SandboxError, Step};

/// Oldest first. A tenant's process has a view as its root, and gets only the mounts inside.
pub(super) fn table() -> io::Result<Vec<Mounted>> {
    let root = Mounted::from(&rustix::fs::statfs("/")?).at;
    let mut table = mount::table()?;
    table.retain_mut(|mounted| seen_from(&root, &mounted.at).map(|at| mounted.at = at).is_some());
    Ok(table)
}

pub(super) fn refuse_overlap(own: Creator) -> Result<(), SandboxError> {
    let (aliases, filesystems): (Vec<_>, Vec<_>) =
        table().step("list the mounts")?.into_iter().partition(|it| it.kind == "nullfs");
    let aliases = aliases.iter().map(|it| {
        let access = if it.is_read_only { Access::Read } else { Access::Write };
        Alias { at: &it.at, from: Path::new(&it.from), access }
    });
    let is_a_filesystem = |path: &Path| filesystems.iter().any(|it| it.at == path);
    overlap::refuse(own, &aliases.collect::<Vec<_>>(), is_a_filesystem)
}

/// Unmounts all at and below `folder`, which is ours, and removes it. Says whether it had a mount.
#[expect(clippy::disallowed_methods, reason = "nmount(2) takes paths")]
pub(super) fn remove(folder: &Path) -> io::Result<bool> {
    let mut table = table()?;
    table.retain(|mounted| mounted.at.starts_with(folder));
    // Newest first, as a filesystem stays while another is stacked on it.
    table.iter().rev().try_for_each(Mounted::unmount)?;
    // Never with its contents: those could be somebody's files, seen through a mount.
    let _ = std::fs::remove_dir(folder);
    Ok(!table.is_empty())
}
