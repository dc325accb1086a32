//! A provider's side: makes requests, keeps the questions for its client's dialog, and follows the
//! user's answers.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::link::{self, ToProxy};
use super::queue::Asking;
use super::request::{Details, bounded};
use super::{
    Answer, AnswerFile, Change, DialogRoom, DialogText, Listener, Queue, QueueError, Request,
    RequestId, RequestKind, Status, Wanted, apply, deciding, disk,
};
use crate::audit::{Event, Log, redact};
use crate::policy::Policy;
use crate::policy::hosts::Target;
use crate::root::Root;

/// Of the answers that were given in the dialog. Past it, the oldest's host is asked for again.
const MAX_DIALOG_ANSWERS: usize = 1024;
/// A command that leaves more protected files than this opens no dialog: a list serves better.
const MAX_PLANTED_SHOWN: usize = 4;
const PROXY_WRITE_TIME: Duration = Duration::from_secs(5);

pub(crate) struct AskerInputs {
    pub(crate) queue: Queue,
    pub(crate) answers: AnswerFile,
    pub(crate) policy: Arc<Policy>,
    pub(crate) root: Arc<Root>,
    pub(crate) audit: Log,
    pub(crate) proxy: Option<UnixStream>,
    /// The command of `playground run`, with which this provider ends.
    pub(crate) only_command: Option<String>,
}

pub(crate) struct Asker {
    pub(super) inputs: AskerInputs,
    pub(super) listener: Listener,
    asked: Mutex<Asked>,
    /// Fires when a request's standing may have changed, or a question is due.
    pub(super) changed: watch::Sender<()>,
    /// The requests for which the proxy holds a connection.
    pub(super) held: Mutex<Vec<(RequestId, Target)>>,
}

#[derive(Default)]
struct Asked {
    pending: Vec<Pending>,
    /// They are kept nowhere else, so they end with this process.
    from_dialog: Vec<Answer>,
    /// What the proxy was last told.
    answers: Vec<Answer>,
    /// `None` if the client shows no questions.
    dialog_room: Option<DialogRoom>,
    /// Those that run, by their numbers.
    commands: Vec<(u64, String)>,
    ended_command: String,
    commands_begun: u64,
    /// The changes that waited when the queue was last looked at.
    known_changes: Vec<RequestId>,
}

/// A request of this provider's that waits.
struct Pending {
    request: Request,
    host: Option<Target>,
    /// `None` if it can't be shown in a dialog.
    question: Option<DialogText>,
    dialog: Dialog,
    /// Why the change wasn't made, though the user allowed it in the dialog.
    failure: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialog {
    Due,
    Open,
    /// The client may have closed it without a word.
    Stale,
    /// It was closed unanswered, when this many commands had begun. A program that tries again and
    /// again must not bring it back each time.
    Dismissed(u64),
}

pub(crate) struct Question {
    pub(crate) request: Request,
    pub(crate) text: DialogText,
}

#[derive(Clone, Debug)]
pub(crate) struct Standing {
    pub(crate) id: RequestId,
    pub(crate) status: Status,
    /// It waits, and a dialog or `requests --watch` shows it.
    pub(crate) is_attended: bool,
    pub(crate) failure: Option<String>,
}

/// While it lasts, its command is named in requests.
pub(crate) struct RunningCommand(Arc<Asker>, u64);

impl Asker {
    /// Call it before the provider confines itself: it makes a FIFO.
    pub(crate) fn new(inputs: AskerInputs) -> Result<Arc<Self>, QueueError> {
        let asking = Asking { ceiling: inputs.policy.network.ask.clone(), requests: Vec::new() };
        let listener = inputs.queue.providers.join(&asking)?;
        inputs.proxy.iter().try_for_each(|it| it.set_write_timeout(Some(PROXY_WRITE_TIME)))?;
        let known_changes = inputs.queue.list()?.iter().map(|it| it.id).collect();
        let asked = Mutex::new(Asked { known_changes, ..Asked::default() });
        let (changed, held) = (watch::Sender::new(()), Mutex::default());
        Ok(Arc::new(Self { inputs, listener, asked, changed, held }))
    }

    pub(crate) fn is_needed_for(policy: &Policy) -> bool {
        policy.files.ask || !policy.network.ask.is_empty()
    }

    pub(crate) fn policy(&self) -> &Policy {
        &self.inputs.policy
    }

    pub(crate) fn queue(&self) -> &Queue {
        &self.inputs.queue
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn held(&self) -> Vec<(RequestId, Target)> {
        self.held.lock().clone()
    }

    /// Call it before the command starts, which then meets every answer that has been given.
    pub(crate) fn begin(self: &Arc<Self>, command: &str) -> RunningCommand {
        let (command, mut asked) = (bounded(&redact(command)), self.asked.lock());
        self.read_answers(&mut asked);
        asked.commands_begun += 1;
        let number = asked.commands_begun;
        asked.commands.push((number, command));
        RunningCommand(self.clone(), number)
    }

    /// Makes a request for a host that `network.ask` covers, unless it has an answer or waits already.
    /// With a `reason`, the agent asks by `request_access`; without, a session is connecting.
    pub(crate) fn ask_for_host(
        &self,
        target: &Target,
        reason: Option<&str>,
    ) -> Result<Standing, QueueError> {
        let standing = self.standing_of_host(target, reason)?;
        self.offer_again(standing.id, reason.is_some());
        self.standing_of_host(target, reason)
    }

    /// It asks anew if the request has gone, as when another provider's dialog answered it.
    pub(crate) fn standing_of_host(
        &self,
        target: &Target,
        reason: Option<&str>,
    ) -> Result<Standing, QueueError> {
        let (queue, mut asked) = (self.queue(), self.asked.lock());
        // In this order: an answer is stored before its request stops waiting.
        let own = asked.pending.iter().find(|it| it.host.as_ref() == Some(target));
        let waiting = own.map(|it| it.request).filter(|it| queue.has(it));
        self.read_answers(&mut asked);
        if let Some(&Answer { id, state, .. }) = deciding(&asked.answers, target) {
            return Ok(Standing { id, status: state, is_attended: false, failure: None });
        }
        let request = match waiting {
            Some(request) => request,
            None => {
                let command = match (reason, &self.inputs.only_command) {
                    (Some(_), _) => "request_access".to_owned(),
                    (None, Some(command)) if command.is_empty() => "(an interactive shell)".into(),
                    (None, Some(command)) => redact(command).to_string(),
                    (None, None) => asked.running_commands(),
                };
                let (reason, wanted) = (reason.map(redact), Wanted::Host(target.clone()));
                let details = Details::new(&queue.roots, &command, reason.as_deref(), wanted);
                let request = queue.add(&details, |it| it.status == Status::Waiting)?;
                self.record(request, &details.wanted, "network.ask");
                self.follow(&mut asked, request, &details)?;
                request
            }
        };
        Ok(self.standing(&asked, request))
    }

    /// Makes a request for what the file tool `tool` would have written.
    pub(crate) fn ask_for_change(
        &self,
        change: &Change,
        tool: &str,
    ) -> Result<Request, QueueError> {
        let details = Details::new(&self.queue().roots, tool, None, Wanted::Change(change.clone()));
        let request = self.queue().add(&details, |it| it.status != Status::Allowed)?;
        if request.status == Status::Waiting {
            self.record(request, &details.wanted, "files.ask");
            self.follow(&mut self.asked.lock(), request, &details)?;
            self.offer_again(request.id, true);
        }
        Ok(request)
    }

    /// Puts to the dialog what the guard has taken out of the roots since the last call.
    pub(crate) fn offer_planted(&self) -> Result<Vec<(Request, Change)>, QueueError> {
        let mut asked = self.asked.lock();
        if asked.dialog_room.is_none() || !self.policy().files.ask {
            return Ok(Vec::new());
        }
        let mut new = self.queue().list()?;
        new.retain(|it| it.kind == RequestKind::Change && it.status == Status::Waiting);
        let known =
            std::mem::replace(&mut asked.known_changes, new.iter().map(|it| it.id).collect());
        new.retain(|it| !known.contains(&it.id) && asked.find(it.id).is_none());
        if new.len() > MAX_PLANTED_SHOWN {
            return Ok(Vec::new());
        }
        let mut offered = Vec::new();
        for request in new {
            let details = self.queue().details(&request)?;
            // A linked worktree's repository is out of this process's reach.
            if let Some(change) = details.change().filter(|it| self.inputs.root.contains(&it.path))
            {
                self.follow(&mut asked, request, &details)?;
                offered.push((request, change.clone()));
            }
        }
        Ok(offered)
    }

    pub(crate) fn standing_of_change(
        &self,
        request: Request,
        change: &Change,
    ) -> Result<Standing, QueueError> {
        let asked = self.asked.lock();
        let now = self.queue().find(&request.id)?.ok_or(QueueError::Answered)?;
        // `allow` records its answer just before it writes the file, and wakes us just after.
        if now.status == Status::Allowed && !apply::is_done(change, self.inputs.root.dirs()) {
            let (id, status) = (request.id, Status::Waiting);
            return Ok(Standing { id, status, is_attended: true, failure: None });
        }
        Ok(self.standing(&asked, now))
    }

    fn standing(&self, asked: &Asked, Request { id, status, .. }: Request) -> Standing {
        let own = asked.find(id);
        let is_shown = |it: &Pending| {
            asked.dialog_room.is_some()
                && it.question.is_some()
                && !matches!(it.dialog, Dialog::Dismissed(_))
        };
        let failure = own.and_then(|it| it.failure.clone());
        let is_attended = status == Status::Waiting
            && failure.is_none()
            && (own.is_some_and(is_shown) || !self.queue().watchers().is_empty());
        Standing { id, status, is_attended, failure }
    }

    /// What the agent is told of a request that waits.
    pub(crate) fn how_to_allow(&self, id: RequestId) -> String {
        let (allow, watch) =
            (self.queue().allow_command(id), self.queue().command("requests --watch"));
        if self.inputs.only_command.is_none() {
            return format!("It waits as request {id}. The user can allow it with `{allow}`");
        }
        format!(
            "It waits as request {id}. The user can allow it with `{allow} --always`. Without \
             --always that holds only while this command runs, as does an answer in `{watch}`"
        )
    }

    fn follow(
        &self,
        asked: &mut Asked,
        request: Request,
        details: &Details,
    ) -> Result<(), QueueError> {
        asked.pending.retain(|it| self.queue().has(&it.request));
        if asked.find(request.id).is_some() {
            return Ok(());
        }
        let host = match &details.wanted {
            Wanted::Host(target) => Some(target.clone()),
            Wanted::Change(_) => None,
        };
        let question = asked.dialog_room.and_then(|room| DialogText::new(details, room));
        asked.pending.push(Pending { request, host, question, dialog: Dialog::Due, failure: None });
        let requests = asked.pending.iter().map(|it| it.request.id).collect();
        self.listener.describe(&Asking { ceiling: self.policy().network.ask.clone(), requests })?;
        self.listener.wake();
        Ok(())
    }

    fn offer_again(&self, id: RequestId, by_a_tool: bool) {
        let asked = &mut *self.asked.lock();
        let Some(own) = asked.pending.iter_mut().find(|it| it.request.id == id) else { return };
        let is_due = match own.dialog {
            Dialog::Due | Dialog::Open => false,
            Dialog::Stale => true,
            Dialog::Dismissed(then) => by_a_tool || then < asked.commands_begun,
        };
        if is_due {
            (own.dialog, own.failure) = (Dialog::Due, None);
            self.listener.wake();
        }
    }

    /// Whether the client will show questions, as far as its latest call says.
    pub(crate) fn set_dialog_room(&self, room: Option<DialogRoom>) {
        self.asked.lock().dialog_room = room;
    }

    /// Waits for at least one, and gives at most `most`. Each has to be closed. Safe to cancel.
    pub(crate) async fn next_questions(&self, most: usize) -> Vec<Question> {
        let mut changes = self.changes();
        loop {
            let questions = self.take_due(most);
            if !questions.is_empty() || changes.changed().await.is_err() {
                return questions;
            }
        }
    }

    fn take_due(&self, most: usize) -> Vec<Question> {
        let take = |own: &mut Pending| {
            let is_due = own.dialog == Dialog::Due && self.queue().has(&own.request);
            let text = own.question.as_ref().filter(|_| is_due)?.clone();
            own.dialog = Dialog::Open;
            Some(Question { request: own.request, text })
        };
        self.asked.lock().pending.iter_mut().filter_map(take).take(most).collect()
    }

    /// Returns once somebody has answered it in another way.
    pub(crate) async fn until_settled(&self, request: Request) {
        let mut changes = self.changes();
        while self.queue().has(&request) && changes.changed().await.is_ok() {}
    }

    /// Lets the question be shown again, when next it is needed. An answer still counts.
    pub(crate) fn mark_stale(&self, id: RequestId) {
        let mut asked = self.asked.lock();
        let open = asked.pending.iter_mut().filter(|it| it.dialog == Dialog::Open);
        open.filter(|it| it.request.id == id).for_each(|it| it.dialog = Dialog::Stale);
    }

    /// Takes what the user said in the dialog: [`Status::Waiting`] if it was closed unanswered.
    pub(crate) fn close_question(&self, request: Request, answer: Status) {
        let asked = &mut *self.asked.lock();
        let failure = match answer {
            Status::Waiting => None,
            _ => self.carry_out(asked, request, answer).err(),
        };
        if let Some(own) = asked.pending.iter_mut().find(|it| it.request.id == request.id) {
            own.dialog = Dialog::Dismissed(asked.commands_begun);
            own.failure = failure.filter(|_| self.queue().has(&request)).map(|it| it.to_string());
        }
        self.queue().wake_listeners();
        self.listener.wake();
    }

    /// It fails if the request no longer waits, so the first answer counts.
    fn carry_out(
        &self,
        asked: &mut Asked,
        request: Request,
        state: Status,
    ) -> Result<(), QueueError> {
        let (queue, roots) = (self.queue(), self.inputs.root.dirs());
        let wanted = queue.details(&request)?.wanted;
        match &wanted {
            Wanted::Change(change) if state == Status::Allowed => {
                apply::allow(queue, request, change, roots)?;
            }
            Wanted::Change(_) => drop(queue.answer(request, state)?),
            Wanted::Host(target) => {
                let host = target.to_string().parse().map_err(std::io::Error::other)?;
                queue.answer(request, state)?;
                let (id, time, providers) = (request.id, disk::now(), Some(vec![self.listener.id]));
                if asked.from_dialog.len() == MAX_DIALOG_ANSWERS {
                    asked.from_dialog.remove(0);
                }
                asked.from_dialog.push(Answer { id, host, state, time, providers });
                self.read_answers(asked);
            }
        }
        self.record(Request { status: state, ..request }, &wanted, "dialog");
        Ok(())
    }

    fn record(&self, Request { id, status, .. }: Request, wanted: &Wanted, rule: &str) {
        let (action, subject) = (status.action(), &format!("{id} {wanted}"));
        self.inputs.audit.record(Event::Change { action, subject, rule: Some(rule) });
    }

    pub(super) fn refresh(&self) {
        self.read_answers(&mut self.asked.lock());
    }

    /// Passes the answers on to the proxy, if they have changed. One that can't be read opens nothing.
    fn read_answers(&self, asked: &mut Asked) {
        let mut stored = self.inputs.answers.answers().unwrap_or_default();
        stored.retain(|it| it.providers.as_ref().is_none_or(|ids| ids.contains(&self.listener.id)));
        // The dialog is shown only for a host with no answer, so one that is stored is the newer.
        asked.from_dialog.retain(|old| !stored.iter().any(|new| new.host.covers(&old.host)));
        let answers: Vec<_> = asked.from_dialog.iter().cloned().chain(stored).collect();
        if answers != asked.answers {
            self.send(&ToProxy::Answers(answers.clone()));
            asked.answers = answers;
        }
    }

    pub(super) fn tell_proxy(&self, message: &ToProxy) {
        let _one_writer = self.asked.lock();
        self.send(message);
    }

    fn send(&self, message: &ToProxy) {
        if let Some(mut proxy) = self.inputs.proxy.as_ref()
            && proxy.write_all(&link::line(message)).is_err()
        {
            // It would go on with answers that may have been taken back. This way it drops them.
            let _ = proxy.shutdown(std::net::Shutdown::Both);
        }
    }
}

impl Asked {
    fn find(&self, id: RequestId) -> Option<&Pending> {
        self.pending.iter().find(|it| it.request.id == id)
    }

    /// The proxy can't tell which process is connecting, so each is named, the newest first.
    fn running_commands(&self) -> String {
        let texts: Vec<_> = self.commands.iter().rev().map(|(_, text)| text.as_str()).collect();
        match texts.is_empty() {
            true => format!("(after the end of) {}", self.ended_command),
            false => texts.join(" (also running:) "),
        }
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        let mut asked = self.0.asked.lock();
        if let Some(at) = asked.commands.iter().position(|(number, _)| *number == self.1) {
            asked.ended_command = asked.commands.remove(at).1;
        }
    }
}
