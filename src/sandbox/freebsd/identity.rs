//! Who a session is.

use std::io;

use rustix::process::{getegid, geteuid};

use super::sys;
use crate::sandbox::User;

/// Stands in for root. No base system or package has it.
const SPARE: u32 = 65_530;

/// The user for sessions in a folder of this owner and group.
pub(crate) fn user_for(owner: u32, group: u32) -> User {
    let from_root = is_root();
    let (uid, gid) =
        if from_root { (owner, group) } else { (geteuid().as_raw(), getegid().as_raw()) };
    let or_spare = |id| if id == 0 { SPARE } else { id };
    User { uid: or_spare(uid), gid: or_spare(gid), from_root }
}

pub(crate) fn is_root() -> bool {
    geteuid().is_root()
}

/// For root: becomes `uid` and `gid` for good.
pub(super) fn become_user(uid: u32, gid: u32) -> io::Result<()> {
    sys::set_group(gid)?;
    sys::set_user(uid, uid)
}
