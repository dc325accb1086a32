//! Which of the host's paths are fit to be mounted in a view.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, RawMode};

use super::layout::{Layout, Source};
use crate::sandbox::{Access, Fix, SandboxError, Step};

/// No call can be filtered, so a session can set the setuid bit, and a view's own `nosuid` holds
/// only inside. What is shown at another path than its own lies in the state, which is private.
pub(crate) fn refuse_setuid(
    layout: &Layout,
    is_nosuid: impl Fn(&Path) -> io::Result<bool>,
) -> Result<(), SandboxError> {
    for (at, source) in &layout.0 {
        let path = at.display();
        let step = format!("let the shell write to {path}");
        if *source == Source::Host(at.clone(), Access::Write) && !is_nosuid(at).step(&step)? {
            let cause = format!(
                "a setuid program that it left there would work outside. Set setuid=off on the \
                 ZFS dataset, or run `mount -t nullfs -o nosuid {path} {path}`"
            );
            return Err(SandboxError::new(step, cause, Fix::None));
        }
    }
    Ok(())
}

/// A mount takes a name and follows links, so only root may have a say in where a tenant's grant
/// leads. `examine` gives a path's owner and mode, and follows no link.
pub(crate) fn refuse_swappable(
    grant: &Path,
    examine: impl Fn(&Path) -> io::Result<(u32, u32)>,
) -> Result<(), SandboxError> {
    const WRITABLE_BY_OTHERS: u32 = 0o022;
    const STICKY: u32 = 0o1000;
    let step = format!("grant {} to a tenant", grant.display());
    let mut path = PathBuf::new();
    let mut above: Option<(u32, u32)> = None;
    // From the top, so that what has been examined can no longer change.
    for name in grant {
        let folder = path.clone();
        path.push(name);
        let (owner, mode) = examine(&path).step_or(&step, Fix::ChangeGrant)?;
        let keeps_its_name = above.is_none_or(|(folders_owner, folders_mode)| {
            let is_shared = folders_mode & WRITABLE_BY_OTHERS != 0;
            folders_owner == 0 && (!is_shared || (folders_mode & STICKY != 0 && owner == 0))
        });
        let cause = if FileType::from_raw_mode(mode as RawMode) == FileType::Symlink {
            format!("{} is a link, and FreeBSD takes only the real path", path.display())
        } else if !keeps_its_name {
            format!("others than root can replace what is in {}", folder.display())
        } else {
            above = Some((owner, mode));
            continue;
        };
        return Err(SandboxError::new(step, cause, Fix::ChangeGrant));
    }
    Ok(())
}
