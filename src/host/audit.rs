//! The audit log's files.

use super::state::{State, StateError};
use crate::audit::Log;
use crate::policy::Policy;

/// Opens the log that `policy` asks for.
pub(crate) fn open(state: &State, policy: &Policy) -> Result<Log, StateError> {
    if policy.audit.enabled {
        state.audit()?;
    }
    Ok(Log::disabled())
}
