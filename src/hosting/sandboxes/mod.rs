//! The sandbox API's side that has the operator's rights: keys' policies, and sandboxes' files and
//! processes. The supervisor runs it for the gateway, and so do the operator's commands.

mod clean;
mod keys;
mod lifecycle;

pub(crate) use clean::clean_sandboxes;
pub(crate) use keys::{DEFAULT_QUOTA, create_key, revoke_key};
pub(crate) use lifecycle::{Condition, Sandboxes};
