//! Which processes run for a tenant.
//!
//! Each holds a POSIX lock. The kernel drops it when the process ends and names its holder to
//! anyone who asks, so there is no pid file to go stale.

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
    /// One at a time: it waits for the one before it, which is on its way out.
    Provider,
    /// One at a time: it ends the one before it, whose link is no longer in use.
    Worker,
    /// An operator's shell or command.
    Attach,
}

impl Role {
    const ALL: [Self; 3] = [Self::Provider, Self::Worker, Self::Attach];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Provider => "provider",
            Self::Worker => "worker",
            Self::Attach => "attach",
        }
    }
}

/// Marks this process as one of the tenant's, until it is dropped.
pub(crate) struct Presence {
    _lock: File,
}

impl Folder {
    /// Read the record after this. `destroy` marks the record and then ends all who are present, so
    /// nobody slips between the two.
    pub(crate) fn announce(&self, role: Role) -> Result<Presence, HostingError> {
        if role == Role::Worker {
            self.end(role)?;
        }
        let path = self.lock_path(role);
        let file = private_file().read(true).open(&path).doing("open", &path)?;
        let operation = match role {
            Role::Provider | Role::Worker => FlockOperation::LockExclusive,
            Role::Attach => FlockOperation::LockShared,
        };
        fcntl_lock(&file, operation).doing("lock", &path)?;
        Ok(Presence { _lock: file })
    }

    pub(crate) fn has_processes(&self) -> Result<bool, HostingError> {
        Role::ALL.into_iter().try_fold(false, |any, role| Ok(any || self.holder(role)?.is_some()))
    }

    /// Ends every process of the tenant. Their sessions end with them.
    pub(crate) fn end_processes(&self) -> Result<(), HostingError> {
        Role::ALL.into_iter().try_for_each(|role| self.end(role))
    }

    fn end(&self, role: Role) -> Result<(), HostingError> {
        let start = Instant::now();
        while let Some(holder) = self.holder(role)? {
            let Some(pid) = holder.pid.filter(|_| start.elapsed() < PATIENCE) else {
                return Err(HostingError::StillRunning(self.name().clone()));
            };
            let signal = if start.elapsed() < GRACE { Signal::TERM } else { Signal::KILL };
            // It may have ended just now; the next turn tells.
            let _ = kill_process(pid, signal);
            sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    fn holder(&self, role: Role) -> Result<Option<Flock>, HostingError> {
        let path = self.lock_path(role);
        let Some(file) = if_present(File::open(&path)).doing("open", &path)? else {
            return Ok(None);
        };
        fcntl_getlk(&file, &FlockType::WriteLock.into()).doing("inspect", &path)
    }

    fn lock_path(&self, role: Role) -> PathBuf {
        self.path.join(role.as_str()).with_extension("lock")
    }
}
