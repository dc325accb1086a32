//! Hosts under `network.ask`. The provider tells the proxy what the user has answered, and a
//! connection to a host with no answer waits here, before any look-up.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{Mutex, broadcast, mpsc, watch};

use super::error::Refusal;
use crate::approval::link::{self, HOLD_TIME, ToProvider, ToProxy};
use crate::approval::{Answer, Status, deciding};
use crate::policy::hosts::{HostPattern, Target};

/// The provider ends each wait. This is for one that has been stopped.
const LONGEST_WAIT: Duration = HOLD_TIME.saturating_add(Duration::from_secs(5));
const BACKLOG: usize = 1024;

pub(crate) struct AskedHosts {
    /// `network.ask`. No answer opens anything beyond it.
    pub(super) ceiling: Vec<HostPattern>,
    answers: watch::Sender<Vec<Answer>>,
    unanswered: broadcast::Sender<(Target, String)>,
    questions: mpsc::Sender<Target>,
    to_send: Mutex<mpsc::Receiver<Target>>,
}

impl AskedHosts {
    pub(super) fn new(ceiling: Vec<HostPattern>) -> Self {
        // Most policies ask for nothing, and the channel is allocated whole.
        let backlog = if ceiling.is_empty() { 1 } else { BACKLOG };
        let (questions, to_send) = mpsc::channel(backlog);
        let (answers, unanswered) =
            (watch::Sender::new(Vec::new()), broadcast::Sender::new(backlog));
        Self { ceiling, answers, unanswered, questions, to_send: Mutex::new(to_send) }
    }

    /// Talks to the provider. Once that has gone, no answer holds any longer.
    pub(crate) async fn serve(&self, provider: UnixStream) {
        let (input, mut output) = provider.into_split();
        let mut to_send = self.to_send.lock().await;
        let sending = async {
            while let Some(target) = to_send.recv().await {
                output.write_all(&link::line(&ToProvider(target))).await?;
            }
            io::Result::Ok(())
        };
        let receiving = async {
            let mut lines = BufReader::new(input).lines();
            while let Some(line) = lines.next_line().await? {
                match serde_json::from_str(&line)? {
                    ToProxy::Answers(answers) => drop(self.answers.send_replace(answers)),
                    ToProxy::Unanswered { target, why } => {
                        drop(self.unanswered.send((target, why)))
                    }
                }
            }
            io::Result::Ok(())
        };
        tokio::select! {
            _ = sending => {}
            _ = receiving => {}
        }
        to_send.close();
        self.answers.send_replace(Vec::new());
    }

    /// Returns once the user has allowed `target`, which the ceiling has to cover.
    pub(super) async fn admit(&self, target: &Target) -> Result<(), Refusal> {
        let verdict = |answers: &[Answer]| {
            deciding(answers, target).map(|answer| match answer.state {
                Status::Allowed => Ok(()),
                _ => Err(Refusal::Denied(target.clone())),
            })
        };
        let mut answers = self.answers.subscribe();
        if let Some(known) = verdict(&answers.borrow_and_update()) {
            return known;
        }
        let unanswered = |why| Refusal::Unanswered { target: target.clone(), why };
        let silent = || unanswered("The user can't be asked now".to_owned());
        let mut given_up = self.unanswered.subscribe();
        let waiting = async {
            self.questions.send(target.clone()).await.map_err(|_| silent())?;
            loop {
                tokio::select! {
                    biased;
                    _ = answers.changed() => if let Some(given) = verdict(&answers.borrow_and_update()) {
                        return given;
                    },
                    given_up = given_up.recv() => match given_up {
                        Ok((about, why)) if about == *target => return Err(unanswered(why)),
                        Ok(_) => {}
                        // Ours may be among those that were missed.
                        Err(_) => self.questions.send(target.clone()).await.map_err(|_| silent())?,
                    },
                }
            }
        };
        tokio::time::timeout(LONGEST_WAIT, waiting).await.unwrap_or_else(|_| Err(silent()))
    }

    /// Returns once the user no longer allows the host that `in_use` gives.
    pub(super) async fn until_revoked(&self, in_use: impl Fn() -> Option<Target>) {
        if self.ceiling.is_empty() {
            return std::future::pending().await;
        }
        let is_revoked = |answers: &Vec<Answer>| {
            let state = |target| deciding(answers, &target).map(|answer| answer.state);
            in_use().is_some_and(|target| state(target) != Some(Status::Allowed))
        };
        drop(self.answers.subscribe().wait_for(is_revoked).await);
    }
}
