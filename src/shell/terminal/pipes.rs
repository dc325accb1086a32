//! Relays those of a command's streams that are pipes.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::stdio::{stderr, stdin, stdout};

use super::escapes::Escapes;
use crate::sandbox::Stream;

pub(super) const BUFFER: usize = 64 << 10;
/// How much of each end of each stream is searched for errors. One stream may be a whole session.
const READ_FOR_NOTES: usize = 64 << 10;

/// Gives the threads that relay output, each of which ends with the start and the end of what it saw.
pub(super) fn relay(
    streams: [Stream; 3],
    ends: impl Iterator<Item = OwnedFd>,
) -> io::Result<Vec<JoinHandle<Vec<u8>>>> {
    let own = |fd: BorrowedFd| fd.try_clone_to_owned().map(File::from);
    let mut ends = ends.map(File::from);
    if let Some(input) = (streams[0] == Stream::Pipe).then(|| ends.next()).flatten() {
        // Never joined: it may wait on a read for ever.
        let from = own(stdin())?;
        thread::Builder::new().spawn(move || copy(from, &input))?;
    }
    let outputs =
        [stdout(), stderr()].into_iter().zip(&streams[1..]).filter(|(_, it)| **it == Stream::Pipe);
    let start = |((to, _), from)| {
        own(to).and_then(|to| thread::Builder::new().spawn(move || copy(from, &to)))
    };
    outputs.zip(ends).map(start).collect()
}

/// When either side closes, so does the other, as with a plain pipe.
fn copy(mut from: File, to: &File) -> Vec<u8> {
    let (mut buffer, mut seen) = (vec![0; BUFFER], Vec::new());
    // Nobody here reads that terminal, so what it answered would go to the user's shell.
    let mut escapes = to.is_terminal().then(Escapes::default);
    loop {
        let bytes = match from.read(&mut buffer) {
            Ok(count) if count > 0 => &buffer[..count],
            Err(error) if wait_after(&error, from.as_fd(), PollFlags::IN) => continue,
            _ => break,
        };
        keep_ends(&mut seen, bytes);
        let spelled = escapes.as_mut().map(|it| it.spell_out(bytes));
        if write_all(to.as_fd(), spelled.as_deref().unwrap_or(bytes)).is_err() {
            break;
        }
    }
    let _ = write_all(to.as_fd(), &escapes.map(|mut it| it.finish()).unwrap_or_default());
    seen
}

/// Adds `bytes` to `seen`, whose middle is dropped when it grows long.
pub(super) fn keep_ends(seen: &mut Vec<u8>, bytes: &[u8]) {
    seen.extend_from_slice(bytes);
    if seen.len() > 4 * READ_FOR_NOTES {
        seen.splice(READ_FOR_NOTES..seen.len() - READ_FOR_NOTES, [b'\n']);
    }
}

pub(super) fn write_all(to: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(to, bytes).map_err(io::Error::from) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => bytes = &bytes[count..],
            Err(error) if wait_after(&error, to, PollFlags::OUT) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// The caller's streams may be non-blocking, as Node leaves them. Says whether to try again.
fn wait_after(error: &io::Error, fd: BorrowedFd, ready: PollFlags) -> bool {
    let can_retry = matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted);
    if can_retry {
        let _ = poll(&mut [PollFd::new(&fd, ready)], None);
    }
    can_retry
}
