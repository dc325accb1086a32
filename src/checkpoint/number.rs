//! A checkpoint's id, as in `cp-7`.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a checkpoint is called. Numbers only grow, so one is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Number(pub(super) u64);

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("cp-{}", self.0))
    }
}
