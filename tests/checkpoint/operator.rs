//! A fixture, and `playground checkpoint` on it.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::tree::{self, Tree};
use crate::support::Fixture;

pub struct Operator(pub Fixture);

impl Deref for Operator {
    type Target = Fixture;

    fn deref(&self) -> &Fixture {
        &self.0
    }
}

impl Operator {
    pub fn new() -> Self {
        Self::under("")
    }

    pub fn under(tables: &str) -> Self {
        let operator = Self(Fixture::new());
        operator.policy(tables);
        operator
    }

    pub fn each_user() -> impl Iterator<Item = Self> {
        Fixture::for_each_user().into_iter().map(Self).inspect(|it| _ = it.policy(""))
    }

    /// The command, under the policy that was written last.
    pub fn checkpoint(&self, arguments: &[&str]) -> Command {
        let mut command = self.command();
        command.env("PLAYGROUND_POLICY", self.base.join("policy.toml"));
        command.arg("checkpoint").args(arguments).arg("--root").arg(&self.root);
        command
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&output_of(self.checkpoint(arguments).arg("--json"))).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, arguments: &[&str]) -> String {
        complaint_of(&mut self.checkpoint(arguments))
    }

    #[track_caller]
    pub fn create(&self) -> String {
        text(&self.run(&["create"])["checkpoint"])
    }

    /// Oldest first.
    pub fn ids(&self) -> Vec<String> {
        let list = self.run(&["list"]);
        list["checkpoints"]
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .map(|it| text(&it["checkpoint"]))
            .collect()
    }

    /// Runs a script in the root, unconfined.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        output_of(self.program("bash").args(["-euc", script]))
    }

    pub fn tree(&self) -> Tree {
        tree::read(&self.root)
    }

    pub fn store(&self) -> PathBuf {
        let mut folders = fs::read_dir(self.state.join("roots")).unwrap();
        folders.next().unwrap().unwrap().path().join("checkpoints")
    }

    pub fn packs(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.store()).unwrap().map(|it| it.unwrap().path());
        let mut packs: Vec<_> =
            files.filter(|it| it.extension().is_some_and(|it| it == "pack")).collect();
        packs.sort();
        packs
    }

    pub fn store_size(&self) -> u64 {
        self.packs().iter().map(|pack| pack.metadata().unwrap().len()).sum()
    }

    /// Where the store has these bytes.
    pub fn find_stored(&self, bytes: &str) -> Option<(PathBuf, usize)> {
        self.packs().into_iter().find_map(|pack| {
            let at = memchr::memmem::find(&fs::read(&pack).unwrap(), bytes.as_bytes())?;
            Some((pack, at))
        })
    }
}

#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn complaint_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{}", String::from_utf8_lossy(&output.stdout));
    String::from_utf8(output.stderr).unwrap()
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// The `path (reason)` of each entry of a `left_out` or `skipped` list.
pub fn omissions(list: &Value) -> Vec<String> {
    let line = |it: &Value| format!("{} ({})", text(&it["path"]), text(&it["reason"]));
    list.as_array().unwrap().iter().map(line).collect()
}

/// Lets the files grow old enough for their stamps to be trusted.
pub fn settle() {
    std::thread::sleep(std::time::Duration::from_millis(120));
}
