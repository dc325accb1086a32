//! The gateway's start: it opens what it needs, and then confines itself.

use std::io;
use std::os::unix::fs::fchown;
use std::path::Path;

use rustix::fs::{AtFlags, Gid, Uid, chownat};

use crate::audit::{Event, Log};
use crate::egress::Fetcher;
use crate::egress::ambient::fetcher;
use crate::hosting::supervisor::Supervisor;
use crate::hosting::tenants::database::Database;
use crate::hosting::tenants::{GATEWAY_UID, HostingDir, HostingError, hosting_policy};
use crate::policy::Policy;
use crate::policy::hosts::HostPattern;
use crate::sandbox::hosting::{become_user, is_root};
use crate::sandbox::proxy::confine_to_dialling;
use crate::sandbox::{Fix, SandboxError};
use crate::state::{State, StateError, StateFolder};

/// All the authority that the gateway has, opened before it is confined.
pub(crate) struct Handles {
    pub(super) store: Database,
    pub(super) supervisor: Supervisor,
    pub(super) audit: Log,
    pub(super) fetcher: Fetcher,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum GatewayStartError {
    #[error("can't start the supervisor")]
    Supervisor(#[source] io::Error),
    #[error(transparent)]
    Hosting(#[from] HostingError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
}

/// Takes all that the gateway will ever need, and then gives up the means to take more. Call it
/// before the second thread. `private` lists the private addresses that OAuth may fetch from.
pub(crate) fn open_and_confine(
    state: Option<&Path>,
    chosen_policy: Option<&str>,
    private: &[HostPattern],
) -> Result<Handles, GatewayStartError> {
    let policy = hosting_policy(chosen_policy)?;
    let state = State::open(state)?;
    let hosting = HostingDir::open(state.path(), None)?;
    let user = is_root().then_some(GATEWAY_UID);
    let (audit, audit_folder) = audit_log(&state, &policy, user)?;
    let store = hosting.store()?;
    // It has to start now, to keep root and stay unconfined.
    let supervisor =
        Supervisor::start(&hosting, chosen_policy).map_err(GatewayStartError::Supervisor)?;
    let fetcher = fetcher(private);
    // These descriptors lead to every tenant's files.
    drop((state, hosting));

    user.map(become_user).transpose()?;
    confine(audit_folder)?;
    audit.record(Event::Start { mode: "mcp-http", policy: policy.name(), roots: &[], draft: None });
    Ok(Handles { store, supervisor, audit, fetcher })
}

/// The gateway's audit log and the folder that holds it, given to `owner` if there is one.
///
/// It is a separate log, so that a compromised gateway can't change any other.
fn audit_log(
    state: &State,
    policy: &Policy,
    owner: Option<u32>,
) -> Result<(Log, StateFolder), StateError> {
    let own = State::open(Some(&state.folder("gateway")?.path))?;
    let (log, folder) = (own.audit_log(policy)?, own.audit()?);
    match owner.map_or(Ok(()), |owner| give(&folder, owner)) {
        Ok(()) => Ok((log, folder)),
        Err(cause) => Err(StateError::Unusable { path: folder.path, cause }),
    }
}

/// Follows no symlink: an earlier gateway could have planted one, to be given its target.
fn give(folder: &StateFolder, owner: u32) -> io::Result<()> {
    let (user, group) = (Some(Uid::from_raw(owner)), Some(Gid::from_raw(owner)));
    for entry in folder.dir.entries()? {
        chownat(&folder.dir, entry?.file_name(), user, group, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    fchown(&folder.dir, Some(owner), Some(owner))
}

/// Confines the gateway as the proxy is confined. Call it before the second thread.
fn confine(audit: StateFolder) -> Result<(), SandboxError> {
    match confine_to_dialling(Some(audit.dir.into())) {
        // It holds no tenant's files or commands, and has given up root.
        Err(error) if error.fix == Fix::UseAnotherSystem => {
            tracing::warn!("on this system, only its user's permissions confine the gateway");
            Ok(())
        }
        confined => confined,
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_methods, clippy::disallowed_types)]
mod tests {
    use std::fs;
    use std::net::{TcpListener, TcpStream};
    use std::os::unix::net::{UnixListener, UnixStream};
    use std::path::Path;
    use std::process::Command;

    use super::*;

    #[test]
    fn the_confined_gateway_keeps_its_log_and_the_network_and_nothing_else() {
        let state = tempfile::tempdir().unwrap();
        crate::sandbox::testing::in_own_process(|| try_before_and_after(state.path()));
        assert_eq!(fs::read(state.path().join("tenants-file")).unwrap(), b"canary");
        assert!(state.path().join("gateway/audit/allowed").exists());
    }

    fn try_before_and_after(state: &Path) {
        let (file, socket) = (state.join("tenants-file"), state.join("provider.sock"));
        let (_provider, worker) = (UnixListener::bind(&socket), TcpListener::bind("127.0.0.1:0"));
        let attempts = |contents| {
            [
                fs::write(&file, contents),
                fs::read(&file).map(drop),
                fs::read_dir(state).map(drop),
                UnixStream::connect(&socket).map(drop),
                TcpListener::bind("127.0.0.1:0").map(drop),
                Command::new("true").status().map(drop),
            ]
            .map(|outcome| outcome.err().map(|error| error.kind()))
        };
        assert_eq!(attempts("canary"), [None; 6]);

        let (_, audit) =
            audit_log(&State::open(Some(state)).unwrap(), &Policy::default(), None).unwrap();
        confine(audit).unwrap();
        let by_landlock = [Some(io::ErrorKind::PermissionDenied); 3];
        let by_seccomp = [Some(io::ErrorKind::Unsupported); 3];
        assert_eq!(attempts("changed")[..], [by_landlock, by_seccomp].concat());
        TcpStream::connect(worker.as_ref().unwrap().local_addr().unwrap()).unwrap();
        fs::write(state.join("gateway/audit/allowed"), "").unwrap();
    }
}
