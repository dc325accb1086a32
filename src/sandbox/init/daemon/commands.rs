//! The service `process.Process`: the table of running commands and terminals.

use std::cell::RefCell;
use std::rc::Rc;

use rustix::process::Signal;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::spawn_local;

use super::call::Call;
use super::error::{ApiError, Code};
use super::process::{Input, Process, StartRequest, Terminal};
use super::wire::{Events, Messages, Timing};

#[derive(Default)]
pub(super) struct Commands {
    /// `limits.processes` bounds it.
    running: Rc<RefCell<Vec<Rc<Process>>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Selector {
    Pid(u32),
    Tag(String),
}

/// Any request about one process. Each method reads the part that it needs.
#[derive(Deserialize)]
pub(super) struct ProcessRequest {
    process: Selector,
    input: Option<Input>,
    pty: Option<Terminal>,
    #[serde(default)]
    signal: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum InputEvent {
    Start { process: Selector },
    Data { input: Input },
    Keepalive {},
}

impl Commands {
    /// The command goes on if its listener leaves, until the deadline.
    pub(super) async fn start(
        &self,
        call: &Rc<Call>,
        request: StartRequest,
        timing: Timing,
    ) -> Result<Events, ApiError> {
        let (process, ends) = Process::start(call, request).await?;
        let (process, call, running) = (Rc::new(process), Rc::clone(call), self.running.clone());
        let events = process.listen();
        running.borrow_mut().push(Rc::clone(&process));
        spawn_local(async move {
            let forget = || running.borrow_mut().retain(|it| !Rc::ptr_eq(it, &process));
            process.follow(&call, ends, timing, forget).await;
        });
        Ok(events)
    }

    pub(super) fn connect(&self, request: &ProcessRequest) -> Result<Events, ApiError> {
        Ok(self.find(&request.process)?.listen())
    }

    pub(super) fn list(&self) -> Value {
        let all: Vec<_> = self.running.borrow().iter().map(|it| it.describe()).collect();
        json!({ "processes": all })
    }

    pub(super) async fn send_input(&self, request: ProcessRequest) -> Result<(), ApiError> {
        let input = request.input.ok_or_else(|| ApiError::invalid("the request has no input"))?;
        self.find(&request.process)?.write(input).await
    }

    pub(super) async fn stream_input(&self, mut messages: Messages) -> Result<(), ApiError> {
        let mut target = None;
        while let Some(event) = messages.next().await? {
            match (event, &target) {
                (InputEvent::Start { process }, _) => target = Some(self.find(&process)?),
                (InputEvent::Data { input }, Some(process)) => process.write(input).await?,
                (InputEvent::Data { .. }, None) => {
                    return Err(ApiError::invalid("the stream must first name a process"));
                }
                (InputEvent::Keepalive {}, _) => {}
            }
        }
        Ok(())
    }

    pub(super) async fn close_input(&self, request: ProcessRequest) -> Result<(), ApiError> {
        self.find(&request.process)?.close_input().await
    }

    pub(super) fn update(&self, request: &ProcessRequest) -> Result<(), ApiError> {
        let process = self.find(&request.process)?;
        request.pty.as_ref().map_or(Ok(()), |terminal| process.resize(terminal))
    }

    pub(super) fn signal(&self, request: &ProcessRequest) -> Result<(), ApiError> {
        let known = [("SIGNAL_SIGKILL", Signal::KILL), ("SIGNAL_SIGTERM", Signal::TERM)];
        let is_meant = |(name, signal): &(&str, Signal)| {
            request.signal == *name || request.signal == signal.as_raw()
        };
        let unknown = || ApiError::invalid("the signal must be SIGKILL or SIGTERM");
        let (_, signal) = known.into_iter().find(is_meant).ok_or_else(unknown)?;
        self.find(&request.process)?.signal(signal);
        Ok(())
    }

    fn find(&self, selector: &Selector) -> Result<Rc<Process>, ApiError> {
        let is_meant = |process: &&Rc<Process>| match selector {
            Selector::Pid(pid) => process.pid().cast_unsigned() == *pid,
            Selector::Tag(tag) => process.tag.as_ref() == Some(tag),
        };
        let missing = || {
            let message = match selector {
                Selector::Pid(pid) => format!("no command with the pid {pid} is running"),
                Selector::Tag(_) => "no command with that tag is running".to_owned(),
            };
            ApiError::new(Code::NotFound, message)
        };
        self.running.borrow().iter().find(is_meant).cloned().ok_or_else(missing)
    }
}
