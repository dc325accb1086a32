//! Which sandbox a request is for, and which of its ports.

use http::{HeaderMap, Uri, header};

use crate::hosting::http::{AllowedOrigins, HttpRefusal, single_header};

/// The ports that the SDKs expect the daemon and MCP on. No socket in the sandbox has them.
const DAEMON_PORT: u16 = 49983;
const MCP_PORT: u16 = 50005;
pub(super) const ID_HEADER: &str = "e2b-sandbox-id";
pub(super) const PORT_HEADER: &str = "e2b-sandbox-port";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Service {
    Daemon,
    Mcp,
    Port(u16),
}

pub(super) struct Address {
    /// A URL that was signed under `E2B_SANDBOX_URL` names none.
    pub(super) id: Option<String>,
    pub(super) service: Service,
    /// Whether it came by `PORT-ID.DOMAIN`. Otherwise it is on the gateway's own origin.
    pub(super) has_own_origin: bool,
}

impl Address {
    /// `None` if the request is for the gateway itself.
    pub(super) fn of(
        origins: &AllowedOrigins,
        uri: &Uri,
        headers: &HeaderMap,
    ) -> Result<Option<Self>, HttpRefusal> {
        let host = single_header(headers, header::HOST).unwrap_or_default().to_ascii_lowercase();
        // The name comes first, so that a page reaches no other sandbox as its own origin.
        if let Some((port, id)) = origins.sandbox_label(&host).and_then(|it| it.split_once('-'))
            && let Some(service) = Service::on(port, uri)
        {
            return Ok(Some(Self { id: Some(id.to_owned()), service, has_own_origin: true }));
        }
        let in_path = uri.path().strip_prefix("/sandboxes/").and_then(|it| it.strip_suffix("/mcp"));
        let (id, service) = match (single_header(headers, ID_HEADER), in_path) {
            (Some(id), _) => {
                let port = single_header(headers, PORT_HEADER).map(|port| Service::on(port, uri));
                let bad = || HttpRefusal::bad("invalid_request", "E2b-Sandbox-Port is no port.");
                (Some(id), port.unwrap_or(Some(Service::daemon(uri))).ok_or_else(bad)?)
            }
            (None, Some(id)) => (Some(id), Service::Mcp),
            (None, None) if uri.path() == "/files" => (None, Service::Daemon),
            (None, None) => return Ok(None),
        };
        origins.check_host(headers)?;
        Ok(Some(Self { id: id.map(str::to_owned), service, has_own_origin: false }))
    }
}

impl Service {
    fn on(port: &str, uri: &Uri) -> Option<Self> {
        // One spelling, and so one origin.
        match port.parse::<u16>().ok().filter(|it| it.to_string() == port)? {
            0 => None,
            DAEMON_PORT => Some(Self::daemon(uri)),
            MCP_PORT => Some(Self::Mcp),
            port => Some(Self::Port(port)),
        }
    }

    fn daemon(uri: &Uri) -> Self {
        if uri.path() == "/mcp" { Self::Mcp } else { Self::Daemon }
    }
}
