//! The sessions' HOMEs: one for each list of roots and set of policy settings.
//!
//! An edit to a policy file that grants no more takes the file's HOME along. After any other,
//! the user decides.

mod choose;
mod folders;
mod layers;
mod manage;
mod record;
mod served;
#[cfg(test)]
#[allow(clippy::disallowed_methods)]
mod tests;

pub(crate) use choose::{choose, choose_for_logins};
pub(crate) use folders::{HomeError, Homes};
pub(crate) use manage::Home;
pub(crate) use record::short;
