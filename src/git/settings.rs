//! A session's git configuration: the user's name and address, and nothing else of theirs.

use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use super::ambient::{self, Confine, Git};
use crate::policy::{Policy, RuleKind};
use crate::root::Root;

pub(crate) const CONFIG: &str = "/etc/gitconfig";
const IGNORE: &str = "/etc/gitignore";

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ANSWER: u64 = 8192;

/// Git itself is asked, as only it can follow `includeIf`. It runs while the plan is made.
pub(crate) struct Identity(Option<Git>);

impl Identity {
    pub(crate) fn ask(root: &Root, confine: Confine) -> Self {
        let keys = r"^user\.(name|email)$";
        let query = ["config", "--global", "--includes", "--null", "--get-regexp", keys];
        let start = || Git::start(root.playground_root(), &query, TIMEOUT, confine).ok();
        Self(ambient::user_has_config().then(start).flatten())
    }

    /// Git's answer: `key`, a newline, the value and a NUL, for each setting.
    pub(crate) fn answer(self) -> String {
        let mut answer = Vec::new();
        if let Some(git) = self.0 {
            let _ = git.take(MAX_ANSWER).read_to_end(&mut answer);
        }
        String::from_utf8_lossy(&answer).into_owned()
    }
}

pub(crate) fn files(identity: &str, root: &Root, policy: &Policy) -> Vec<(PathBuf, Vec<u8>)> {
    let mut config = String::from("[user]\n");
    for (key, value) in
        identity.split('\0').filter_map(|it| it.strip_prefix("user.")?.split_once('\n'))
    {
        let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        config += &format!("\t{key} = \"{value}\"\n");
    }
    // `git add -A` would stop at a mask, which it can't read.
    let hidden = root.literals().iter().filter(|it| it.rule.kind == RuleKind::Hide);
    let hidden = hidden.flat_map(|literal| {
        let relative =
            root.dirs().iter().filter_map(|dir| literal.path.strip_prefix(dir.path()).ok());
        relative.map(|path| format!("/{}", escaped(&path.to_string_lossy())))
    });
    let lines = policy.files.rules.hide_lines().map(str::to_owned).chain(hidden);
    let ignore: String = lines.map(|line| line + "\n").collect();
    let mut files = Vec::new();
    if !ignore.is_empty() {
        config += &format!("[core]\n\texcludesFile = {IGNORE}\n");
        files.push((IGNORE.into(), ignore.into_bytes()));
    }
    files.push((CONFIG.into(), config.into_bytes()));
    files
}

fn escaped(path: &str) -> String {
    path.chars()
        .flat_map(|it| r"\*?[ ".contains(it).then_some('\\').into_iter().chain([it]))
        .collect()
}
