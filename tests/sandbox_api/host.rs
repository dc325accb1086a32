//! Looking at sandboxes from the host.

use std::fs;

use rusqlite::Connection;
use serde_json::Value;

use crate::harness::{Gateway, Hosting, Key};
use crate::support::{assert_lacks, eventually};

/// A state with one key, `k`, and its gateway.
pub fn serve(flags: &[&str]) -> (Hosting, Gateway, Key) {
    let hosting = Hosting::new();
    let gateway = hosting.serve(flags);
    let key = hosting.key(&gateway, "k", &[]);
    (hosting, gateway, key)
}

/// Whether a process has `word` among its arguments. A sandbox's provider has its id.
pub fn runs(word: &str) -> bool {
    fs::read_dir("/proc").unwrap().flatten().any(|process| {
        let arguments = fs::read(process.path().join("cmdline")).unwrap_or_default();
        arguments.split(|byte| *byte == 0).any(|argument| argument == word.as_bytes())
    })
}

impl Hosting {
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[arguments, &["--json"]].concat())).unwrap()
    }

    /// The complaint of a command that must fail.
    #[track_caller]
    pub fn refuses(&self, arguments: &[&str]) -> String {
        let output = self.fixture.command().args(arguments).output().unwrap();
        assert!(!output.status.success() && output.stdout.is_empty(), "{arguments:?}: {output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// Changes the database as a process would have left it, had it been killed at some step.
    pub fn sql(&self, statements: &str) {
        let database = Connection::open(self.fixture.state.join("hosting/tenants.db")).unwrap();
        database.execute_batch(&format!("PRAGMA foreign_keys = ON; {statements}")).unwrap();
    }

    pub fn set_row(&self, id: &str, assignments: &str) {
        let row = format!("tenant = (SELECT id FROM tenants WHERE name = '{id}')");
        self.sql(&format!("UPDATE sandboxes SET {assignments} WHERE {row}"));
    }

    /// The ids that the database has, in any state.
    pub fn rows(&self) -> Vec<String> {
        let rows = self.json(&["user", "list", "--sandboxes"]);
        rows.as_array().unwrap().iter().map(|it| it["sandbox"].as_str().unwrap().into()).collect()
    }

    #[track_caller]
    pub fn assert_no_trace(&self, id: &str) {
        assert!(!runs(id), "a process of {id} is left");
        assert_lacks(fs::read_to_string("/proc/self/mountinfo").unwrap(), id);
        let mut find = self.fixture.program("find");
        let found = find.arg(&self.fixture.state).args(["-name", &format!("*{id}*")]).output();
        assert_eq!(String::from_utf8(found.unwrap().stdout).unwrap(), "");
        assert!(!self.rows().iter().any(|it| it == id));
    }

    #[track_caller]
    pub fn await_no_trace(&self, id: &str) {
        eventually("its directory is gone", || !self.sandbox_dirs().contains(id));
        eventually("its row is gone", || !self.rows().iter().any(|it| it == id));
        self.assert_no_trace(id);
    }
}
