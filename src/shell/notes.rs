//! Turns the kernel's terse refusals into the rule or limit behind them.
//!
//! Some of this reads a command's own output. That only ever adds a note: nothing is enforced here.

use std::path::Path;

use crate::git::layout::ControlFile;
use crate::policy::{Limits, RuleKind};
use crate::root::{Kind, Lookup, PathError, Root};
use crate::sandbox::LimitHits;

const MAX_RULE_NOTES: usize = 3;
const MAX_WORDS_TRIED: usize = 64;
/// 128 and SIGXFSZ.
const FILE_TOO_LARGE: i32 = 153;

const MOUNT_REFUSALS: [&str; 4] =
    ["Read-only file system", "Device or resource busy", "EROFS", "EBUSY"];
const FORK_REFUSALS: [&str; 4] =
    ["Resource temporarily unavailable", "can't start new thread", "Cannot fork", "EAGAIN"];
const SIZE_REFUSALS: [&str; 3] = ["File too large", "File size limit exceeded", "EFBIG"];
#[rustfmt::skip]
const MEMORY_REFUSALS: [&str; 7] = [
    "MemoryError", "annot allocate", "ut of memory", "memory allocation of", "bad_alloc",
    "memory exhausted", "allocation failed",
];

pub(super) struct CommandResult<'a> {
    pub(super) exit_code: i32,
    pub(super) last_output: &'a str,
    pub(super) directory: &'a Path,
    pub(super) disk_was_full: bool,
}

pub(super) struct LimitHit {
    pub(super) key: &'static str,
    pub(super) note: String,
    /// Only the command's output or status says so.
    pub(super) is_guessed: bool,
}

pub(super) fn limits_hit(
    limits: &Limits,
    (before, after): (LimitHits, LimitHits),
    uncounted: bool,
    result: &CommandResult,
) -> Vec<LimitHit> {
    let says = |phrases: &[&str]| phrases.iter().any(|it| result.last_output.contains(it));
    let mebibytes = |bytes: u64| format!("{} MiB", bytes as f64 / f64::from(1 << 20));
    let met = |key, value: String, is_counted: bool, is_said: bool| {
        let note = format!("A limit was hit: {key} is {value}.");
        (is_counted || is_said).then_some(LimitHit { key, note, is_guessed: !is_counted })
    };
    let (size_key, size) = match limits.disk {
        Some(disk) if result.disk_was_full => ("limits.disk", disk),
        _ => ("limits.file_size", limits.file_size),
    };
    let too_large = result.exit_code == FILE_TOO_LARGE || says(&SIZE_REFUSALS);
    let met = [
        met(
            "limits.memory",
            mebibytes(limits.memory) + " for all sessions together",
            after.memory > before.memory,
            uncounted && result.exit_code != 0 && says(&MEMORY_REFUSALS),
        ),
        met(
            "limits.processes",
            format!("{} for all sessions together", limits.processes),
            after.processes > before.processes,
            uncounted && says(&FORK_REFUSALS),
        ),
        met(size_key, mebibytes(size), false, too_large),
    ];
    met.into_iter().flatten().collect()
}

/// What a file tool would say of the paths that the command complained about.
pub(super) fn rules_met(root: &Root, result: &CommandResult) -> Vec<PathError> {
    let complaints =
        result.last_output.lines().filter(|line| MOUNT_REFUSALS.iter().any(|it| line.contains(it)));
    let words = complaints.flat_map(|line| {
        // A quoted path may hold spaces; an unquoted one ends at the first.
        let quoted = line.split(['\'', '"', '‘', '’', ':']).map(str::trim);
        quoted.clone().chain(quoted.flat_map(str::split_whitespace))
    });
    let mut met: Vec<PathError> = Vec::new();
    for word in words.filter(|word| !word.is_empty()).take(MAX_WORDS_TRIED) {
        // Git names paths from the top of its work tree.
        let bases = result.directory.ancestors().take_while(|base| root.contains(base));
        if let Some(refusal) = bases.filter_map(|base| refusal_of(root, &base.join(word))).next()
            && met.len() < MAX_RULE_NOTES
            && met.iter().all(|known| known.pattern() != refusal.pattern())
        {
            met.push(refusal);
        }
    }
    met
}

fn refusal_of(root: &Root, path: &Path) -> Option<PathError> {
    let place = root.resolve(root.shorten(path), Lookup::Entry).ok()?;
    let kind = place.kind().unwrap_or(Kind::File);
    root.permit_change(&place, kind).err().or_else(|| {
        // A `.git` can't be moved or removed for the sake of what is in it.
        let config = place.path().join(ControlFile::Config.name());
        let rule = root
            .rule(&config, false)
            .filter(|rule| kind == Kind::Folder && rule.kind == RuleKind::Protect)?;
        Some(PathError::ruled(root.shorten(&config), &rule))
    })
}
