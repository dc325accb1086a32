//! Processes that were seen in a tree. They are still known once its top has ended.

use std::collections::HashSet;
use std::time::Duration;

use rustix::process::Pid;

use super::posix::processes::{ProcessId, kill, trees, wait};

#[derive(Default)]
pub(crate) struct Descendants(HashSet<ProcessId>);

impl Descendants {
    /// How long they get to end by themselves, which lets a launcher remove its cgroups.
    const WAIT: Duration = Duration::from_secs(2);

    pub(crate) fn add(&mut self, top: Pid) {
        let tree = trees(vec![top]);
        self.0.extend(tree.iter().filter_map(|it| ProcessId::of(it.pid)));
    }

    /// Says whether none is left.
    pub(crate) fn end(&self) -> bool {
        let tops = || self.0.iter().filter(|it| it.exists()).map(|it| it.pid).collect();
        wait(tops, Self::WAIT);
        kill(tops);
        trees(tops()).is_empty()
    }
}
