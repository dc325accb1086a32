//! Reads the roots into trees. A file whose stamp is as in the last checkpoint isn't opened.

mod budget;
mod fork_join;
mod pass;

use self::pass::{Budget, Pass, PassError};
pub(super) use self::pass::{Scan, ScanResult};
use super::CheckpointError;

/// So many changed bytes are read without first measuring whether everything fits in the budget.
const UNMEASURED: u64 = 64 << 20;

impl Scan<'_> {
    pub(super) fn run(&self) -> Result<ScanResult, CheckpointError> {
        self.checkpoints.root.require_current()?;
        let budget = self.checkpoints.limits.budget;
        let spare = self.baseline.and_then(|it| budget.checked_sub(it.bytes));
        let mut room = spare.map(|spare| Budget::Assumed(spare.min(UNMEASURED)));
        loop {
            let measured = || Budget::Measured { largest: budget::largest_file(self) };
            match Pass::new(self, room.take().unwrap_or_else(measured)).run() {
                Ok(snapshot) => {
                    self.objects.flush()?;
                    return Ok(snapshot);
                }
                Err(PassError::Failed(error)) => return Err(error),
                // Only a pass with assumed room ends so, and the next one is measured.
                Err(PassError::OverAssumed) => {}
            }
        }
    }
}
