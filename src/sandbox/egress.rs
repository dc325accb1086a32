//! What the plan, and the provider, know of the egress proxy.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::Pid;
use tokio::io::Interest;

use super::channel;
use super::rpc::polled_socket;
use crate::policy::narrowing::Narrowing;

/// One command's result repeats no more of the proxy's notices than this.
const MAX_NOTICES: usize = 5;
/// More than the channel holds, so that a session that never stops can't keep the reader.
const MAX_READS: usize = 1024;

pub(crate) struct Egress {
    /// It ends once every copy of `link` is closed.
    pub(crate) proxy: Pid,
    /// Over this, each new session's init sends the proxy its channels.
    pub(crate) link: Arc<OwnedFd>,
    /// Where the proxy is to listen inside a session. The first is its own port.
    pub(crate) addresses: Vec<SocketAddr>,
    pub(crate) variables: Vec<(String, String)>,
    /// By their paths in a session.
    pub(crate) files: Vec<(&'static str, Vec<u8>)>,
    pub(crate) taken_ports: Vec<TakenPort>,
}

/// A port of `network.publish` that something else has. Its text is for the user alone.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "port {port} of network.publish is taken by {holder}, so it is not published from here; \
     free it and start again, or choose another"
)]
pub(crate) struct TakenPort {
    pub(crate) port: u16,
    pub(super) holder: String,
}

impl Egress {
    /// It leaves no copy for [`Self::erase_credential`] to miss.
    pub(crate) fn has_credential(variable: &str) -> bool {
        super::posix::has_variable(variable)
    }

    /// Takes a credential out of this process's environment and memory.
    pub(crate) fn erase_credential(variable: &str) -> io::Result<()> {
        super::posix::erase_variable(variable)
    }
}

/// A hosted provider's copy of [`Egress::link`]. No session has one once it is built.
pub(crate) struct ProxyControl(Mutex<Option<Arc<OwnedFd>>>);

impl ProxyControl {
    pub(crate) fn new(link: Option<Arc<OwnedFd>>) -> Self {
        Self(Mutex::new(link))
    }

    /// New sessions are announced on the same channel, so none that starts later can miss it.
    /// Without a proxy there is no network to narrow.
    pub(crate) fn narrow(&self, to: &Narrowing) -> io::Result<()> {
        let send = |link| channel::send(link, &Some(to), &[] as &[OwnedFd]);
        self.0.lock().as_ref().map_or(Ok(()), send)
    }

    /// The proxy can't end before this.
    pub(crate) fn close(&self) {
        self.0.lock().take();
    }
}

/// What a socket is that a new session's init sends to the proxy.
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) enum SessionSocket {
    Listener,
    /// The last, with why outside addresses can't be redirected to a listener, if they can't.
    Dns {
        redirect_error: Option<String>,
    },
}

/// Why the proxy turned a session's connections away.
pub(super) struct Notices(pub(super) OwnedFd);

impl Notices {
    /// Returns when there is one. Once the proxy has gone, it never does.
    pub(super) async fn wait(&self) {
        if let Ok(socket) = self.0.try_clone().and_then(polled_socket)
            && socket.ready(Interest::READABLE).await.is_ok_and(|it| !it.is_read_closed())
        {
            return;
        }
        std::future::pending().await
    }

    /// The distinct notices since the last call.
    pub(super) fn take(&self) -> Vec<String> {
        let mut notices = Vec::new();
        if rustix::io::ioctl_fionbio(&self.0, true).is_err() {
            return notices;
        }
        for (notice, _) in (0..MAX_READS).map_while(|_| channel::receive::<String>(&self.0).ok()) {
            if notices.len() < MAX_NOTICES && !notices.contains(&notice) {
                notices.push(notice);
            }
        }
        notices
    }
}
