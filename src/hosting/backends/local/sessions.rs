//! The operator's requests to a running provider, about its sessions.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::Value;

use crate::hosting::tenants::{HostingError, TenantDir};
use crate::provider::link::{FROM_OPERATOR, OperatorRequest};

const MOST_BYTES: u64 = 1 << 20;
const LIST_TIME: Duration = Duration::from_secs(5);
/// Longer than a session's processes are given to end.
const END_TIME: Duration = Duration::from_secs(20);

/// `None` if the provider runs and doesn't say, as one of the first release doesn't.
pub(super) fn list(dir: &TenantDir) -> Option<Vec<Value>> {
    let Some(link) = dir.connect().ok()? else { return Some(Vec::new()) };
    serde_json::from_slice(&ask(link, &OperatorRequest::Sessions, LIST_TIME).ok()?).ok()
}

/// Any answer will do: a provider of the first release, which has no such shells, refuses.
pub(super) fn end_shells(dir: &TenantDir, credential: Option<&str>) -> Result<(), HostingError> {
    let Some(link) = dir.connect()? else { return Ok(()) };
    let request = OperatorRequest::EndShells(credential.map(str::to_owned));
    match ask(link, &request, END_TIME).map_err(|error| error.kind()) {
        // It is stopping, and its sessions with it.
        Ok(_) | Err(ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof) => Ok(()),
        Err(_) => Err(HostingError::Silent(dir.name.clone())),
    }
}

fn ask(mut link: UnixStream, request: &OperatorRequest, time: Duration) -> io::Result<Vec<u8>> {
    link.set_read_timeout(Some(time))?;
    link.read_exact(&mut [0])?;
    link.write_all(&[&[FROM_OPERATOR], &serde_json::to_vec(request)?[..], b"\n"].concat())?;
    let mut line = Vec::new();
    BufReader::new(link.take(MOST_BYTES)).read_until(b'\n', &mut line)?;
    Ok(line)
}
