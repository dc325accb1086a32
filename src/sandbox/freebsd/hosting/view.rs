//! The root that a tenant's provider starts in.
//!
//! In it the tenant's folder really is at `/playground`, so nothing later translates a path, and
//! every other tenant is absent. It is a chroot and not a jail, as a jailed launcher could set no
//! limit. The provider goes on to enter Capsicum, and each session a jail.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::{chdir, chroot};

use super::super::plan::layout::Layout;
use super::super::plan::sources::refuse_swappable;
use super::super::{sys, view};
use crate::policy::Policy;
use crate::sandbox::PROGRAMS;
use crate::sandbox::{Access, Fix, Grant, LayerFolders, SandboxError, Step};

/// The system and the policy's grants, and a few mounts.
pub(crate) struct TenantView<'a> {
    /// Never shown.
    pub(crate) cover: &'a Path,
    /// Each host path, and the absolute path to show it at.
    pub(crate) mounts: Vec<(PathBuf, &'a Path)>,
    /// Whom root becomes. Nobody else can enter.
    pub(crate) uid: Option<u32>,
    /// Refused.
    pub(crate) layer: Option<LayerFolders>,
}

impl TenantView<'_> {
    /// Moves this process in. It acts as the tenant, and keeps the way back to root, which its
    /// launcher needs, until it confines itself. The view is removed once both have gone.
    pub(crate) fn enter(&self, policy: &Policy) -> Result<(), SandboxError> {
        if self.layer.is_some() {
            return Err("only Linux has overlayfs").step("host a sandbox");
        }
        let uid = self.uid.ok_or("only root can make a jail").step("host a tenant")?;
        let layout = Layout::for_tenant(&self.mounts, &shown(policy)?, self.cover)?;
        let view = view::View::build(layout, |_| Ok(()))?;
        let enter = || -> io::Result<()> {
            chroot(view.creator.view())?;
            chdir("/")?;
            sys::set_group(uid)?;
            sys::set_user(uid, 0)
        };
        enter().step("enter a tenant's view")
    }
}

/// All that the launcher may want to show to a session.
#[expect(clippy::disallowed_methods, reason = "nmount(2) takes paths")]
fn shown(policy: &Policy) -> Result<Vec<Grant>, SandboxError> {
    let system = PROGRAMS.iter().chain(&["/etc"]).map(Path::new).filter(|path| path.exists());
    let mut shown: Vec<_> =
        system.map(|path| Grant { path: path.into(), access: Access::Read }).collect();
    for (paths, access) in
        [(&policy.shell.read, Access::Read), (&policy.shell.write, Access::Write)]
    {
        for path in paths {
            let step = format!("grant {} to a tenant", path.display());
            let real = path.canonicalize().step_or(&step, Fix::ChangeGrant)?;
            // Inside, the launcher could no longer tell whether an agent can change the link.
            if real != *path {
                let cause = format!("on FreeBSD it must be spelled {}", real.display());
                return Err(SandboxError::new(step, cause, Fix::ChangeGrant));
            }
            refuse_swappable(&real, |it| it.symlink_metadata().map(|it| (it.uid(), it.mode())))?;
            shown.push(Grant { path: real, access });
        }
    }
    Ok(shown)
}
