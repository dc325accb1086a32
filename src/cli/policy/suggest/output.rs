//! Stdout, kept for the policy alone.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

use anyhow::ensure;

use crate::policy::Policy;
use crate::root::{RealPath, Root, writable_grants};

pub(super) struct Output {
    file: File,
    /// Its path and length at the start, if the command can write there.
    exposed: Option<(PathBuf, u64)>,
}

impl Output {
    /// From now on, what else is written to stdout goes to stderr.
    pub(super) fn take(root: &Root, policy: &Policy) -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        rustix::stdio::dup2_stdout(io::stderr())?;
        let (path, length) = state_of(&file)?;
        let is_exposed =
            root.contains(&path) || writable_grants(policy).iter().any(|it| path.starts_with(it));
        Ok(Self { file, exposed: is_exposed.then_some((path, length)) })
    }

    /// A command that has filled or replaced the file would get lines into it that nothing judged.
    pub(super) fn write(mut self, text: &str) -> anyhow::Result<()> {
        if let Some(before) = &self.exposed {
            ensure!(
                state_of(&self.file)? == *before,
                "{:?} was changed while the command ran, so don't use it as a policy. Send the \
                 suggestion to a file outside the roots, and stderr elsewhere",
                before.0
            );
        }
        Ok(self.file.write_all(text.as_bytes())?)
    }
}

fn state_of(file: &File) -> io::Result<(PathBuf, u64)> {
    let link = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok((RealPath::of(link.as_ref()).real, file.metadata()?.len()))
}
