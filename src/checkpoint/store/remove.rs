//! Removing checkpoints in a way that needs no free space.

use std::io;
use std::sync::Arc;

use super::pack::Pack;
use super::prune::{Mark, Marks, is_needed};
use super::{Objects, Store, is_full};
use crate::checkpoint::Number;

impl Store {
    /// Up to `count` of the oldest automatic checkpoints that nothing needs.
    pub(crate) fn oldest_automatic(&self, count: usize, pinned: Option<Number>) -> Vec<Number> {
        let all = self.catalog.checkpoints.iter();
        let spare = all.filter(|it| it.automatic && !is_needed(self, it, pinned));
        spare.take(count).map(|it| it.number).collect()
    }

    /// Removes these checkpoints, and frees every object that no other needs.
    pub(crate) fn remove(mut self, numbers: &[Number]) -> io::Result<()> {
        self.catalog.remove(numbers);
        let is_committed = match self.commit() {
            Err(error) if is_full(&error) => false,
            committed => committed.map(|()| true)?,
        };
        // On a full disk the objects go first. A kill then damages only what was to be removed.
        self.release_unused()?;
        match self.commit() {
            Err(error) if is_full(&error) && is_committed => {}
            Err(error) if is_full(&error) => self.catalog.overwrite(&self.objects.dir, error)?,
            committed => committed?,
        }
        if let Err(error) = self.sweep(u64::MAX, None) {
            tracing::debug!("can't merge the packs that remain: {error}");
        }
        Ok(())
    }

    /// Unlike a sweep, this copies nothing.
    fn release_unused(&mut self) -> io::Result<()> {
        let mut marks = Marks::new(&self.objects);
        for record in &self.catalog.checkpoints {
            marks.checkpoint(record)?;
        }
        let dir = Arc::clone(&self.objects.dir);
        for (pack, states) in self.objects.packs().iter().zip(marks.states) {
            if states.iter().all(|it| *it == Mark::Unused) {
                dir.remove_file(Pack::name(pack.number))?;
            } else if states.contains(&Mark::Unused) {
                pack.punch_holes(&dir, |position| states[position] != Mark::Unused)?;
            }
        }
        // A pack keeps its space for as long as it is open.
        self.objects = Objects::open(dir)?;
        Ok(())
    }
}
