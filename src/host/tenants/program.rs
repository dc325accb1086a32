//! The programs that hosting starts.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use super::{Doing, Hosting, HostingError};

/// A command that is ready to run.
pub(crate) struct Program(Command);

impl Program {
    /// One that is found on the PATH.
    pub(crate) fn new(name: &str) -> Self {
        Self(Command::new(name))
    }

    /// `playground hosted ROLE`, from `executable`, on this state directory.
    pub(crate) fn hosted(
        executable: &Path,
        role: &str,
        hosting: &Hosting,
        policy: Option<&str>,
    ) -> Self {
        let mut command = Command::new(executable);
        command.arg0("playground").args(["hosted", role, "--state"]).arg(&hosting.top);
        command.args(hosting.near_site.iter().map(|site| format!("--site={site}")));
        command.env_remove("PLAYGROUND_POLICY");
        command.args(policy.map(|policy| format!("--policy={policy}")));
        Self(command)
    }

    pub(crate) fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.0.args(args);
        self
    }

    pub(crate) fn envs<N: AsRef<OsStr>, V: AsRef<OsStr>>(
        mut self,
        variables: impl IntoIterator<Item = (N, V)>,
    ) -> Self {
        self.0.envs(variables);
        self
    }

    /// Leaves it only those of our variables that `keep` accepts. Call it before `envs`.
    pub(crate) fn inherit_only(mut self, keep: impl Fn(&str) -> bool) -> Self {
        let kept = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(&keep));
        self.0.env_clear().envs(kept);
        self
    }

    /// Starts it in a process group of its own, which the terminal's Ctrl-C doesn't reach.
    pub(crate) fn spawn(mut self, stdin: Stdio, stdout: Stdio, stderr: Stdio) -> io::Result<Child> {
        self.0.stdin(stdin).stdout(stdout).stderr(stderr).process_group(0).spawn()
    }

    /// Runs it to its end, on the file `input` or on nothing, and gives its stdout.
    pub(crate) fn output(mut self, input: Option<&Path>) -> Result<Vec<u8>, HostingError> {
        let input = input.map(|path| File::open(path).doing("read", path)).transpose()?;
        let program = PathBuf::from(self.0.get_program());
        let output = self.0.stdin(input.map_or(Stdio::null(), Stdio::from)).output();
        let output = output.doing("run", &program)?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        // It may quote a tenant's file names.
        let complaints = String::from_utf8_lossy(&output.stderr);
        let last = complaints.trim().lines().last().map(one_line);
        Err(HostingError::Failed { program, complaint: last.unwrap_or(output.status.to_string()) })
    }

    /// Turns this process into it. Returns only on failure.
    pub(crate) fn exec(mut self) -> io::Error {
        self.0.exec()
    }
}

/// How a program ended, as a shell would give it.
pub(crate) fn shell_status(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)
}

/// What another program said, as one line that can't drive a terminal.
pub(crate) fn one_line(foreign: &str) -> String {
    foreign.replace(char::is_control, " ").trim().to_owned()
}
