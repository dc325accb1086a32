//! Reads the roots into trees. A file whose stamp is as in the last checkpoint isn't opened.

mod budget;
mod crew;
mod pass;

use self::pass::{Halt, Pass, Room};
use super::selection::Selection;
use super::store::{Objects, Record};
use super::tree::Tree;
use super::{CheckpointError, Checkpoints, Omissions, Watcher};

/// So many changed bytes are read without first measuring whether everything fits in the budget.
const UNMEASURED: u64 = 64 << 20;

pub(super) struct Scan<'a> {
    pub(super) checkpoints: &'a Checkpoints,
    pub(super) objects: &'a Objects,
    pub(super) baseline: Option<&'a Record>,
    pub(super) selection: &'a Selection,
    /// If false, files are only hashed, which is enough to compare them.
    pub(super) stores_files: bool,
    pub(super) watcher: &'a dyn Watcher,
}

pub(super) struct Snapshot {
    pub(super) trees: Vec<Tree>,
    pub(super) files: u64,
    pub(super) bytes: u64,
    pub(super) left_out: Omissions,
}

impl Scan<'_> {
    pub(super) fn run(&self) -> Result<Snapshot, CheckpointError> {
        let budget = self.checkpoints.limits.budget;
        let spare = self.baseline.and_then(|it| budget.checked_sub(it.bytes));
        let mut room = spare.map(|spare| Room::Assumed(spare.min(UNMEASURED)));
        loop {
            let measured = || Room::Measured { largest: budget::largest_file(self) };
            match Pass::new(self, room.take().unwrap_or_else(measured)).run() {
                Ok(snapshot) => {
                    self.objects.flush()?;
                    return Ok(snapshot);
                }
                Err(Halt::Failed(error)) => return Err(error),
                // Only a pass with assumed room ends so, and the next one is measured.
                Err(Halt::OutOfRoom) => {}
            }
        }
    }
}
