//! What the gateway takes from the host.

use std::io;
use std::os::unix::fs::fchown;
use std::path::PathBuf;

use rustix::fs::{AtFlags, Gid, Uid, chownat};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::state::{Folder, State, StateError};
use crate::audit::Log;
use crate::policy::Policy;

/// The gateway's audit log and the folder that holds it, given to `owner` if there is one.
///
/// It is a chain of its own: the process that faces the network can't touch any other.
pub(crate) fn audit_log(
    state: &State,
    policy: &Policy,
    owner: Option<u32>,
) -> Result<(Log, PathBuf), StateError> {
    let own = State::open(Some(&state.folder("gateway")?.path))?;
    let (log, folder) = (super::audit::open(&own, policy)?, own.audit()?);
    match owner.map_or(Ok(()), |owner| give(&folder, owner)) {
        Ok(()) => Ok((log, folder.path)),
        Err(cause) => Err(StateError::Unusable { path: folder.path, cause }),
    }
}

/// Follows no link: an earlier gateway could write here.
fn give(folder: &Folder, owner: u32) -> io::Result<()> {
    let (user, group) = (Some(Uid::from_raw(owner)), Some(Gid::from_raw(owner)));
    for entry in folder.dir.entries()? {
        chownat(&folder.dir, entry?.file_name(), user, group, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    fchown(&folder.dir, Some(owner), Some(owner))
}

/// Raises the limit on open files as far as it goes, and gives it.
pub(crate) fn raise_descriptor_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
