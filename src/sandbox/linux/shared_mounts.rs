//! The roots and HOME, mounted in the launcher's own namespace, from where sessions copy them.
//!
//! The roots here are shared mounts, so a mask that the guard puts on one appears at once in
//! every session, and nothing in a session needs any privilege.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use rustix::fs::{FileType, Stat, fstat};
use rustix::mount::{MountAttrFlags, MountPropagationFlags as Propagation, mount_change};

use super::{identity, mounts, sys};
use crate::git::private::COPIES;
use crate::root::BypassPolicy;
use crate::root::Folder;
use crate::sandbox::{Access, Fix, Plan, SandboxError, Step, User};

pub(crate) struct SharedMounts {
    path: PathBuf,
    /// The roots, in the order of [`Plan::trees`].
    pub(super) trees: Vec<MountedRoot>,
    pub(super) home: PathBuf,
    /// What sessions see at [`COPIES`].
    pub(super) git: PathBuf,
    /// The same, open. Absent if the roots are read-only.
    git_copies: Option<Folder>,
}

pub(super) struct MountedRoot {
    pub(super) host_path: PathBuf,
    pub(super) visible: PathBuf,
    /// A second mount of the same folder, which lies unreachable beneath the first. A folder that
    /// is a mount point anywhere in a namespace can't be renamed or removed. Pinning it here,
    /// rather than in sight, keeps renames into it from failing with EXDEV.
    pub(super) pins: PathBuf,
}

impl SharedMounts {
    /// `paths_now` has the present path of each of [`Plan::trees`].
    pub(super) fn build(plan: &Plan, paths_now: &[PathBuf]) -> Result<Self, SandboxError> {
        // Copied before our tmpfs is mounted, which may itself lie under one of them.
        let mut copies = Vec::new();
        let mut trees = Vec::new();
        let mut place_for = |copy| {
            copies.push((copy, plan.mount_point.join(copies.len().to_string())));
            plan.mount_point.join((copies.len() - 1).to_string())
        };
        for (tree, path) in plan.trees().zip(paths_now) {
            let opened = fstat(tree.dir()).step("examine a root")?;
            trees.push(MountedRoot {
                host_path: tree.path().to_owned(),
                visible: place_for(copy_as(plan.user, path, plan.tree_access(), Some(&opened))?),
                pins: place_for(copy_plain(path, Access::Read)?),
            });
        }
        let home = place_for(copy_as(plan.user, &plan.home, Access::Write, None)?);

        let mut shared = Self {
            path: plan.mount_point.clone(),
            trees,
            home,
            git: plan.mount_point.join("git"),
            git_copies: None,
        };
        shared.attach_all(copies).step_or("mount the launcher's folders", Fix::AllowNamespaces)?;
        shared.mount_git_copies(plan).step("mount the sessions' git configuration")?;
        Ok(shared)
    }

    /// A tmpfs, so that sessions write nothing in the state, and can't fill its disk.
    #[expect(clippy::disallowed_methods, reason = "it is in the launcher's own tmpfs")]
    fn mount_git_copies(&mut self, plan: &Plan) -> io::Result<()> {
        let (place, User { uid, gid, .. }) = (self.git.clone(), plan.user);
        fs::create_dir(&place)?;
        mounts::tmpfs(&place, &format!("mode=0700,uid={uid},gid={gid},size=32m,nr_inodes=64k"))?;
        let folder = Folder::new(fs::File::open(&place).map(Dir::from_std_file)?, COPIES.into());
        self.git_copies = plan.sessions_can_write().then_some(folder);
        Ok(())
    }

    pub(crate) fn git_copies(&self) -> Option<&Folder> {
        self.git_copies.as_ref()
    }

    /// A symlink for the guard to mount, out of every session's reach.
    #[expect(clippy::disallowed_methods, reason = "it is in the launcher's own tmpfs")]
    pub(super) fn symlink_to(&self, target: &Path) -> io::Result<OwnedFd> {
        let link = self.path.join(blake3::hash(target.as_os_str().as_encoded_bytes()).to_string());
        mounts::locate(&link)
            .or_else(|_| symlink(target, &link).and_then(|()| mounts::locate(&link)))
    }

    #[expect(
        clippy::disallowed_methods,
        reason = "it makes mount points in the launcher's own tmpfs"
    )]
    fn attach_all(&self, copies: Vec<(OwnedFd, PathBuf)>) -> io::Result<()> {
        mounts::tmpfs(&self.path, "mode=0700")?;
        fs::create_dir(self.view())?;
        fs::DirBuilder::new().mode(0o0).create(self.mask(true))?;
        fs::OpenOptions::new().write(true).create_new(true).mode(0o0).open(self.mask(false))?;
        for (copy, place) in copies {
            fs::create_dir(&place)?;
            mounts::attach(copy, mounts::locate(&place)?)?;
            // Private first: a mount that the host made later would arrive writable and unmasked.
            mount_change(&place, Propagation::PRIVATE | Propagation::REC)?;
            mount_change(&place, Propagation::SHARED | Propagation::REC)?;
        }
        Ok(())
    }

    /// A file for the guard to mount, out of every session's reach.
    #[expect(clippy::disallowed_methods, reason = "it is in the launcher's own tmpfs")]
    pub(super) fn file_with(&self, contents: &[u8]) -> io::Result<OwnedFd> {
        let file = self.path.join(format!("file-{}", blake3::hash(contents)));
        mounts::locate(&file).or_else(|_| {
            fs::write(&file, contents)?;
            fs::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o444))?;
            mounts::locate(&file)
        })
    }

    /// Where a session builds its view.
    pub(super) fn view(&self) -> PathBuf {
        self.path.join("view")
    }

    /// Masks `path`, unless it is missing or masked.
    pub(super) fn cover(&self, path: &Path) -> io::Result<()> {
        let target = match mounts::locate(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            target => target?,
        };
        let found = fstat(&target)?;
        let mask = mounts::locate(&self.mask(FileType::from_raw_mode(found.st_mode).is_dir()))?;
        if found.st_dev == fstat(&mask)?.st_dev {
            return Ok(());
        }
        mounts::attach(mounts::copy_for(Access::Read, mask)?, target)
    }

    /// An unreadable folder or file. An empty, readable one would get committed.
    pub(super) fn mask(&self, for_folder: bool) -> PathBuf {
        self.path.join(if for_folder { "folder-mask" } else { "file-mask" })
    }
}

fn copy_plain(path: &Path, access: Access) -> Result<OwnedFd, SandboxError> {
    let copy = mounts::locate(path).and_then(|source| mounts::copy_for(access, source));
    copy.step(format_args!("mount {}", path.display()))
}

/// A copy in which `user` can work, and whose new files belong to the folder's owner.
pub(super) fn copy_as(
    user: User,
    path: &Path,
    access: Access,
    opened_as: Option<&Stat>,
) -> Result<OwnedFd, SandboxError> {
    let copy = copy_plain(path, access)?;
    let step = format!("mount {}", path.display());
    let found = fstat(&copy).step(&step)?;
    if opened_as.is_some_and(|it| (it.st_dev, it.st_ino) != (found.st_dev, found.st_ino)) {
        return Err(SandboxError::new(step, "it was replaced after it was opened", Fix::Restart));
    }
    if user.from_root && found.st_uid != user.uid {
        identity::namespace_swapping(found.st_uid, found.st_gid, user)
            .and_then(|owners| {
                sys::set_mount_attributes(
                    copy.as_fd(),
                    MountAttrFlags::empty(),
                    Some(owners.as_fd()),
                )
            })
            .step_or(format_args!("{step} with its owner mapped"), Fix::ChangeOwner)?;
    }
    Ok(copy)
}
