//! Settings under /etc that are public by proof: byte for byte what the distribution shipped.
//!
//! That anyone may read a file proves nothing, as /etc/pip.conf, /etc/environment and Maven's
//! settings.xml hold tokens on many hosts. dpkg records the MD5 sum of each settings file as it was
//! packaged. A session gets copies of the bytes that were compared, so no later edit can reach it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use md5::{Digest, Md5};

use super::data::Files;
use crate::sandbox::ambient;

const DATABASE: &str = "/var/lib/dpkg/status";
const MAX_DATABASE: u64 = 64 << 20;
const MAX_FILE: u64 = 128 << 10;
const MAX_FILES: usize = 2000;

/// The beginnings of names that only services and logins read. Each copy slows a session's start.
#[rustfmt::skip]
const UNUSED: &[&str] = &[
    "apparmor", "apt", "bash", "cron", "dbus", "default", "grub", "init", "iproute2", "kernel",
    "logcheck", "logrotate", "modprobe", "network", "pam", "profile", "runit", "security", "skel",
    "sv", "sysctl", "systemd", "udev", "ufw", "update-motd", "X11", "xdg/autostart",
];

/// Those for which `is_wanted` holds. None on a host without dpkg.
pub(super) fn settings(is_wanted: impl Fn(&Path) -> bool) -> Files {
    let database = ambient::read(DATABASE.as_ref(), MAX_DATABASE).unwrap_or_default();
    // Under `Conffiles:`, each line is a space, the path, a space and the sum.
    let unchanged = memchr::memmem::find_iter(&database, b"\n /etc/").filter_map(|start| {
        let line = database[start + 2..].split(|byte| *byte == b'\n').next()?;
        let mut words = str::from_utf8(line).ok()?.split(' ');
        let (name, sum) = (words.next()?, u128::from_str_radix(words.next()?, 16).ok()?);
        let path = Path::new(name);
        let is_unused = UNUSED.iter().any(|it| name["/etc/".len()..].starts_with(it));
        // A site's own package may ship a secret, and then restricts who may read it.
        let is_open = |it: &Path| ambient::metadata(it).is_some_and(|it| it.mode() & 0o004 != 0);
        if is_unused || name.contains("/../") || !is_wanted(path) || !path.ancestors().all(is_open)
        {
            return None;
        }
        let contents = ambient::read(path, MAX_FILE)?;
        (Md5::digest(&contents)[..] == sum.to_be_bytes()).then(|| (path.to_owned(), contents))
    });
    unchanged.take(MAX_FILES).collect()
}
