//! The mount namespace that a tenant's provider starts in.
//!
//! In it the tenant's folder really is at `/playground`, so nothing later translates a path, and
//! the state directory, with every other tenant, is absent. It confines nothing else: the provider
//! and its sessions go on to confine themselves as they do for a single user.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, fstat};
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, mount_remount, unmount,
};
use rustix::process::{chdir, pivot_root};
use rustix::thread::{CapabilitySet, UnshareFlags};

use super::super::{identity, landlock, mounts, overlay, sys};
use super::{become_user, cgroups};
use crate::policy::Policy;
use crate::sandbox::user_for;
use crate::sandbox::{LayerFolders, SandboxError, Step};

const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOEXEC);

/// The host's tree, less one folder and plus a few mounts.
pub(crate) struct TenantView<'a> {
    /// Shown as empty.
    pub(crate) cover: &'a Path,
    /// Each host path, and the absolute path to show it at.
    pub(crate) mounts: Vec<(PathBuf, &'a Path)>,
    /// Whom root becomes. Anybody else stays who they are.
    pub(crate) uid: Option<u32>,
    /// A sandbox's overlay. It is mounted first, so `mounts` can show it.
    pub(crate) layer: Option<LayerFolders>,
}

/// What one path of the new root will be.
enum RootEntry {
    Tree(OwnedFd),
    Link(PathBuf),
}

impl TenantView<'_> {
    /// Moves this process in, and leaves it no privilege. It must have one thread.
    pub(crate) fn enter(&self, _: &Policy) -> Result<(), SandboxError> {
        landlock::abi()?;
        cgroups::enter_own(self.uid);
        self.unshare()
            .step("make the namespaces that hosting requires (see `playground doctor`)")?;
        self.layer.iter().try_for_each(|layer| overlay::mount_layer(layer, self.uid))?;
        let entries = self.entries().step("copy the mounts for a tenant")?;
        build_root(self.cover, entries).step("build a tenant's view")?;
        match self.uid {
            Some(uid) => become_user(uid),
            None => identity::drop_capabilities(CapabilitySet::empty()).step("drop capabilities"),
        }
    }

    fn unshare(&self) -> io::Result<()> {
        if self.uid.is_none() {
            identity::enter_own_namespace(user_for(0, 0))?;
        }
        sys::unshare(UnshareFlags::NEWNS)?;
        // The host's unmounts still arrive, so a tenant keeps no disk busy. Ours don't go out.
        Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
    }

    #[expect(clippy::disallowed_methods, reason = "it builds a tenant's view")]
    fn entries(&self) -> io::Result<Vec<(PathBuf, RootEntry)>> {
        let mut entries = Vec::new();
        // First these, which lie under the cover.
        for (source, target) in &self.mounts {
            entries.push((target.to_path_buf(), copy_tree(source)?));
        }
        mount("cover", self.cover, "tmpfs", INERT | MountFlags::RDONLY, c"mode=0755")?;
        for top in fs::read_dir("/")? {
            let top = top?;
            let (path, kind) = (top.path(), top.file_type()?);
            if self.mounts.iter().any(|(_, target)| target.starts_with(&path)) {
                continue;
            }
            if kind.is_symlink() {
                entries.push((path.clone(), RootEntry::Link(fs::read_link(path)?)));
            } else if kind.is_dir() {
                entries.push((path.clone(), copy_tree(&path)?));
            }
        }
        Ok(entries)
    }
}

#[expect(clippy::disallowed_methods, reason = "it builds a tenant's view")]
fn copy_tree(path: &Path) -> io::Result<RootEntry> {
    mounts::copy(mounts::locate(&path.canonicalize()?)?).map(RootEntry::Tree)
}

/// `/` takes no new name, so a tmpfs on `scratch` replaces it. A chroot would not do: the kernel
/// gives a chrooted process no user namespace.
#[expect(clippy::disallowed_methods, reason = "it builds a tenant's view")]
fn build_root(scratch: &Path, entries: Vec<(PathBuf, RootEntry)>) -> io::Result<()> {
    mount("tenant", scratch, "tmpfs", INERT, c"mode=0755")?;
    chdir(scratch)?;
    for (path, entry) in entries {
        let path = path.strip_prefix("/").map_err(io::Error::other)?;
        match entry {
            RootEntry::Link(target) => symlink(target, path)?,
            RootEntry::Tree(tree) => attach(&tree, path)?,
        }
    }
    mount_remount(".", INERT | MountFlags::RDONLY, "")?;
    pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    Ok(chdir("/")?)
}

#[expect(clippy::disallowed_methods, reason = "it builds a tenant's view")]
fn attach(tree: &OwnedFd, path: &Path) -> io::Result<()> {
    if FileType::from_raw_mode(fstat(tree)?.st_mode).is_dir() {
        fs::create_dir_all(path)?;
    } else {
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent)?;
            // Whatever the operator's umask.
            fs::set_permissions(parent, fs::Permissions::from_mode(0o755))?;
        }
        File::create(path)?;
    }
    mounts::attach(tree, mounts::locate(path)?)
}
