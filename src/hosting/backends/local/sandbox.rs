//! The files of a sandbox on this host: its template, under a layer of its own.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;

use crate::hosting::ambient;
use crate::hosting::templates::{Template, Templates, layer};
use crate::hosting::tenants::{HostingError, IoContext, TenantConfig, TenantDir, TenantName};
use crate::policy::Policy;
use crate::provider::setup::LayeredFiles;
use crate::root::{Folder, Root};
use crate::sandbox::{LayerFolders, Layered};

/// Where the provider has the layer alone, to measure it.
const CHANGES: &str = "/playground-changes";
/// What a copy leaves free of the disk.
const RESERVE_BYTES: u64 = 64 << 20;

/// It costs the same whatever the template's size.
pub(super) fn create(
    tenant: &TenantConfig,
    from: Option<&TenantConfig>,
) -> Result<(), HostingError> {
    let TenantConfig { dir, record, policy, .. } = tenant;
    let origin = record.sandbox.as_ref();
    let origin = origin.ok_or_else(|| HostingError::NotASandbox(dir.name.clone()))?;
    Templates::open(&dir.hosting)?.require(&origin.template)?;
    layer::create(dir, record.uid)?;
    let Some(from) = from else { return Ok(()) };
    // Some network filesystems report no size.
    let (size, free) = dir.hosting.disk_space()?;
    let free = if size > 0 { free.saturating_sub(RESERVE_BYTES) } else { u64::MAX };
    layer::copy(&from.dir, dir, record.uid, policy.limits.disk.unwrap_or(free).min(free))
}

/// A sandbox's files, which this process alone may mount.
pub(super) struct SandboxFiles {
    template: Template,
    lock: File,
}

impl SandboxFiles {
    /// Also gives the overlay to mount, and adds to the `mounts` of the tenant's view.
    pub(super) fn take(
        dir: &TenantDir,
        template: &TenantName,
        mounts: &mut Vec<(PathBuf, &Path)>,
    ) -> Result<(Self, LayerFolders), HostingError> {
        let (templates, work) = (Templates::open(&dir.hosting)?, layer::work_folder(dir));
        mounts.extend([(work.clone(), Layered::PLACE.as_ref()), (dir.root(), CHANGES.as_ref())]);
        let folders =
            LayerFolders { template: templates.files_of(template), upper: dir.root(), work };
        Ok((Self { template: templates.record(template)?, lock: layer::lock(dir)? }, folders))
    }

    /// In the tenant's view. Gives the roots, which are the folders that the sandbox works in.
    pub(super) fn open(self, policy: &mut Policy) -> Result<(Root, LayeredFiles), HostingError> {
        let Self { template, lock } = self;
        // It would read all that the template has in the roots.
        policy.checkpoints.at_start = false;
        let open = |path: &str| ambient::open_dir(path.as_ref()).context("open", path.as_ref());
        let (top, changes) = (open(Layered::PLACE)?, open(CHANGES)?);
        let plan = Layered {
            has_host_system: template.is_base(),
            shell: (!template.is_base()).then(|| shell(&top)),
            environment: template.environment,
        };
        // The sandbox may have put a link in the place of either, and must still resume.
        let wanted =
            template.working_directory.as_deref().into_iter().chain([Layered::HOME.as_ref()]);
        let mut working = wanted.filter_map(|path| working_folder(&top, path).ok());
        let first = working.next().map_or_else(|| working_folder(&top, "/var/tmp".as_ref()), Ok);
        let (first, others) =
            (first.context("open", Layered::HOME.as_ref())?, Vec::from_iter(working));

        let root = |first, others| {
            let mut root = Root::new(first, others, Vec::new(), Some(Layered::HOME.into()), policy);
            root.is_layered = true;
            root
        };
        let all = others.iter().cloned().chain([Folder::new(top, "/".into())]);
        let mut whole = root(first.clone(), all.collect());
        whole.mounted_over = plan.mounted_over(policy);
        let changes = Arc::new(root(Folder::new(changes, CHANGES.into()), Vec::new()));
        let files = LayeredFiles { plan, whole: Arc::new(whole), changes };
        // The kernel releases it with this process.
        std::mem::forget(lock);
        Ok((root(first, others), files))
    }
}

/// Makes what is missing, and follows no link.
fn working_folder(top: &Dir, path: &Path) -> io::Result<Folder> {
    let enter = |parent: Dir, name: &OsStr| {
        parent
            .open_dir_nofollow(name)
            .or_else(|_| parent.create_dir(name).and_then(|()| parent.open_dir_nofollow(name)))
    };
    let folder = path.iter().skip(1).try_fold(top.try_clone()?, enter)?;
    Ok(Folder::new(folder, path.to_owned()))
}

fn shell(top: &Dir) -> PathBuf {
    let usual = ["bin/bash", "usr/bin/bash", "usr/local/bin/bash"];
    let found = usual.into_iter().find(|it| top.symlink_metadata(it).is_ok());
    Path::new("/").join(found.unwrap_or("bin/sh"))
}
