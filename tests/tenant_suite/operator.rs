//! What these tests add to the gateway's harness.

use std::process::Output;

use serde_json::Value;

use crate::backend;
use crate::harness::Hosting;

impl Hosting {
    /// One for each kind of operator that the tests can be.
    pub fn for_each_user() -> impl Iterator<Item = Self> {
        backend::fixtures().into_iter().map(|fixture| Self { fixture })
    }

    /// Writes `NAME.toml`: the shipped `tenant` policy and `tables`.
    pub fn write_policy(&self, name: &str, tables: &str) -> String {
        let path = self.fixture.base.join(format!("{name}.toml"));
        std::fs::write(&path, format!("version = 1\nextends = \"tenant\"\n{tables}\n")).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// Creates a tenant on the backend under test, and gives its token.
    pub fn create(&self, name: &str, tables: &str) -> String {
        let (policy, flags) = (self.write_policy(name, tables), backend::flags(self));
        let flags = flags.iter().map(String::as_str);
        self.run(
            &["user", "create", name, "--policy", &policy]
                .into_iter()
                .chain(flags)
                .collect::<Vec<_>>(),
        )
    }

    /// The same, with no policy of its own.
    pub fn create_plain(&self, name: &str) -> String {
        let mut command = self.fixture.command();
        let output =
            command.args(["user", "create", name]).args(backend::flags(self)).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    pub fn output(&self, arguments: &[&str]) -> Output {
        self.fixture.command().args(arguments).output().unwrap()
    }

    /// The complaint of a command that must fail, and print nothing else.
    #[track_caller]
    pub fn refuses(&self, arguments: &[&str]) -> String {
        let output = self.output(arguments);
        assert!(!output.status.success() && output.stdout.is_empty(), "{arguments:?}: {output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[arguments, &["--json"]].concat())).unwrap()
    }

    /// The tenant's row in `user list`, or null.
    pub fn listed(&self, name: &str) -> Value {
        let tenants = self.json(&["user", "list"]);
        tenants.as_array().unwrap().iter().find(|it| it["name"] == name).cloned().into()
    }

    /// Runs a script through `user attach`.
    #[track_caller]
    pub fn inside(&self, name: &str, script: &str) -> String {
        self.run(&["user", "attach", name, "--", "sh", "-c", script])
    }
}
