//! The audit log's files: one chain, cut into segments, that any number of processes append to.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod chains;
mod reader;
mod segments;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;

pub(crate) use chains::{Chain, Owner, chains, merge};
pub(crate) use reader::{Verdict, verify};

use crate::audit::Log;
use crate::policy::Policy;
use crate::state::{State, StateError};
use segments::Rotation;
use writer::Writer;

/// Opens the log, if `policy` asks for one. A log that can't be written stops the start.
pub(crate) fn open(state: &State, policy: &Policy) -> Result<Log, StateError> {
    if !policy.audit.enabled {
        return Ok(Log::disabled());
    }
    let folder = state.audit()?;
    match Writer::open(folder.dir, Rotation::STANDARD) {
        Ok(writer) => Ok(Log::new(Arc::new(writer))),
        Err(cause) => Err(StateError::Unusable { path: folder.path, cause }),
    }
}
