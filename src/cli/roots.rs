//! Which roots a command is about, when it looks at what was served before.

use std::path::PathBuf;

use super::Common;
use crate::provider::setup::SetupError;
use crate::state::State;

impl Common {
    /// If nothing names any, they are the roots that the current directory lies in. An empty list
    /// means: as for `mcp`.
    pub(super) fn find_roots(&self, named: &[PathBuf]) -> Result<Vec<PathBuf>, SetupError> {
        if !named.is_empty() || crate::root::is_preset(&self.load_policy()?) {
            return Ok(named.to_vec());
        }
        let state = State::open(self.state().as_deref())?;
        let here = std::env::current_dir().ok();
        Ok(here.and_then(|here| state.roots_around(&here)).unwrap_or_default())
    }
}
