//! What a session has of the user's settings, toolchains and stores, and how it follows the host.
//! The tools are stand-ins here. Needs bash, git, coreutils and util-linux.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod support;

mod view {
    pub mod changes;
    pub mod devices;
    pub mod reading;
    pub mod settings;
    pub mod stores;
}

use std::os::unix::fs::{MetadataExt, chown};
use std::path::PathBuf;
use std::process::Command;

use support::{Client, Fixture};

/// In every credential that a test makes.
const SECRET: &str = "canary-51d0e2";

/// A user with a home of their own.
struct User {
    fixture: Fixture,
    /// Outside /tmp, where a session may write anyway and a missing Landlock rule wouldn't show.
    home: PathBuf,
    _home: tempfile::TempDir,
}

impl User {
    fn each() -> impl Iterator<Item = Self> {
        Fixture::for_each_user().into_iter().map(Self::new)
    }

    fn new(fixture: Fixture) -> Self {
        let mut folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        if !fixture.program("test").arg("-d").arg(folder.path()).status().unwrap().success() {
            support::cannot_run("the ordinary user can't reach target/tmp, so its home is in /tmp");
            folder = tempfile::tempdir().unwrap();
        }
        let owner = fixture.root.metadata().unwrap();
        chown(&folder, Some(owner.uid()), Some(owner.gid())).unwrap();
        Self { fixture, home: folder.path().canonicalize().unwrap(), _home: folder }
    }

    fn with_home(&self, mut command: Command) -> Command {
        command.env("HOME", &self.home).env("GIT_CONFIG_NOSYSTEM", "1");
        command.env("PATH", format!("{}/bin:/usr/bin:/bin", self.home.display()));
        command
    }

    /// Runs a script on the host, in the home. `put FILE TEXT` saves by rename, as editors do.
    #[track_caller]
    fn outside(&self, script: &str) -> String {
        let put = r#"put() { mkdir -p "$(dirname "$1")"; printf '%b\n' "$2" >"$1.new"; chmod +x "$1.new"; mv "$1.new" "$1"; }"#;
        let mut bash = self.with_home(self.fixture.program("bash"));
        bash.current_dir(&self.home).env("ROOT", &self.fixture.root).env("SECRET", SECRET);
        let output = bash.arg("-ec").arg(format!("{put}\n{script}")).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// In its sessions, `$H` is the user's home.
    fn server(&self, shell: &str) -> Command {
        let policy = self.fixture.policy(&format!("[shell]\nenv.H = {:?}\n{shell}", self.home));
        let mut server = self.with_home(self.fixture.command());
        server.arg("mcp").arg("--policy").arg(policy).arg(&self.fixture.root);
        server
    }

    fn serve(&self, shell: &str) -> Client {
        Client::start(&mut self.server(shell))
    }
}

/// The folder behind the sessions' HOME.
fn sessions_home(user: &User) -> PathBuf {
    let homes = std::fs::read_dir(user.fixture.state.join("homes")).unwrap();
    homes.map(|it| it.unwrap().path()).find(|it| it.is_dir()).unwrap()
}

/// The output of a command in a session that has just started.
#[track_caller]
fn in_a_new_session(client: &mut Client, command: &str) -> String {
    let session = client.call("open_session", serde_json::json!({})).data()["session"].clone();
    let arguments = serde_json::json!({ "command": command, "session": session });
    let result = client.call("exec", arguments).data();
    assert_eq!(result["exit_code"], 0, "{result}");
    client.call("destroy_session", serde_json::json!({ "session": session })).ok();
    result["stdout"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_no_secret(client: &mut Client) {
    let search = format!("env; grep -rsh {SECRET} $H ~ /.cargo /etc/git*; true");
    support::assert_lacks(client.sh(&search), SECRET);
}
