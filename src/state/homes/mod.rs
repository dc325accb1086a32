//! The sessions' HOMEs: one for each list of roots and set of policy settings.
//!
//! An edit to a policy file that grants no more takes the file's HOME along. After any other,
//! the user decides.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod choose;
mod folders;
mod manage;
mod record;
#[cfg(test)]
mod tests;

pub(crate) use choose::choose;
pub(crate) use folders::{HomeError, Homes};
pub(crate) use manage::Home;

/// As much of an id as people are shown.
pub(crate) fn short(id: &str) -> &str {
    id.get(..12).unwrap_or(id)
}
