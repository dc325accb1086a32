//! All that knows git's layout and configuration.
#![forbid(unsafe_code)]

pub(crate) mod ambient;
pub(crate) mod ignore;
pub(crate) mod layout;
pub(crate) mod notes;
pub(crate) mod settings;
pub(crate) mod tracked;
pub(crate) mod worktree;
pub(crate) mod wrapper;
