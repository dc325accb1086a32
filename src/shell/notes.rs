//! Notes on the limits that a command hit.
//!
//! Some of this reads a command's own output. That only ever adds a note: nothing is enforced here.

use std::path::Path;
use std::time::SystemTime;

use crate::policy::Limits;
use crate::sandbox::LimitHits;

/// 128 and SIGXFSZ.
const FILE_TOO_LARGE: i32 = 153;

const FORK_REFUSALS: [&str; 4] =
    ["Resource temporarily unavailable", "can't start new thread", "Cannot fork", "EAGAIN"];
const SIZE_REFUSALS: [&str; 3] = ["File too large", "File size limit exceeded", "EFBIG"];
#[rustfmt::skip]
const MEMORY_REFUSALS: [&str; 7] = [
    "MemoryError", "annot allocate", "ut of memory", "memory allocation of", "bad_alloc",
    "memory exhausted", "allocation failed",
];

/// Who reads the notes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    /// Is never told why something is absent, nor whether it exists outside.
    Agent,
    User,
}

pub(super) struct CommandResult<'a> {
    pub(super) audience: Audience,
    /// Its start, if it is long.
    pub(super) command: &'a str,
    pub(super) started: SystemTime,
    /// Where it started, and where it ended.
    pub(super) directories: [&'a Path; 2],
    pub(super) exit_code: i32,
    /// The start and the end of each stream, without a terminal's escape sequences.
    pub(super) output: &'a str,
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
    let says = |phrases: &[&str]| phrases.iter().any(|it| result.output.contains(it));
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
            // Only FreeBSD's rctl refuses an allocation. On Linux, every kill is counted.
            cfg!(target_os = "freebsd") && result.exit_code != 0 && says(&MEMORY_REFUSALS),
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

/// What fails in a draft and works in the real folder.
pub(super) struct DraftLimit {
    /// As in the audit log.
    pub(super) reason: &'static str,
    /// What programs print.
    phrases: &'static [&'static str],
    pub(super) way_out: &'static str,
}

const DRAFT_LIMITS: [DraftLimit; 3] = [
    DraftLimit {
        reason: "draft_folder_rename",
        phrases: &["nvalid cross-device link", "EXDEV"],
        way_out: "In a draft, a folder that the real root has can't be renamed in one step, so it \
            stays as it was. Use `mv OLD NEW`, or move_file, which copy it. In place of `git mv`, \
            follow that with `git add -A OLD NEW`, and git records the same rename.",
    },
    DraftLimit {
        reason: "draft_hard_link",
        phrases: &["hardlink different from source"],
        way_out: "In a draft, a hard link to a file of the real root copies it first, which git \
            takes for tampering. Use `git clone --no-hardlinks`.",
    },
    DraftLimit {
        reason: "draft_other_owner",
        phrases: &["alue too large for defined data type", "EOVERFLOW"],
        way_out: "A draft can't change a file that belongs to another user, or to a group other \
            than the user's primary one, nor anything in such a folder. The user can `chown` or \
            `chgrp` it in the real folder.",
    },
];

pub(super) fn draft_limits_hit(output: &str) -> impl Iterator<Item = &'static DraftLimit> {
    DRAFT_LIMITS.iter().filter(move |limit| limit.phrases.iter().any(|it| output.contains(it)))
}
