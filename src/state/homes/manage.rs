//! Lists HOMEs, carries one to another policy, and removes them.

use std::path::PathBuf;

use rustix::fs::{FlockOperation, flock};

use super::folders::{HomeError, Homes};
use super::layers;
use super::record::HomeEntry;
use crate::state::ambient::has_gone;
use crate::state::{StateFolder, remove_tree};

/// Ends the name of a folder that is being removed.
const REMOVED: &str = ".removed";

#[derive(Debug, serde::Serialize)]
pub(crate) struct Home {
    pub(crate) id: String,
    pub(crate) path: String,
    /// Empty for a policy's login, and for a HOME that no start of this release has found yet.
    pub(crate) roots: Vec<String>,
    pub(crate) policies: Vec<String>,
    pub(crate) used: Option<String>,
    /// The drafts whose changes to it go when it does.
    pub(crate) drafts: Vec<String>,
    /// Why no start is expected to want it, if so.
    pub(crate) unused: Option<&'static str>,
}

/// A HOME that no start can get any more, and whose files are still there.
#[must_use]
pub(crate) struct PendingRemoval(String, PathBuf);

impl PendingRemoval {
    /// It may take long, so drop the [`Homes`] first.
    pub(crate) fn remove(self) -> Result<(), HomeError> {
        remove_tree(&self.1)
            .map_err(|cause| HomeError::Removal { id: self.0, cause: cause.to_string() })
    }
}

impl Homes {
    pub(crate) fn list(&self) -> Result<Vec<Home>, HomeError> {
        let records = self.records()?;
        let describe = |id: String| {
            let mut owners = records.iter().map(|(_, record)| record);
            let found = owners.find_map(|it| Some((&it.roots, &it.homes[it.position(&id)?])));
            let unused = match found {
                None => id.ends_with(REMOVED).then_some("its removal was cut short"),
                Some((roots, _)) if !roots.is_empty() && roots.iter().all(|it| has_gone(it)) => {
                    Some("its roots are gone")
                }
                Some((_, entry)) => {
                    entry.policies.iter().all(|it| has_gone(it)).then_some("no policy has it")
                }
            };
            Home {
                path: self.0.path.join(&id).display().to_string(),
                roots: found.map(|(roots, _)| roots.clone()).unwrap_or_default(),
                policies: found.map(|(_, entry)| entry.policies.clone()).unwrap_or_default(),
                used: found.map(|(_, entry)| entry.used.clone()),
                drafts: layers::over(&self.1, &id).into_iter().map(|(name, _)| name).collect(),
                unused: unused.filter(|_| !self.is_in_use(&id)),
                id,
            }
        };
        Ok(self.ids()?.into_iter().map(describe).collect())
    }

    /// From their next start, the policies that have `to` get `from`. No file is moved.
    pub(crate) fn carry(&self, from: &str, to: &str) -> Result<(), HomeError> {
        let (from, to, mut records) = (self.full_id(from)?, self.full_id(to)?, self.records()?);
        if from.ends_with(REMOVED) {
            return Err(HomeError::Unknown(from));
        }
        let mut entries = records.iter().flat_map(|(_, record)| &record.homes);
        let Some(target) = entries.find(|it| it.id == to && !it.policies.is_empty()).cloned()
        else {
            return Err(HomeError::NoPolicy(to));
        };
        if from == to {
            return Ok(());
        }
        // The target's record last, so that no two records ever have one HOME.
        records.sort_by_key(|(_, record)| record.position(&to).is_some());
        for (name, mut record) in records {
            let before = record.clone();
            record.homes.retain(|home| home.id != from);
            if let Some(displaced) = record.position(&to) {
                record.homes[displaced].policies.clear();
                record.homes.push(HomeEntry { id: from.clone(), ..target.clone() });
            }
            if record != before {
                self.write(&name, &record)?;
            }
        }
        Ok(())
    }

    /// Renames the HOME and drops it from its record, so that no start gets it.
    pub(crate) fn begin_removal(&self, id: &str) -> Result<PendingRemoval, HomeError> {
        let id = self.full_id(id)?;
        if self.is_in_use(&id) {
            return Err(HomeError::InUse(id));
        }
        let (dir, new_name) = (&self.0.dir, format!("{id}{REMOVED}"));
        let records = self.records()?;
        layers::move_into_home(&self.1, dir, &id).map_err(|cause| self.unusable(cause))?;
        // The folder first: left without its record, it would go to the policy that first had it.
        dir.rename(&id, dir, &new_name).map_err(|cause| self.unusable(cause))?;
        for (name, mut record) in records {
            let Some(index) = record.position(&id) else { continue };
            record.homes.remove(index);
            if record.homes.is_empty() && record.roots.iter().all(|root| has_gone(root)) {
                dir.remove_file(&name).map_err(|cause| self.unusable(cause))?;
            } else if let Err(error) = self.write(&name, &record) {
                // On a full disk the files must go all the same. A start makes the folder again.
                tracing::warn!("{error}");
            }
        }
        Ok(PendingRemoval(id, self.0.path.join(new_name)))
    }

    fn is_in_use(&self, id: &str) -> bool {
        let lock = |home: StateFolder| flock(&home.dir, FlockOperation::NonBlockingLockExclusive);
        self.0.child(id).map(lock).is_ok_and(|lock| lock == Err(rustix::io::Errno::WOULDBLOCK))
    }

    /// The id that is `start`, or the only one that begins so.
    fn full_id(&self, start: &str) -> Result<String, HomeError> {
        let mut ids = self.ids()?;
        ids.retain(|id| !start.is_empty() && id.starts_with(start));
        match &ids[..] {
            [first, rest @ ..] if rest.iter().all(|id| id.ends_with(REMOVED)) => Ok(first.clone()),
            _ => Err(HomeError::Unknown(start.to_owned())),
        }
    }
}
