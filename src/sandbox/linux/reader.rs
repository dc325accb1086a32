//! Confines a program of the host's, such as git, that has to read what an agent wrote.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;

use rustix::thread::CapabilitySet;

use super::landlock::{Allow, Closes, Ruleset};
use super::{identity, mounts, seccomp, sys};
use crate::sandbox::{SandboxError, Step};

/// The program can read files and write to its standard streams. It can't change anything, start
/// a process or open a socket.
pub(crate) fn confine_to_reading(program: &mut Command) -> Result<(), SandboxError> {
    let mut ruleset = Ruleset::new(Closes { network: true })?;
    for (path, allow) in [("/", Allow::ReadAndRun), ("/dev/null", Allow::Use)] {
        let fd = mounts::locate(Path::new(path)).step(format_args!("open {path}"))?;
        ruleset.allow(fd.as_fd(), allow)?;
    }
    let (mut ruleset, filter) = (Some(ruleset), seccomp::for_a_reader()?);
    sys::before_exec(program, move || {
        identity::drop_capabilities(CapabilitySet::empty())?;
        ruleset.take().ok_or(io::ErrorKind::InvalidInput)?.enforce().map_err(io::Error::other)?;
        seccompiler::apply_filter(&filter).map_err(io::Error::other)
    })
    .step("confine a program")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::sandbox::posix::in_own_process;

    #[test]
    fn a_reader_changes_nothing_and_starts_no_process() {
        let folder = tempfile::tempdir().unwrap();
        let canary = folder.path().join("canary");
        let run = |script: &str, is_confined: bool| {
            fs::write(&canary, "canary\n").unwrap();
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", script]).current_dir(&folder);
            if is_confined {
                confine_to_reading(&mut shell).unwrap();
            }
            shell.output().unwrap()
        };
        in_own_process(|| {
            assert_eq!(run("exec cat canary", true).stdout, b"canary\n");
            for (script, error) in [
                ("exec rm canary", "Permission denied"),
                ("exec tee canary", "Permission denied"),
                ("exec chmod 600 canary", "not implemented"),
                ("cat canary; cat canary", "fork"),
            ] {
                assert!(run(script, false).status.success(), "{script}");
                let refused = run(script, true);
                let complaint = String::from_utf8_lossy(&refused.stderr);
                assert!(
                    !refused.status.success() && complaint.contains(error),
                    "{script}: {complaint}"
                );
                assert_eq!(fs::read(&canary).unwrap(), b"canary\n");
            }
        });
    }
}
