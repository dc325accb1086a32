//! The programs that hosting starts.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use super::{Doing, Hosting, HostingError};
use crate::child::{one_line, output_within};

/// A command that is ready to run.
pub(crate) struct Program(Command);

impl Program {
    /// A bare name is looked for on the PATH.
    pub(crate) fn new(name: impl AsRef<OsStr>) -> Self {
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

    /// Runs it to its end, whatever its status. It is killed once it has taken `time`.
    pub(crate) fn finish(mut self, input: Stdio, time: Duration) -> io::Result<Output> {
        let started = self.0.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        output_within(started, time)
    }

    /// As [`Self::finish`], on the file `input` or on nothing. Gives its stdout if it succeeds.
    pub(crate) fn output(
        self,
        input: Option<&Path>,
        time: Duration,
    ) -> Result<Vec<u8>, HostingError> {
        let input = input.map(|path| File::open(path).doing("read", path)).transpose()?;
        let program = PathBuf::from(self.0.get_program());
        let output = self.finish(input.map_or(Stdio::null(), Stdio::from), time);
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

#[cfg(test)]
mod tests {
    use super::*;

    const AMPLE: Duration = Duration::from_secs(20);

    fn sh(script: &str, time: Duration) -> Result<Vec<u8>, String> {
        Program::new("sh").args(["-c", script]).output(None, time).map_err(|it| it.to_string())
    }

    #[test]
    fn a_program_that_hangs_is_ended() {
        let error = sh("exec sleep 20", Duration::from_millis(50)).unwrap_err();
        assert_eq!(error, "can't run sh: it did not end within 50ms");
    }

    #[test]
    fn output_that_outgrows_a_pipe_arrives_and_a_complaint_keeps_only_its_end() {
        assert_eq!(sh("head -c 200000 /dev/zero", AMPLE).unwrap().len(), 200_000);
        let error = sh("{ head -c 200000 /dev/zero | tr '\\0' x; echo why; } >&2; false", AMPLE);
        assert_eq!(error.unwrap_err(), format!("sh failed: {}why", "x".repeat(4096 - 4)));
    }
}
