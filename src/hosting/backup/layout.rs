//! What the places of the state need. Each path here is relative to the state directory.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::hosting::tenants::TenantName;

pub(super) const TEMPLATES: &str = "hosting/templates";
pub(super) const DATABASE: &str = "hosting/tenants.db";
/// The database's copy, for as long as it takes to open it.
pub(super) const DATABASE_COPY: &str = "hosting/tenants.db-copy";

/// The first names of `path`, and how many were passed over: a remote host has a state within the
/// state for each controller.
fn names(path: &Path) -> (usize, Vec<&[u8]>) {
    let skipped = if path.starts_with("remote") { 2 } else { 0 };
    (skipped, path.iter().skip(skipped).take(8).map(OsStrExt::as_bytes).collect())
}

/// The folder within which `path` may be a link: one whose contents nobody trusts. Anywhere else a
/// link could lead the operator, or a tenant's mount, to any file of the host.
pub(super) fn untrusted_folder(path: &Path) -> Option<PathBuf> {
    let (skipped, names) = names(path);
    let depth = match names[..] {
        [b"hosting", b"tenants" | b"forgotten", _, b"root" | b"state", _, ..] => 4,
        [b"hosting" | b"gateway" | b"audit", ..] => return None,
        [_, _, ..] => 1,
        _ => return None,
    };
    Some(path.iter().take(skipped + depth).collect())
}

/// The tenant of this host's own whose directory `path` is.
pub(super) fn tenant_at(path: &Path) -> Option<TenantName> {
    path.strip_prefix("hosting/tenants").ok()?.to_str()?.parse().ok()
}

/// The operator may have put these on another disk, behind a link.
pub(super) fn may_be_elsewhere(path: &Path) -> bool {
    matches!(names(path).1[..], [b"hosting", b"tenants" | b"piles"])
}

/// An audit log or a checkpoint store. Its files belong together, and change under its `lock`.
pub(super) fn is_locked_set(path: &Path) -> bool {
    let names = names(path).1;
    let within = match &names[..] {
        [b"hosting", b"tenants", _, b"state", rest @ ..] | [b"gateway", rest @ ..] => rest,
        all => all,
    };
    matches!(within, [b"audit"] | [b"roots", _, b"checkpoints"])
}

/// The database, its journal or its copy.
pub(super) fn is_of_database(path: &Path) -> bool {
    matches!(names(path), (0, names) if matches!(names[..], [b"hosting", name] if name.starts_with(b"tenants.db")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_may_be_only_where_nothing_is_trusted() {
        let folder = |path: &str| untrusted_folder(path.as_ref());
        assert_eq!(folder("hosting/tenants/a/root/x/y"), Some("hosting/tenants/a/root".into()));
        assert_eq!(folder("home/x"), Some("home".into()));
        for trusted in [
            "hosting",
            "hosting/tenants/a",
            "hosting/tenants/a/root",
            "hosting/tenants/a/record.json",
            "hosting/piles/a.pile",
            "gateway/audit/lock",
            "remote/id",
            "remote/id/hosting/tenants/a/root",
        ] {
            assert_eq!(folder(trusted), None, "{trusted}");
        }
    }
}
