//! A root with a draft named `d`, and the user's commands on it.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

use crate::support::{Client, Fixture};

pub struct Project {
    fixture: Fixture,
    pub policy: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    File(u32, String),
    Link(PathBuf),
    Folder(u32),
}

pub type Tree = BTreeMap<PathBuf, Node>;

impl Deref for Project {
    type Target = Fixture;

    fn deref(&self) -> &Fixture {
        &self.fixture
    }
}

impl Project {
    /// An ordinary user's, as `script` makes it.
    pub fn new(script: &str) -> Self {
        Self::of(Fixture::ordinary(), script)
    }

    pub fn of(fixture: Fixture, script: &str) -> Self {
        let identity =
            "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n";
        fs::write(fixture.home.join(".gitconfig"), identity).unwrap();
        let project = Self { fixture, policy: None };
        project.user(script);
        project
    }

    /// With all that `script` makes in one commit.
    pub fn committed(script: &str) -> Self {
        Self::new(&format!("git init -q; {script}; git add -A; git commit -qm first"))
    }

    pub fn with_policy(mut self, tables: &str) -> Self {
        self.policy = Some(self.fixture.policy(tables));
        self
    }

    /// Runs a script in the real folder.
    #[track_caller]
    pub fn user(&self, script: &str) -> String {
        stdout_of(self.program("sh").args(["-ec", &format!("umask 022; {script}")]))
    }

    /// Runs a script in the draft.
    #[track_caller]
    pub fn agent(&self, script: &str) -> String {
        let script = format!("umask 022; {script}");
        stdout_of(&mut self.playground(&["run", "--draft", "d", "--", "sh", "-ec", &script]))
    }

    pub fn serve_draft(&self) -> Client {
        Client::start(&mut self.playground(&["mcp", "--draft", "d"]))
    }

    pub fn playground(&self, arguments: &[&str]) -> Command {
        let mut command = self.command();
        command.args(arguments).envs(self.policy.iter().map(|it| ("PLAYGROUND_POLICY", it)));
        command
    }

    #[track_caller]
    pub fn diff(&self) -> Value {
        self.json(&["draft", "diff", "d"])
    }

    #[track_caller]
    pub fn apply(&self, more: &[&str]) -> Value {
        self.json(&[&["draft", "apply", "d"], more].concat())
    }

    /// Gives the complaint, and checks that nothing has changed.
    #[track_caller]
    pub fn refused(&self, more: &[&str]) -> String {
        let before = self.tree();
        let output = self.playground(&[&["draft", "apply", "d"], more].concat()).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert_eq!(self.tree(), before);
        String::from_utf8(output.stderr).unwrap()
    }

    /// Runs the command that an `apply` has named.
    #[track_caller]
    pub fn undo(&self, applied: &Value) {
        let words = applied["undo"].as_str().unwrap().split(' ').skip(1);
        let words: Vec<_> = words.map(|it| it.trim_matches('\'')).collect();
        stdout_of(self.playground(&words).env_remove("PLAYGROUND_STATE"));
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&stdout_of(self.playground(arguments).arg("--json"))).unwrap()
    }

    #[track_caller]
    pub fn text(&self, arguments: &[&str]) -> String {
        stdout_of(&mut self.playground(arguments))
    }

    /// All of the real folder but its `.git`.
    pub fn tree(&self) -> Tree {
        tree_of(&self.root)
    }

    pub fn status(&self) -> String {
        self.user("git status --porcelain")
    }

    pub fn subjects(&self, branch: &str) -> String {
        self.user(&format!("git log --format=%s {branch} --")).trim().replace('\n', " ")
    }
}

pub fn tree_of(top: &Path) -> Tree {
    let (mut tree, mut pending) = (Tree::new(), vec![top.to_owned()]);
    while let Some(folder) = pending.pop() {
        for path in fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            let mode = metadata.permissions().mode() & 0o7777;
            let node = match metadata.file_type() {
                _ if path.ends_with(".git") => continue,
                kind if kind.is_dir() => Node::Folder(mode),
                kind if kind.is_symlink() => Node::Link(path.read_link().unwrap()),
                kind if !kind.is_file() => continue,
                _ => Node::File(mode, String::from_utf8_lossy(&fs::read(&path).unwrap()).into()),
            };
            tree.insert(path.strip_prefix(top).unwrap().to_owned(), node);
            pending.extend(metadata.is_dir().then_some(path));
        }
    }
    tree
}

#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    assert!(status.success(), "{command:?}: {status}\n{stdout}\n{stderr}");
    stdout
}

/// A list of paths in a report, or of their `path`s, joined by spaces.
pub fn names(list: &Value) -> String {
    let name = |it: &Value| it.as_str().or(it["path"].as_str()).unwrap().to_owned();
    list.as_array().unwrap().iter().map(name).collect::<Vec<_>>().join(" ")
}

/// The added, changed and removed paths.
pub fn lists(report: &Value) -> [String; 3] {
    ["added", "changed", "removed"].map(|key| names(&report[key]))
}
