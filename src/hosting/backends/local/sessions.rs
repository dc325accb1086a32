//! Asks a running provider for its sessions and jobs.

use std::io::{BufRead, BufReader, Read, Write};
use std::time::Duration;

use serde_json::Value;

use crate::hosting::ambient::ASK_FOR_SESSIONS;
use crate::hosting::tenants::TenantDir;

const MOST_BYTES: u64 = 1 << 20;
const READ_TIME: Duration = Duration::from_secs(5);

/// `None` if the provider runs and doesn't say, as one of the first release doesn't.
pub(super) fn ask(dir: &TenantDir) -> Option<Vec<Value>> {
    let Some(mut link) = dir.connect().ok()? else { return Some(Vec::new()) };
    link.set_read_timeout(Some(READ_TIME)).ok()?;
    link.read_exact(&mut [0]).ok()?;
    link.write_all(&[ASK_FOR_SESSIONS, b'\n']).ok()?;
    let mut line = Vec::new();
    BufReader::new(link.take(MOST_BYTES)).read_until(b'\n', &mut line).ok()?;
    serde_json::from_slice(&line).ok()
}
