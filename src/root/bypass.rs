//! The one way to change a root without asking the policy.

use std::ffi::OsStr;

use cap_std::fs::Dir;

use super::{Folder, Writable};

/// Gives a folder's descriptor, through which anything in it can be changed, whatever the rules.
///
/// It is for code that acts for the launcher or the user: mounting a root, removing a planted
/// file, applying an approved request. No tool may import it, and `tests/permissions.rs` checks
/// which modules do.
pub(crate) trait BypassPolicy {
    fn dir(&self) -> &Dir;
    fn writable(&self, name: &OsStr) -> Writable;
}

impl BypassPolicy for Folder {
    fn dir(&self) -> &Dir {
        self.handle()
    }

    fn writable(&self, name: &OsStr) -> Writable {
        Writable::unchecked(self, name, name.as_ref())
    }
}
