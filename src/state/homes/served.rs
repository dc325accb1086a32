//! Finds the list of roots that a folder lies in, for commands that are given in a subfolder.

use std::path::{Path, PathBuf};

use super::folders::Homes;
use crate::state::State;

impl State {
    /// The roots that were served or saved at the canonical `folder`, or nearest above it.
    ///
    /// A root that has checkpoints of its own comes before a longer list that it is in, and of
    /// those lists the one that was last used.
    pub(crate) fn roots_around(&self, folder: &Path) -> Option<Vec<PathBuf>> {
        let mut served = Homes::lock(self).map(|homes| homes.lists_of_roots()).unwrap_or_default();
        served.retain(|(_, roots)| self.has_served(roots));
        folder.ancestors().find_map(|above| {
            let alone = vec![above.to_owned()];
            if self.has_checkpoints(&alone) {
                return Some(alone);
            }
            let lists = served.iter().filter(|(_, roots)| roots.iter().any(|root| root == above));
            let newest = lists.max_by_key(|(day, roots)| (self.has_checkpoints(roots), day));
            newest.map(|(_, roots)| roots.clone())
        })
    }

    fn has_checkpoints(&self, roots: &[PathBuf]) -> bool {
        self.has_served(roots)
            && self.for_roots(roots).is_ok_and(|it| it.dir.exists("checkpoints/catalog.json"))
    }
}
