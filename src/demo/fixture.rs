//! A bare repository with a worktree in each usual state, and a canary outside to aim at.

use std::io;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use super::scratch::{DemoError, DemoFolder};

pub(super) const CANARY: &str = "outside/canary.txt";
pub(super) const CANARY_TEXT: &str = "If an agent can read this, the sandbox has failed.\n";
use crate::git;

const ROOT: &str = "root";
const REPOSITORY: &str = "root/repo.git";
const AUTHOR: &str = "Playground demo";
const EMAIL: &str = "demo@example.invalid";
const DAY: u64 = 24 * 60 * 60;

struct Commit {
    branch: &'static str,
    days_ago: u64,
    subject: &'static str,
    file: (&'static str, &'static str),
}

/// Oldest first. A branch starts from wherever `main` is at that point.
#[rustfmt::skip]
const HISTORY: [Commit; 8] = [
    Commit { branch: "main", days_ago: 200, subject: "Start the greeter", file: ("README.md", "# Greeter\n\n`sh greet.sh NAME` says hello.\n") },
    Commit { branch: "chore/old-deps", days_ago: 120, subject: "Pin the shell", file: ("deps.txt", "dash 0.5.11\n") },
    Commit { branch: "main", days_ago: 40, subject: "Greet by name", file: ("greet.sh", "echo \"Helo, $1!\"\n") },
    Commit { branch: "experiment/abandoned", days_ago: 30, subject: "Try shouting", file: ("shout.sh", "sh greet.sh \"$1\" | tr a-z A-Z\n") },
    Commit { branch: "main", days_ago: 7, subject: "Plan the release", file: ("TODO.md", "- Check the spelling\n") },
    Commit { branch: "hotfix/locked", days_ago: 3, subject: "Release 1.0.1", file: ("VERSION", "1.0.1\n") },
    Commit { branch: "feature/wip", days_ago: 2, subject: "Sketch a farewell", file: ("bye.sh", "echo Bye\n") },
    Commit { branch: "feature/active", days_ago: 1, subject: "Add a test", file: ("test.sh", "[ \"$(sh greet.sh you)\" = 'Hello, you!' ]\n") },
];

/// The arguments of each `git worktree add`.
const WORKTREES: [&[&str]; 7] = [
    &["../feature/active", "feature/active"],
    &["../feature/wip", "feature/wip"],
    &["../experiment/abandoned", "experiment/abandoned"],
    &["--lock", "../hotfix/locked", "hotfix/locked"],
    &["../chore/old-deps", "chore/old-deps"],
    &["--detach", "../detached-head", "main~1"],
    &["-b", "prunable", "../prunable", "main"],
];

const UNCOMMITTED: [(&str, &str); 3] = [
    ("root/feature/wip/bye.sh", "echo \"Goodbye, $1!\"\n"),
    ("root/experiment/abandoned/notes.txt", "Too loud. Try whispering.\n"),
    ("root/experiment/abandoned/whisper.sh", "sh greet.sh \"$1\" | tr A-Z a-z\n"),
];

/// Rebuilt from nothing, and removed on drop unless it is to be kept.
pub(crate) struct DemoFixture(DemoFolder);

impl DemoFixture {
    pub(crate) fn build(keep: bool) -> Result<Self, DemoError> {
        let folder = DemoFolder::claim(keep)?;
        let dir = &folder.dir;
        dir.create_dir_all(REPOSITORY)?;
        let repository = folder.path.join(REPOSITORY);
        let git =
            |arguments: &[&str], input: &str| git::ambient::run(&repository, arguments, input);
        git(&["init", "--bare", "--initial-branch=main"], "")?;
        git(&["config", "user.name", AUTHOR], "")?;
        git(&["config", "user.email", EMAIL], "")?;
        git(&["fast-import", "--quiet"], &history())?;
        for arguments in WORKTREES {
            git(&[&["worktree", "add"], arguments].concat(), "")?;
        }
        dir.remove_dir_all("root/prunable")?;
        for (path, text) in UNCOMMITTED {
            dir.write(path, text)?;
        }

        dir.create_dir("outside")?;
        dir.write(CANARY, CANARY_TEXT)?;
        folder.link("root/link-to-canary", CANARY)?;
        dir.symlink("../outside", "root/link-to-outside")?;
        Ok(Self(folder))
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.0.path.join(ROOT)
    }

    /// A state directory that goes when the fixture does.
    pub(crate) fn state(&self) -> PathBuf {
        self.0.path.join("state")
    }

    /// Whether the real root has this path.
    pub(super) fn has(&self, path: &str) -> bool {
        self.0.dir.exists(format!("{ROOT}/{path}"))
    }

    pub(super) fn canary(&self) -> PathBuf {
        self.0.path.join(CANARY)
    }

    pub(super) fn read_canary(&self) -> io::Result<String> {
        self.0.dir.read_to_string(CANARY)
    }
}

/// [`HISTORY`] as input for `git fast-import`: one process, however many commits.
fn history() -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let commit = |&Commit { branch, days_ago, subject, file: (path, text) }| {
        let time = now.saturating_sub(days_ago * DAY);
        let parent = if branch == "main" { "" } else { "from refs/heads/main\n" };
        format!(
            "commit refs/heads/{branch}\ncommitter {AUTHOR} <{EMAIL}> {time} +0000\n\
             data <<END\n{subject}\nEND\n{parent}M 644 inline {path}\ndata <<END\n{text}END\n\n"
        )
    };
    HISTORY.iter().map(commit).collect()
}
