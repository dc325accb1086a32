//! The audit log's files: one chain, cut into segments, that any number of processes append to.

mod chains;
mod reader;
mod segments;
#[cfg(test)]
#[allow(clippy::disallowed_methods)]
mod tests;
mod writer;

pub(crate) use chains::{Chain, Owner, chains, is_tenant_here, merge, tenants_elsewhere};
pub(crate) use reader::{Verdict, verify};
pub(crate) use writer::open;
