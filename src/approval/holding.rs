//! The thread that waits for answers. It sleeps until the proxy asks, a command of the user's wakes
//! it, a watcher leaves, or a held connection's time is up.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::asker::{Asker, Standing};
use super::link::{HOLD_TIME, ToProvider, ToProxy};
use super::{QueueError, RequestId, Status};
use crate::policy::hosts::Target;

const LONGEST_LINE: u64 = 1024;

/// The connections to one host. There are no more of these than requests that wait.
struct Hold {
    id: RequestId,
    target: Target,
    until: Instant,
}

impl Asker {
    /// Call it once the provider has forked and confined itself, which takes a single thread.
    pub(crate) fn start(self: &Arc<Self>) -> io::Result<()> {
        let asker = self.clone();
        std::thread::Builder::new().name("requests".into()).spawn(move || asker.serve()).map(drop)
    }

    fn serve(&self) {
        let mut proxy = self.inputs.proxy.as_ref().map(BufReader::new);
        let mut holds: Vec<Hold> = Vec::new();
        loop {
            self.listener.clear();
            // Before the holds are judged, so that one that leaves from here on ends the sleep.
            let watchers = self.queue().watchers();
            self.refresh();
            self.queue().apply_handed_over(self.inputs.root.dirs());
            holds.retain_mut(|hold| self.goes_on(self.standing_of_host(&hold.target, None), hold));
            *self.held.lock() = holds.iter().map(|it| (it.id, it.target.clone())).collect();
            self.changed.send_replace(());

            let mut sources = vec![PollFd::new(&self.listener, PollFlags::IN)];
            let link = proxy.as_ref().map(|it| *it.get_ref());
            sources.extend(link.map(|it| PollFd::from_borrowed_fd(it.as_fd(), PollFlags::IN)));
            sources.extend(watchers.iter().map(|it| PollFd::new(&it.fifo, PollFlags::empty())));
            let soonest = holds.iter().map(|it| it.until).min();
            let left = soonest.map(|it| it.saturating_duration_since(Instant::now()));
            let _ = poll(&mut sources, left.and_then(|it| Timespec::try_from(it).ok()).as_ref());

            if let Some(lines) = &mut proxy
                && !sources[1].revents().is_empty()
                && self.take_questions(lines, &mut holds).is_none()
            {
                proxy = None;
            }
        }
    }

    /// `None` once the proxy has gone.
    fn take_questions(
        &self,
        lines: &mut BufReader<&UnixStream>,
        holds: &mut Vec<Hold>,
    ) -> Option<()> {
        loop {
            let mut line = Vec::new();
            lines.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).ok()?;
            let ToProvider(target) = serde_json::from_slice(&line).ok()?;
            match self.ask_for_host(&target, None) {
                Ok(_) if holds.iter().any(|it| it.target == target) => {}
                // The next turn of the loop lets it go, if nobody can answer.
                Ok(Standing { id, status: Status::Waiting, .. }) => {
                    holds.push(Hold { id, target, until: Instant::now() + HOLD_TIME });
                }
                Ok(_) => {}
                Err(error) => self.give_up(&target, format!("It can't be asked for: {error}")),
            }
            if lines.buffer().is_empty() {
                return Some(());
            }
        }
    }

    /// An answer needs no message of its own: the proxy has been told of it.
    fn goes_on(&self, standing: Result<Standing, QueueError>, hold: &mut Hold) -> bool {
        let why = match standing {
            Ok(Standing { status: Status::Allowed | Status::Denied, .. }) => return false,
            Ok(Standing { id, is_attended: true, .. }) if Instant::now() < hold.until => {
                hold.id = id;
                return true;
            }
            Ok(Standing { id, is_attended: true, .. }) => {
                format!("No answer came in {} s. {}", HOLD_TIME.as_secs(), self.how_to_allow(id))
            }
            Ok(Standing { id, .. }) => self.how_to_allow(id),
            Err(error) => format!("It can't be asked for: {error}"),
        };
        self.give_up(&hold.target, why);
        false
    }

    fn give_up(&self, target: &Target, why: String) {
        self.tell_proxy(&ToProxy::Unanswered { target: target.clone(), why });
    }
}
