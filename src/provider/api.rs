//! The provider's part in the sandbox API. It applies a sandbox's settings, and joins the gateway's
//! connection to the daemon or to a port. It reads none of the bytes that pass.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::io::{Interest, copy_buf, sink};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::time::sleep;

use super::link::{ApiCall, ApiRefusal, ApiTarget, SandboxSettings};
use crate::audit::Caller;
use crate::files::{FileError, Progress, Quota};
use crate::sandbox::ProxyControl;
use crate::shell::{DaemonCall, Sessions};

const LONGEST_CALL: u64 = 128 << 10;
const BUFFER: usize = 64 << 10;
const DISK_INTERVAL: Duration = Duration::from_secs(1);
/// How soon it is seen that the gateway has left, while a server reads nothing.
const GONE_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Api {
    sessions: Option<Arc<Sessions>>,
    quota: Arc<Quota>,
    pub(super) proxy: ProxyControl,
    /// Of the settings that are in force.
    revision: Mutex<Option<u64>>,
}

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

impl Api {
    pub(super) fn new(
        sessions: Option<Arc<Sessions>>,
        quota: Arc<Quota>,
        proxy: ProxyControl,
    ) -> Self {
        Self { sessions, quota, proxy, revision: Mutex::default() }
    }

    /// Gives the connection back if MCP is to follow on it.
    pub(super) async fn serve(&self, mut gateway: UnixStream) -> io::Result<Option<UnixStream>> {
        // The gateway sends no more until it has the answer, so the buffer takes nothing else.
        let mut line = Vec::new();
        BufReader::new((&mut gateway).take(LONGEST_CALL)).read_until(b'\n', &mut line).await?;
        let ApiCall { settings, caller, to } = serde_json::from_slice(&line)?;
        let opening = async {
            self.apply(settings)?;
            self.open(to).await
        };
        let opened = Caller::scope(caller.map(Arc::new), opening).await;
        let answer = serde_json::json!(opened.as_ref().map(drop));
        gateway.write_all(format!("{answer}\n").as_bytes()).await?;
        match opened {
            Ok(None) if to == ApiTarget::Mcp => return Ok(Some(gateway)),
            Ok(Some(inside)) => join(gateway, inside).await,
            Ok(None) | Err(_) => {}
        }
        Ok(None)
    }

    /// This process is confined by now, and only sessions and the proxy ever see the settings.
    fn apply(&self, settings: SandboxSettings) -> Result<(), ApiRefusal> {
        let mut revision = self.revision.lock();
        // A call that set out before a change must not undo it.
        if *revision >= Some(settings.revision) {
            return Ok(());
        }
        self.proxy.narrow(&settings.network).map_err(ApiRefusal::failed)?;
        if let Some(sessions) = &self.sessions {
            sessions.set_variables(settings.variables).map_err(ApiRefusal::failed)?;
        }
        *revision = Some(settings.revision);
        Ok(())
    }

    async fn open(&self, to: ApiTarget) -> Result<Option<Box<dyn Duplex>>, ApiRefusal> {
        let sessions = self.sessions.as_ref().ok_or(ApiRefusal::NoShell);
        match to {
            ApiTarget::Mcp | ApiTarget::Nothing => Ok(None),
            ApiTarget::Daemon => {
                let excess = excess(&self.quota).await;
                let called = sessions?.call_daemon(excess.is_some()).await;
                let (connection, call) = called.map_err(ApiRefusal::failed)?;
                tokio::spawn(Caller::carry(follow(call, Arc::clone(&self.quota), excess)));
                Ok(Some(Box::new(connection)))
            }
            ApiTarget::Port(port) => {
                let sessions = sessions?;
                if !sessions.context.policy.tenant.ports {
                    return Err(ApiRefusal::PortsNotAllowed);
                }
                let dialled = sessions.dial(port).await.map_err(ApiRefusal::failed)?;
                Ok(Some(Box::new(dialled.map_err(|_| ApiRefusal::PortClosed)?)))
            }
        }
    }
}

/// Records the call, and ends it if the disk goes on filling past its limit meanwhile.
async fn follow(call: DaemonCall, quota: Arc<Quota>, mut excess_before: Option<u64>) {
    let watching = async {
        while quota.is_set() {
            sleep(DISK_INTERVAL).await;
            let now = excess(&quota).await;
            if std::mem::replace(&mut excess_before, now).is_some_and(|before| now > Some(before)) {
                call.end_for_disk();
                break;
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        () = call.record() => {}
        () = watching => {}
    }
}

/// The bytes in use, if they pass `limits.disk`. Within the limit, a recent measurement stands:
/// a client makes many small calls, and each can't pay for a walk.
async fn excess(quota: &Arc<Quota>) -> Option<u64> {
    let quota = quota.is_set().then(|| Arc::clone(quota))?;
    match tokio::task::spawn_blocking(move || quota.admit(0, &Progress::unwatched())).await {
        Ok(Err(FileError::Quota { used, .. })) => Some(used),
        _ => None,
    }
}

/// Carries bytes both ways until the gateway closes, whatever the other side does.
async fn join(gateway: UnixStream, inside: Box<dyn Duplex>) {
    let ((from_gateway, mut to_gateway), (from_inside, mut to_inside)) =
        (gateway.into_split(), tokio::io::split(inside));
    let inward = async {
        let mut input = BufReader::with_capacity(BUFFER, from_gateway);
        if copy_buf(&mut input, &mut to_inside).await.is_err() {
            // A server may answer and close before it has read all. Its answer must still arrive.
            let _ = copy_buf(&mut input, &mut sink()).await;
        }
    };
    let outward = async {
        let mut input = BufReader::with_capacity(BUFFER, from_inside);
        loop {
            match tokio::time::timeout(GONE_INTERVAL, input.fill_buf()).await {
                Ok(Ok([]) | Err(_)) => break,
                Ok(Ok(bytes)) => {
                    let length = bytes.len();
                    if to_gateway.write_all(bytes).await.is_err() {
                        return;
                    }
                    input.consume(length);
                }
                Err(_) if has_left(&to_gateway).await => return,
                Err(_) => {}
            }
        }
        let _ = to_gateway.shutdown().await;
        while !has_left(&to_gateway).await {
            sleep(GONE_INTERVAL).await;
        }
    };
    tokio::select! {
        () = inward => {}
        () = outward => {}
    }
}

async fn has_left(gateway: &OwnedWriteHalf) -> bool {
    gateway.ready(Interest::WRITABLE).await.map_or(true, |it| it.is_write_closed())
}
