//! The end of a child process that some module's `ambient.rs` has started.
#![forbid(unsafe_code)]

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus, Output};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::io::ioctl_fionread;

/// Room for `limactl list` of thousands of VMs.
const MOST_STDOUT: usize = 16 << 20;
const MOST_STDERR: usize = 4096;
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Its status and the end of what it wrote to its pipes. It is killed once it has taken `time`.
pub(crate) fn output_within(mut child: Child, time: Duration) -> io::Result<Output> {
    collect(&mut child, time).inspect_err(|_| {
        let _ = child.kill().and_then(|()| child.wait());
    })
}

/// Waits for the child, and not for the end of its streams, which a daemon of its may hold.
fn collect(child: &mut Child, time: Duration) -> io::Result<Output> {
    let (since, mut stdout, mut stderr) = (Instant::now(), Vec::new(), Vec::new());
    loop {
        let ended = child.try_wait()?;
        child.stdout.iter_mut().try_for_each(|pipe| keep_tail(pipe, &mut stdout, MOST_STDOUT))?;
        child.stderr.iter_mut().try_for_each(|pipe| keep_tail(pipe, &mut stderr, MOST_STDERR))?;
        if let Some(status) = ended {
            return Ok(Output { status, stdout, stderr });
        }
        if since.elapsed() >= time {
            return Err(io::Error::other(format!("it did not end within {time:?}")));
        }
        sleep((since.elapsed() / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE));
    }
}

/// Adds what the pipe holds now to `kept`, and drops all but the last `most` bytes.
fn keep_tail(pipe: &mut (impl Read + AsFd), kept: &mut Vec<u8>, most: usize) -> io::Result<()> {
    let waiting = ioctl_fionread(&*pipe)?;
    pipe.take(waiting).read_to_end(kept)?;
    kept.drain(..kept.len().saturating_sub(most));
    Ok(())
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
