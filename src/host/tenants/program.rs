//! The programs that hosting starts.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::Hosting;

/// A command that is ready to run.
pub(crate) struct Program(Command);

impl Program {
    /// `playground hosted ROLE`, from `executable`, on this state directory.
    pub(crate) fn hosted(
        executable: &Path,
        role: &str,
        hosting: &Hosting,
        policy: Option<&str>,
    ) -> Self {
        let mut command = Command::new(executable);
        command.arg0("playground").args(["hosted", role, "--state"]).arg(hosting.state());
        command.env_remove("PLAYGROUND_POLICY");
        command.args(policy.map(|policy| format!("--policy={policy}")));
        Self(command)
    }

    pub(crate) fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.0.args(args);
        self
    }

    pub(crate) fn env(mut self, name: &str, value: &str) -> Self {
        self.0.env(name, value);
        self
    }

    /// Starts it in a process group of its own, which the terminal's Ctrl-C doesn't reach.
    pub(crate) fn spawn(mut self, stdin: Stdio, stdout: Stdio, stderr: Stdio) -> io::Result<Child> {
        self.0.stdin(stdin).stdout(stdout).stderr(stderr).process_group(0).spawn()
    }

    /// Turns this process into it. Returns only on failure.
    pub(crate) fn exec(mut self) -> io::Error {
        self.0.exec()
    }
}
