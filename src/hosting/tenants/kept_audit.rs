//! `destroy --keep-audit`: a provider's audit log, copied to where it outlives its tenant.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;

use super::database::now;
use super::error::HostingError;
use super::state_path::{DirLock, open_file, private_file};
use super::tenant_dir::{PROVIDER_STATE, TenantDir};
use super::walk::{has_vanished, open_below, open_regular, walk};

/// Twice what a log's rotation allows. The provider owns the files, and could have made more.
const MOST_BYTES: u64 = 1 << 30;

impl TenantDir {
    /// Call it once the tenant's processes have ended. `None` if it never had a log.
    pub(super) fn keep_audit(&self, _: &DirLock) -> Result<Option<PathBuf>, HostingError> {
        let source = self.path.if_present("read the audit log in", |dir, path| {
            open_below(&dir.open_dir(path)?, [PROVIDER_STATE.as_ref(), "audit".as_ref()])
        })?;
        let Some(source) = source else { return Ok(None) };
        let kept = self.hosting.path.join("kept-audit");
        let mut target = kept.join(format!("{}.{}", self.name, now()));
        while target.exists() {
            std::thread::sleep(std::time::Duration::from_millis(100));
            target = kept.join(format!("{}.{}", self.name, now()));
        }
        let unfinished = kept.join("unfinished");
        unfinished.if_present("remove", |dir, path| dir.remove_dir_all(path))?;
        unfinished.create_dir()?;
        unfinished.attempt("write", |dir, path| {
            copy_files(&source, &dir.open_dir(path)?)?;
            open_file(dir, path)?.sync_all()
        })?;
        unfinished.move_to(&target)?;
        Ok(Some(target.absolute))
    }
}

fn copy_files(source: &Dir, target: &Dir) -> io::Result<()> {
    let mut room = MOST_BYTES;
    walk(source, Path::new(""), |name, _| {
        let file = match open_regular(source, name.as_os_str()) {
            Err(error) if has_vanished(&error) => return Ok(false),
            file => file?,
        };
        let length = file.metadata()?.len();
        room = room.checked_sub(length).ok_or(io::ErrorKind::FileTooLarge)?;
        let mut copy = target.open_with(name, &private_file())?.into_std();
        io::copy(&mut file.take(length), &mut copy)?;
        copy.sync_all().map(|()| false)
    })
}
