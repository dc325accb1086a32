//! The user's side: gives an answer about a host, and takes one back.

use std::path::PathBuf;

use super::queue::Asking;
use super::{
    Answer, AnswerFile, Queue, QueueError, Request, RequestId, RequestKind, Status, Stored, Wanted,
    disk,
};
use crate::policy::hosts::{HostPattern, Target};
use crate::state::State;

pub(crate) struct HostAnswer {
    pub(crate) host: HostPattern,
    pub(crate) state: Status,
    /// For later providers too.
    pub(crate) always: bool,
    /// The request that it answers, unless the user has named the host.
    pub(crate) request: Option<Request>,
}

impl HostAnswer {
    /// Stores it, and settles each request that it covers. Gives its id.
    pub(crate) fn give(&self, state: &State, roots: &[PathBuf]) -> Result<RequestId, QueueError> {
        let (queue, file) = (Queue::open(state, roots.to_vec())?, AnswerFile::open(state, roots)?);
        let locked = file.lock()?;
        if self.request.is_some_and(|it| it.status != Status::Waiting || !queue.has(&it)) {
            return Err(QueueError::Answered);
        }
        let (covered, running) = (self.covered(&queue)?, queue.running());
        let providers = (!self.always).then(|| self.providers_among(&running));
        // A denial at least takes the request off the list.
        let is_of_use = self.state == Status::Denied && !covered.is_empty();
        if providers.as_ref().is_some_and(Vec::is_empty) && !is_of_use {
            return Err(QueueError::NotRunning(self.host.to_string()));
        }
        let request = self.request.or(covered.first().copied());
        let id = request.map_or_else(RequestId::random, |it| Ok(it.id))?;
        let (host, time) = (self.host.clone(), disk::now());
        let new = Answer { id, host, state: self.state, time, providers };

        let is_running = |id: &RequestId| running.iter().any(|(other, _)| other == id);
        let mut answers = file.answers()?;
        answers.retain(|old| {
            let is_replaced =
                new.host.covers(&old.host) && (new.is_lasting() || new.providers == old.providers);
            !is_replaced && old.providers.as_ref().is_none_or(|ids| ids.iter().any(is_running))
        });
        answers.push(new);
        // First, or a provider could find its request gone, and no answer, and would ask again.
        locked.write(answers)?;
        queue.providers.wake();
        for request in covered {
            match queue.answer(request, self.state) {
                Ok(_) | Err(QueueError::Answered) => {}
                Err(error) => return Err(error),
            }
        }
        queue.wake_listeners();
        Ok(id)
    }

    /// Whether a provider that could ask for this host runs on `roots`.
    pub(crate) fn concerns(&self, state: &State, roots: &[PathBuf]) -> Result<bool, QueueError> {
        Ok(!self.providers_among(&Queue::open(state, roots.to_vec())?.running()).is_empty())
    }

    /// Removes the answers that are `chosen`, and gives them.
    pub(crate) fn revoke(
        state: &State,
        file: &AnswerFile,
        chosen: impl Fn(&Answer) -> bool,
    ) -> Result<Vec<Answer>, QueueError> {
        let locked = file.lock()?;
        let (revoked, kept): (Vec<_>, _) = file.answers()?.into_iter().partition(chosen);
        if !revoked.is_empty() {
            locked.write(kept)?;
            Queue::open(state, file.roots())?.wake_listeners();
        }
        Ok(revoked)
    }

    fn covered(&self, queue: &Queue) -> Result<Vec<Request>, QueueError> {
        let waits = |it: &Request| it.kind == RequestKind::Host && it.status == Status::Waiting;
        let is_covered =
            |it: &Stored| matches!(&it.details.wanted, Wanted::Host(to) if self.host.matches(to));
        let waiting = Stored::in_queue(queue, waits)?;
        Ok(waiting.into_iter().filter(is_covered).map(|it| it.request).collect())
    }

    /// Those that have made the request. If none has, or they have ended: those that could make it.
    fn providers_among(&self, running: &[(RequestId, Asking)]) -> Vec<RequestId> {
        let those = |test: &dyn Fn(&Asking) -> bool| -> Vec<RequestId> {
            running.iter().filter(|(_, asking)| test(asking)).map(|(id, _)| *id).collect()
        };
        let askers = those(&|it| self.request.is_some_and(|own| it.requests.contains(&own.id)));
        if askers.is_empty() {
            return those(&|it| it.ceiling.iter().any(|entry| overlap(entry, &self.host)));
        }
        askers
    }
}

fn overlap(entry: &HostPattern, host: &HostPattern) -> bool {
    let on_port = |port| Target::parse(&host.to_string(), port).is_ok_and(|it| entry.matches(&it));
    entry.covers(host) || host.covers(entry) || on_port(80) || on_port(443)
}
