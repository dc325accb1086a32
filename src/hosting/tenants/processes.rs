//! Which processes run for a tenant.
//!
//! Each holds an `fcntl` lock. The kernel drops it when the process ends, and `F_GETLK` names its
//! holder, so there is no pid file to go stale.

use std::fs::File;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, Signal, fcntl_getlk, kill_process};

use super::error::{HostingError, IoContext};
use super::inspection::{Detail, Inspection, Usage};
use super::state_path::{StatePath, open_file, private_file};
use super::tenant_dir::TenantDir;
use crate::sandbox::hosting::{Descendants, memory_and_cpu};

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(3);
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProcessKind {
    /// One at a time: a new one waits for the old one, which is already stopping.
    Provider,
    /// One at a time: a new one ends the old one, whose link is no longer in use.
    Worker,
    /// An operator's shell or command.
    Attach,
    /// A command such as `checkpoint --tenant`. It runs nothing of the tenant's, so it is allowed
    /// while the tenant is suspended, and doesn't make it live.
    Operator,
}

impl ProcessKind {
    const LIVE: [Self; 3] = [Self::Provider, Self::Worker, Self::Attach];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Provider => "provider",
            Self::Worker => "worker",
            Self::Attach => "attach",
            Self::Operator => "operator",
        }
    }
}

/// Marks this process as one of the tenant's, until it is dropped.
pub(crate) struct ProcessLock {
    _held: File,
}

impl TenantDir {
    /// Read the record only after this. `destroy` and `suspend` mark the record and then end every
    /// holder of a lock, so a process that starts meanwhile either sees the mark or is ended.
    pub(crate) fn register_process(&self, kind: ProcessKind) -> Result<ProcessLock, HostingError> {
        if kind == ProcessKind::Worker {
            self.end(kind)?;
        }
        let operation = match kind {
            ProcessKind::Provider | ProcessKind::Worker => FlockOperation::LockExclusive,
            ProcessKind::Attach | ProcessKind::Operator => FlockOperation::LockShared,
        };
        let path = self.lock_file(kind);
        let file = path.attempt("open", |dir, it| dir.open_with(it, private_file().read(true)))?;
        fcntl_lock(&file, operation).context("lock", &path.absolute)?;
        Ok(ProcessLock { _held: file.into_std() })
    }

    pub(crate) fn has_processes(&self) -> Result<bool, HostingError> {
        let mut kinds = ProcessKind::LIVE.into_iter();
        kinds.try_fold(false, |any, kind| Ok(any || self.holder(kind)?.is_some()))
    }

    /// All but its sessions, which only its provider knows.
    pub(crate) fn inspect(&self, detail: Detail) -> Result<Inspection, HostingError> {
        let (mut found, mut pids) = (Inspection::default(), Vec::new());
        for kind in ProcessKind::LIVE {
            let Some(holder) = self.holder(kind)? else { continue };
            found.is_live = true;
            pids.extend(holder.pid);
            if let Some(pid) = holder.pid.filter(|_| kind != ProcessKind::Attach) {
                let start = self.start_of(kind.as_str(), pid);
                found.has_old_binary |= start.as_ref().is_none_or(|it| it.has_old_binary());
                found.policy_digests.extend(start.map(|it| it.policy_digest));
            }
        }
        if detail >= Detail::Usage {
            let (memory_bytes, cpu_seconds) = memory_and_cpu(pids).unzip();
            found.usage = Some(Usage { memory_bytes, cpu_seconds, ..self.disk_usage()? });
        }
        Ok(Inspection { ending: self.ending(), ..found })
    }

    /// Returns when no process of the tenant is left, in any session.
    pub(crate) fn end_processes(&self) -> Result<(), HostingError> {
        ProcessKind::LIVE
            .into_iter()
            .chain([ProcessKind::Operator])
            .try_for_each(|kind| self.end(kind))
    }

    fn end(&self, kind: ProcessKind) -> Result<(), HostingError> {
        // After a SIGKILL, sessions outlast the holder of the lock for a moment.
        let (start, mut descendants) = (Instant::now(), Descendants::default());
        while let Some(holder) = self.holder(kind)? {
            let Some(pid) = holder.pid.filter(|_| start.elapsed() < KILL_TIMEOUT) else {
                return Err(HostingError::StillRunning(self.name.clone()));
            };
            descendants.add(pid);
            let signal = if start.elapsed() < GRACE { Signal::TERM } else { Signal::KILL };
            // This fails if it has just ended, which the next iteration finds out.
            let _ = kill_process(pid, signal);
            sleep(Duration::from_millis(20));
        }
        descendants.end().then_some(()).ok_or_else(|| HostingError::StillRunning(self.name.clone()))
    }

    fn holder(&self, kind: ProcessKind) -> Result<Option<Flock>, HostingError> {
        let path = self.lock_file(kind);
        let Some(file) = path.if_present("open", open_file)? else { return Ok(None) };
        fcntl_getlk(&file, &FlockType::WriteLock.into()).context("inspect", &path.absolute)
    }

    fn lock_file(&self, kind: ProcessKind) -> StatePath {
        self.path.join(format!("{}.lock", kind.as_str()))
    }
}
