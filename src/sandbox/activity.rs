//! The launcher's knowledge of whether anything runs in a session.
//!
//! The kernel doesn't say who made a file, so this is how the host's files are told from a
//! session's. The provider has the launcher catch up with the roots before it says that a command
//! starts, and again before it says that nothing runs. So a change that the launcher has seen
//! belongs to the latest message.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::channel;
use super::protocol::NowRunning;

/// More than the channel holds, so that a provider that never stops can't keep the reader.
const MAX_READS: usize = 4096;

pub(super) struct Activity<'a> {
    /// It never blocks.
    channel: BorrowedFd<'a>,
    command: String,
    is_live: bool,
    has_lost_provider: bool,
}

impl<'a> Activity<'a> {
    pub(super) fn new(channel: BorrowedFd<'a>) -> Self {
        Self { channel, command: String::new(), is_live: false, has_lost_provider: false }
    }

    /// Whether a command runs, or a process that one has left.
    pub(super) fn is_live(&mut self) -> bool {
        for _ in 0..MAX_READS {
            match channel::receive(self.channel) {
                Ok((NowRunning::Command(command), _)) => {
                    (self.command, self.is_live) = (command, true)
                }
                Ok((NowRunning::Nothing, _)) => self.is_live = false,
                // The provider has closed its end with our messages unread. Its own still follow.
                Err(error) if error.kind() == ErrorKind::ConnectionReset => {}
                Err(error) => {
                    self.has_lost_provider = error.kind() != ErrorKind::WouldBlock;
                    break;
                }
            }
        }
        self.is_live
    }

    pub(super) fn has_lost_provider(&mut self) -> bool {
        self.is_live();
        self.has_lost_provider
    }

    /// The latest command to have started.
    pub(super) fn command(&self) -> &str {
        &self.command
    }

    /// Wakes a provider that waits in `Launcher::wait_for_findings`.
    pub(super) fn announce_findings(&self) -> io::Result<()> {
        channel::send(self.channel, &(), &[] as &[OwnedFd])
    }
}

impl AsFd for Activity<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel
    }
}
