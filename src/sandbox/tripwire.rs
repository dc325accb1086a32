//! Lets a provider see, without waking the launcher, that another review would find nothing.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

/// More than any of a cgroup's counting files holds.
const MAX_COUNTER: usize = 512;

/// What to look for in a descriptor that comes with a report.
#[derive(Serialize, Deserialize)]
pub(super) enum Tripwire {
    /// It has something to read.
    Events,
    /// It no longer holds this text.
    Counter(String),
}

impl Tripwire {
    pub(super) fn on_counter(counter: BorrowedFd) -> io::Result<Self> {
        read_counter(counter).map(Self::Counter)
    }

    /// When in doubt, it has.
    pub(super) fn has_tripped(&self, fd: impl AsFd) -> bool {
        match self {
            Self::Events => {
                poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
            }
            Self::Counter(before) => !read_counter(fd.as_fd()).is_ok_and(|now| now == *before),
        }
    }
}

/// Gives none if a descriptor was lost on the way, as when the receiver had no number free.
pub(super) fn lay(
    tripwires: Vec<Tripwire>,
    descriptors: Vec<OwnedFd>,
) -> Option<Vec<(Tripwire, OwnedFd)>> {
    (tripwires.len() == descriptors.len()).then(|| tripwires.into_iter().zip(descriptors).collect())
}

pub(super) fn read_counter(counter: BorrowedFd) -> io::Result<String> {
    let mut text = [0; MAX_COUNTER];
    let length = rustix::io::pread(counter, &mut text, 0)?;
    Ok(String::from_utf8_lossy(&text[..length]).into_owned())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_tripwire_trips_on_news_and_only_then() {
        let (events, mut source) = io::pipe().unwrap();
        let mut counter = tempfile::tempfile().unwrap();
        let on_counter = Tripwire::on_counter(counter.as_fd()).unwrap();
        assert!(!Tripwire::Events.has_tripped(&events) && !on_counter.has_tripped(&counter));

        source.write_all(b"event").unwrap();
        counter.write_all(b"max 1").unwrap();
        assert!(Tripwire::Events.has_tripped(&events) && on_counter.has_tripped(&counter));
    }

    #[test]
    fn none_is_laid_if_a_descriptor_is_missing() {
        let descriptor = || OwnedFd::from(tempfile::tempfile().unwrap());
        assert!(lay(vec![Tripwire::Events], vec![descriptor()]).is_some());
        assert!(lay(vec![Tripwire::Events, Tripwire::Events], vec![descriptor()]).is_none());
    }
}
