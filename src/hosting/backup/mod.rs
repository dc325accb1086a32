//! The whole state as one archive, and back.
//!
//! Both directions run with the operator's rights on what others have chosen: a tenant its files,
//! and whoever had the archive its entries. So neither follows a link, each works relative to an
//! open folder, and no setuid bit or device is ever made.

mod archive;
mod create;
mod error;
mod layout;
mod restore;

pub(crate) use create::{Summary, back_up};
pub(crate) use restore::restore;

/// Whether there is a state directory at `path`.
pub(crate) fn exists(path: &std::path::Path) -> bool {
    super::ambient::open_dir(path).is_ok()
}
