//! The names of what a restore changes, and whose work that was.

use std::collections::HashSet;
use std::path::Path;

use crate::checkpoint::Checkpoints;
use crate::checkpoint::compare::Change;
use crate::checkpoint::store::{CheckpointRecord, servers};
use crate::files::shown;
use crate::root::escape;

const MAX_NAMED_BYTES: usize = 16 << 20;
const MAX_NAMED_IN_A_WARNING: usize = 5;

/// Files, links and folders.
#[derive(Default)]
pub(crate) struct Touched {
    /// How many were put back, and how many removed.
    pub(crate) written: u64,
    pub(crate) removed: u64,
    /// Those that were made again, replaced, and removed.
    pub(crate) names: [Vec<String>; 3],
    bytes: usize,
    /// One for each other live server whose work is reverted.
    pub(crate) warnings: Vec<String>,
}

impl Touched {
    pub(super) fn add<T>(&mut self, short: &Path, is_dir: bool, change: Change<T>) {
        let (count, list) = match (change.then, change.now) {
            (Some(_), None) => (&mut self.written, 0),
            (Some(_), Some(_)) => (&mut self.written, 1),
            (None, _) => (&mut self.removed, 2),
        };
        *count += 1;
        self.bytes += short.as_os_str().len();
        if self.bytes <= MAX_NAMED_BYTES {
            self.names[list].push(format!("{}{}", escape(short), if is_dir { "/" } else { "" }));
        }
    }

    /// Call it once all names are added.
    pub(super) fn finish(&mut self, checkpoints: &Checkpoints, target: &CheckpointRecord) {
        self.names.iter_mut().for_each(|names| names.sort_unstable());
        for server in servers::others(&checkpoints.dir) {
            let since = || server.changes.iter().filter(|(micros, _)| *micros >= target.micros());
            let theirs: HashSet<_> =
                since().filter_map(|(_, it)| it.as_deref().map(Path::new)).collect();
            let is_theirs =
                |name: &&String| Path::new(name).ancestors().any(|it| theirs.contains(it));
            let mut reverted = self.names.iter().flatten().filter(is_theirs);
            let named: Vec<_> = reverted.by_ref().take(MAX_NAMED_IN_A_WARNING).map(shown).collect();
            let who = format!("Another server (pid {}) is running in these roots", server.pid);
            let (checkpoint, ran_commands) = (target.number, since().any(|it| it.1.is_none()));
            if !named.is_empty() {
                let more = match reverted.count() {
                    0 => String::new(),
                    more => format!(" and {more} more"),
                };
                let also = if ran_commands {
                    ", and whatever its commands did to these paths"
                } else {
                    ""
                };
                self.warnings.push(format!(
                    "{who}. This reverts what it did to {}{more}{also}.",
                    named.join(", ")
                ));
            } else if self.written + self.removed > 0 && ran_commands {
                self.warnings.push(format!(
                    "{who}, and has run commands since {checkpoint}. This reverts whatever they did to these paths."
                ));
            }
        }
    }
}
