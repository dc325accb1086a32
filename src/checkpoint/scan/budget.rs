//! Which files a checkpoint has no room for: the largest.

use super::pass::Scan;
use crate::checkpoint::selection::Relation;
use crate::policy::RuleKind;
use crate::root::{Flow, Kind};

/// The bytes in files of each size class. A class holds the sizes with equally many binary digits.
type Classes = [u64; u64::BITS as usize + 1];

/// The size above which files must be left out for the rest to fit in the budget.
pub(super) fn largest_file(scan: &Scan) -> u64 {
    let budget = scan.checkpoints.limits.budget;
    let mut total = 0_u64;
    for (class, bytes) in measure(scan).into_iter().enumerate() {
        total = total.saturating_add(bytes);
        if total > budget {
            // Class 0 holds the empty files, which always fit.
            return (1 << (class - 1)) - 1;
        }
    }
    budget
}

fn measure(scan: &Scan) -> Classes {
    let checkpoints = scan.checkpoints;
    let mut all: Classes = [0; _];
    for top in checkpoints.root.outermost() {
        let parts = checkpoints.root.walk(top).run(
            || -> Classes { [0; _] },
            |classes, found| match found {
                _ if scan.observer.is_cancelled() => Flow::Stop,
                Err(_) => Flow::Continue,
                Ok(entry) if scan.selection.relation(entry.path) == Relation::Unrelated => {
                    Flow::Prune
                }
                Ok(entry) if checkpoints.excludes(entry.path, entry.kind.matches_as_folder()) => {
                    Flow::Prune
                }
                Ok(entry) => {
                    if entry.kind == Kind::File
                        && entry.rule().is_none_or(|rule| rule.kind != RuleKind::AppendOnly)
                        && let Ok(metadata) = entry.metadata()
                    {
                        let class = (u64::BITS - metadata.len().leading_zeros()) as usize;
                        classes[class] = classes[class].saturating_add(metadata.len());
                    }
                    Flow::Continue
                }
            },
        );
        for (class, bytes) in parts.iter().flat_map(|part| part.iter().enumerate()) {
            all[class] = all[class].saturating_add(*bytes);
        }
    }
    all
}
