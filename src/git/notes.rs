//! What to tell of a command in which git did less than it would have done outside.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cap_std::fs::MetadataExt;

use super::layout::DOT_GIT;
use super::wrapper::{self, has_dot_git};
use crate::root::{Lookup, Root};

/// In lower case. Git stopped before changing anything, because of the paths in or under the line.
pub(crate) const STOPPED: [&str; 2] = ["would be overwritten by", "not uptodate"];
/// In lower case. Git went on with a checkout that it couldn't finish, and may exit with 0.
const LEFT_BEHIND: [&str; 4] =
    ["unable to unlink", "unable to create file", "unable to rmdir", "cannot create directory at"];
/// How the reflog's entry starts for a commit that git has just made.
const COMMITTING: [&str; 7] = [
    "commit",
    "revert",
    "cherry-pick",
    "am:",
    "rebase (pick",
    "rebase (cont",
    "pull --rebase (pick",
];
const REFLOG_TAIL: u64 = 4096;
/// A file's time comes from a clock that can be a tick behind.
const CLOCK_TICK: Duration = Duration::from_millis(20);

const UNSIGNED: &str = "The user signs commits, and the sandbox has no key, so commits made here \
    are unsigned. Outside it, `git commit --amend --no-edit -S` signs the last one, and \
    `git rebase -f -S BASE` all since BASE.";

/// The way out, if this line is git's about a file that a rule keeps it from replacing.
pub(crate) fn way_out(line: &str) -> Option<&'static str> {
    let line = line.to_ascii_lowercase();
    if LEFT_BEHIND.iter().any(|it| line.contains(it)) {
        Some(
            "Git left it as it was, so it differs from the commit that is checked out: keep it out \
             of commits. Outside the sandbox, the user can finish with `git restore` on it, or \
             delete it if this commit has none. To switch back, `git add` it first.",
        )
    } else {
        let stopped = "Git can't replace it here, so the user has to run this git command outside.";
        STOPPED.iter().any(|it| line.contains(it)).then_some(stopped)
    }
}

pub(crate) struct GitNotes {
    /// Each with whether it is known to have a `.git` of its own.
    partial_roots: Vec<(PathBuf, AtomicBool)>,
    told_unsigned: AtomicBool,
}

impl GitNotes {
    /// Call it before this process is confined: it looks above the roots.
    pub(crate) fn new(root: &Root) -> Self {
        let with_state = |path: PathBuf| {
            let has_own = has_dot_git(root, &path).into();
            (path, has_own)
        };
        let partial_roots = wrapper::partial_roots(root).into_iter().map(with_state).collect();
        Self { partial_roots, told_unsigned: false.into() }
    }

    /// For a root whose repository lies above it. The repository's path is not told.
    pub(crate) fn on_partial_root(&self, root: &Root, at: &Path, output: &str) -> Option<String> {
        let (path, had_own) = self.partial_roots.iter().find(|(path, _)| at.starts_with(path))?;
        let way_out = "To use git here, the user starts playground on the folder that holds the \
            repository (`git rev-parse --show-toplevel`, outside, names it).";
        let (has_own, shown) = (has_dot_git(root, path), path.display());
        if !had_own.swap(has_own, Ordering::Relaxed) && has_own {
            Some(format!(
                "{shown} now has a repository of its own, which hides the one above it from the \
                 user's git. Unless that was meant, remove {DOT_GIT}. {way_out}"
            ))
        } else {
            // `git diff` writes "Not". In a submodule, the git folder that `.git` names follows.
            let error = if has_own { "not a git repository: " } else { "ot a git repository" };
            output.contains(error).then(|| {
                format!(
                    "{shown} is a subfolder of a git repository, and only the subfolder was \
                     granted. Don't run `git init`. {way_out}"
                )
            })
        }
    }

    /// Once, for the first command that commits. `succeeded` is its text, if it exited with 0.
    pub(crate) fn on_unsigned_commit(
        &self,
        root: &Root,
        directories: &[&Path],
        started: SystemTime,
        succeeded: Option<&str>,
    ) -> Option<String> {
        if self.told_unsigned.load(Ordering::Relaxed) {
            return None;
        }
        let mut folders = directories.iter().flat_map(|it| it.ancestors());
        // The text is for a reflog that is out of our reach, as a linked worktree's is.
        let committed = succeeded.is_some_and(runs_git_commit)
            || folders.any(|it| reflog_has_commit(root, it, started) == Some(true));
        (committed && !self.told_unsigned.swap(true, Ordering::Relaxed)).then(|| UNSIGNED.into())
    }
}

fn runs_git_commit(command: &str) -> bool {
    let words: Vec<&str> = command.split([' ', '\t', '\n', ';', '&', '|', '(']).collect();
    (0..words.len()).filter(|at| words[*at].rsplit('/').next() == Some("git")).any(|at| {
        let mut rest = &words[at + 1..];
        while let ["-C" | "-c", _, after @ ..] = rest {
            rest = after;
        }
        rest.first() == Some(&"commit")
    })
}

/// An entry reads `OLD NEW NAME <ADDRESS> SECONDS ZONE`, a tab, and what was done.
fn reflog_has_commit(root: &Root, top: &Path, since: SystemTime) -> Option<bool> {
    let reflog = root.resolve(&top.join(DOT_GIT).join("logs/HEAD"), Lookup::Exact).ok()?;
    let since = since.duration_since(UNIX_EPOCH).ok()?.saturating_sub(CLOCK_TICK);
    let (file, metadata) = reflog.open_file().ok()?;
    if (metadata.mtime(), metadata.mtime_nsec())
        < (since.as_secs() as i64, since.subsec_nanos().into())
    {
        return Some(false);
    }
    let mut tail = [0; REFLOG_TAIL as usize];
    let length = file.read_at(&mut tail, metadata.len().saturating_sub(REFLOG_TAIL)).ok()?;
    let tail = String::from_utf8_lossy(&tail[..length]);
    Some(tail.lines().filter_map(|line| line.split_once('\t')).any(|(head, action)| {
        let time = head.rsplit(' ').nth(1).and_then(|it| it.parse::<u64>().ok());
        time >= Some(since.as_secs())
            && (COMMITTING.iter().any(|it| action.starts_with(it)) || action.contains("Merge made"))
    }))
}
