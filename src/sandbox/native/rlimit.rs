//! Limits that each process inherits.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub(crate) fn lower(resource: Resource, limit: u64, for_good: bool) -> io::Result<()> {
    let now = getrlimit(resource);
    let lowered = |value: Option<u64>| Some(value.map_or(limit, |value| value.min(limit)));
    let maximum = if for_good { lowered(now.maximum) } else { now.maximum };
    Ok(setrlimit(resource, Rlimit { current: lowered(now.current), maximum })?)
}
