//! Runs the host's git in a folder that an agent may have written.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// Never from the PATH, on which the agent may have a folder.
const PROGRAMS: [&str; 2] = ["/usr/bin/git", "/usr/local/bin/git"];
/// They say where the user's own configuration is.
const INHERITED: [&str; 3] = ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"];

/// Reading gives its output. Dropping it ends it.
pub(crate) struct Git {
    child: Child,
    output: UnixStream,
}

impl Git {
    /// A read fails after `patience`: a FIFO in the repository could make git wait for ever.
    pub(crate) fn start(folder: &Path, arguments: &[&str], patience: Duration) -> io::Result<Self> {
        let program = PROGRAMS.into_iter().find(|it| Path::new(it).exists());
        let missing = || io::Error::other(format!("there is no {}", PROGRAMS.join(" or ")));
        let (output, theirs) = UnixStream::pair()?;
        output.set_read_timeout(Some(patience))?;
        let mut git = Command::new(program.ok_or_else(missing)?);
        git.env_clear()
            .envs(INHERITED.into_iter().filter_map(|it| Some((it, std::env::var_os(it)?))))
            // Even a query can run a program of the repository's choosing, in two ways: its file
            // monitor, and the transport that fetches a partial clone's missing trees.
            .args(["-c", "core.fsmonitor=", "--no-optional-locks", "--no-pager"])
            .envs([("GIT_NO_LAZY_FETCH", "1"), ("GIT_ALLOW_PROTOCOL", "")])
            .args(arguments)
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null());
        #[cfg(target_os = "linux")]
        crate::sandbox::system::confine_to_reading(&mut git).map_err(io::Error::other)?;
        Ok(Self { child: git.spawn()?, output })
    }

    /// Whether it succeeded. Call it once the output has ended.
    pub(crate) fn finish(mut self) -> io::Result<bool> {
        Ok(self.child.wait()?.success())
    }
}

impl Read for Git {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.output.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => io::Error::other("git gave no answer in time"),
            _ => error,
        })
    }
}

impl Drop for Git {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
