//! What an earlier tenant has left under a name that is wanted again.

use std::fs;
use std::path::PathBuf;

use super::{Doing, Folder, Hosting, HostingError, Lock, make_private, random_name, sync_parent};

impl Hosting {
    /// Moves the folder, with its pile in it, to where no tenant reaches, and gives that place. It is
    /// not deleted: a near side that was restored from a back-up has forgotten tenants too.
    pub(crate) fn set_aside(&self, folder: &Folder, _: &Lock) -> Result<PathBuf, HostingError> {
        // The pile goes first, so that after a kill the folder still shows that there is work left.
        if let Some(pile) = self.pile(folder.name()).existing() {
            let moved = fs::rename(&pile, folder.path.join("self.pile"));
            moved.and_then(|()| sync_parent(&pile)).doing("move", &pile)?;
        }
        let forgotten = self.path().join("forgotten");
        make_private(&forgotten)?;
        let place = forgotten.join(format!("{}-{}", folder.name(), random_name()?));
        let moved = fs::rename(&folder.path, &place);
        moved.and_then(|()| sync_parent(&folder.path)).doing("move", &folder.path)?;
        Ok(place)
    }
}
