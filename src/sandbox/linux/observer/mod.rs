//! Sees what a session tries, for `policy suggest` alone. No other session has any of this.
//!
//! A seccomp filter holds each call that takes a path, until a thread of `policy suggest` has
//! looked at it. The only answer is to go on, so the call meets every layer as it always does.
//! A program can therefore change what is suggested, and nothing else.

mod caller;
mod calls;
mod notifications;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

pub(crate) use self::caller::Attempt;
use self::caller::Caller;
pub(crate) use self::calls::Need;
use crate::sandbox::channel;

/// In the session's init, when it is confined. It keeps no way to answer for itself.
pub(super) fn hand_over(to_observer: BorrowedFd) -> io::Result<()> {
    let listener = notifications::listen_for(&calls::numbers())?;
    channel::send(to_observer, &None::<String>, &[listener])
}

/// Runs until `stop` is readable. On `messages`, the proxy names each host that it refuses, and
/// the session's init sends its filter's listener.
pub(crate) fn observe(
    messages: &OwnedFd,
    stop: BorrowedFd,
    mut note: impl FnMut(Attempt),
) -> io::Result<()> {
    let mut listener: Option<OwnedFd> = None;
    // Init and its forks can't be read. If nothing can, an empty result would be a false one.
    let mut has_read_a_caller = false;
    loop {
        let watched =
            [messages.as_fd(), stop].into_iter().chain(listener.as_ref().map(AsFd::as_fd));
        let mut watched: Vec<_> =
            watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        retry_on_intr(|| poll(&mut watched, None))?;
        let ready: Vec<_> = watched.iter().map(PollFd::revents).collect();
        if !ready[0].is_empty() {
            match channel::receive(messages)? {
                (Some(host), _) => note(Attempt::Host(host)),
                (None, mut sent) => listener = sent.pop(),
            }
        } else if !ready[1].is_empty() {
            let cause = "its memory can't be read, as under kernel.yama.ptrace_scope = 3";
            return has_read_a_caller.then_some(()).ok_or_else(|| io::Error::other(cause));
        } else if let Some(calls) = listener.as_ref().filter(|_| ready[2].contains(PollFlags::IN)) {
            // Either fails if a signal has ended the call meanwhile.
            let Ok(call) = notifications::receive(calls.as_fd()) else { continue };
            if let Ok(caller) = Caller::open(call.pid)
                && notifications::is_held(calls.as_fd(), call.id)
            {
                has_read_a_caller = true;
                caller.attempts(&call.data).into_iter().for_each(&mut note);
            }
            let _ = notifications::go_on(calls.as_fd(), call.id);
        } else {
            listener = None;
        }
    }
}
