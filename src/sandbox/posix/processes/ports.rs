//! Who listens on which TCP port of this network namespace, as /proc shows it.

use std::fs;

use rustix::process::Pid;

const LISTENING: &str = "0A";

pub(crate) struct Listener {
    pub(crate) port: u16,
    pub(crate) inode: u64,
    pub(crate) user: u32,
}

#[expect(clippy::disallowed_methods, reason = "it reads /proc")]
pub(crate) fn listeners() -> Vec<Listener> {
    let parse = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let port = u16::from_str_radix(fields.get(1)?.rsplit(':').next()?, 16).ok()?;
        let (user, inode) = (fields.get(7)?.parse().ok()?, fields.get(9)?.parse().ok()?);
        (fields[3] == LISTENING).then_some(Listener { port, inode, user })
    };
    let tables = ["/proc/self/net/tcp", "/proc/self/net/tcp6"].map(fs::read_to_string);
    tables.iter().flatten().flat_map(|table| table.lines().filter_map(parse)).collect()
}

/// The inodes of a process's sockets, if we may see them.
#[expect(clippy::disallowed_methods, reason = "it reads /proc")]
pub(crate) fn sockets(pid: Pid) -> impl Iterator<Item = u64> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.filter_map(|descriptor| {
        let target = fs::read_link(descriptor.path()).ok()?;
        target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    })
}
