//! Which processes run for a tenant.
//!
//! Each holds a POSIX lock. The kernel drops it when the process ends and names its holder to
//! anyone who asks, so there is no pid file to go stale, and no reused pid is ever signalled.

use std::fs::File;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, Signal, fcntl_getlk, kill_process};

use super::{Doing, Folder, HostingError, if_present, private_file};

/// How long a process has to end by itself, and then to die.
const GRACE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// One at a time.
    Provider,
    /// Workers, and the operator's attached commands.
    Command,
}

/// Marks this process as one of the tenant's, until it is dropped.
pub(crate) struct Presence {
    _lock: File,
}

impl Folder {
    fn lock_path(&self, role: Role) -> PathBuf {
        self.path.join(match role {
            Role::Provider => "provider.lock",
            Role::Command => "command.lock",
        })
    }

    /// A provider waits here for the one before it to end.
    ///
    /// Read the record after this: `destroy` removes the record and then ends all who are present,
    /// so that nobody slips between the two.
    pub(crate) fn announce(&self, role: Role) -> Result<Presence, HostingError> {
        let path = self.lock_path(role);
        let file = private_file().read(true).open(&path).doing("open", &path)?;
        let operation = match role {
            Role::Provider => FlockOperation::LockExclusive,
            Role::Command => FlockOperation::LockShared,
        };
        fcntl_lock(&file, operation).doing("lock", &path)?;
        Ok(Presence { _lock: file })
    }

    /// One of the processes in this role.
    pub(crate) fn holder(&self, role: Role) -> Result<Option<Flock>, HostingError> {
        let path = self.lock_path(role);
        let Some(file) = if_present(File::open(&path)).doing("open", &path)? else {
            return Ok(None);
        };
        fcntl_getlk(&file, &FlockType::WriteLock.into()).doing("inspect", &path)
    }

    pub(crate) fn any_holder(&self) -> Result<Option<Flock>, HostingError> {
        Ok(self.holder(Role::Provider)?.or(self.holder(Role::Command)?))
    }

    /// Ends every process of the tenant. Their sessions end with them.
    pub(crate) fn end_processes(&self) -> Result<(), HostingError> {
        let start = Instant::now();
        while let Some(holder) = self.any_holder()? {
            let Some(pid) = holder.pid.filter(|_| start.elapsed() < PATIENCE) else {
                return Err(HostingError::StillRunning(self.name().clone()));
            };
            let signal = if start.elapsed() < GRACE {
                Signal::TERM
            } else {
                Signal::KILL
            };
            // It may have ended just now; the next turn tells.
            let _ = kill_process(pid, signal);
            sleep(Duration::from_millis(20));
        }
        Ok(())
    }
}
