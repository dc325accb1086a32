//! What one of our own long-running processes may still do once it has confined itself.

use std::os::fd::BorrowedFd;

#[derive(Default)]
pub(crate) struct Role<'a> {
    /// Files and folders that it may read.
    pub(crate) read: Vec<BorrowedFd<'a>>,
    /// Files and folders that it may also change.
    pub(crate) write: Vec<BorrowedFd<'a>>,
    /// It may resolve names and dial out, over TCP and UDP.
    pub(crate) dials: bool,
    /// As root, it may still work in its folders whoever owns them.
    pub(crate) acts_for_owners: bool,
    /// It may set the mode, the owner and the attributes of any file that it can open.
    #[cfg_attr(target_os = "freebsd", expect(dead_code, reason = "only `write` gives that right"))]
    pub(crate) sets_metadata: bool,
}
