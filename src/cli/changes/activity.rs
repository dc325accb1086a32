//! What the audit log has on some roots, within bounds.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::path::Path;
use std::time::SystemTime;

use serde::Serialize;

use crate::audit::storage::{self, Chain};
use crate::audit::{Record, RootsByProcess};

const MAX_COMMANDS: usize = 2000;
const MAX_DISTINCT: usize = 1000;

#[derive(Default)]
pub(super) struct Activity {
    /// The latest, oldest first.
    pub(super) commands: VecDeque<Ran>,
    pub(super) command_count: u64,
    pub(super) failed_count: u64,
    pub(super) hosts: Tally<String>,
    /// By reason and subject.
    pub(super) refused: Tally<(String, String)>,
    /// The log's `change` events, by action and subject.
    pub(super) events: Tally<(String, String)>,
    /// Of the last server to start.
    pub(super) policy: Option<String>,
    /// The time of the first record that isn't a `start`.
    pub(super) first: Option<SystemTime>,
}

#[derive(Serialize)]
pub(super) struct Ran {
    time: String,
    pub(super) command: String,
    job: String,
    /// Absent while it runs, or if its server was killed.
    pub(super) exit_code: Option<i64>,
    pub(super) timed_out: bool,
}

#[derive(Default)]
pub(super) struct Tally<K> {
    pub(super) counts: BTreeMap<K, u64>,
    /// Also counts what found no room in `counts`.
    pub(super) total: u64,
}

impl<K: Ord> Tally<K> {
    fn add(&mut self, key: K) {
        self.total += 1;
        if self.counts.len() < MAX_DISTINCT || self.counts.contains_key(&key) {
            *self.counts.entry(key).or_default() += 1;
        }
    }
}

impl Activity {
    /// Of the servers whose first root is `root`, but for those that work in a draft of it.
    pub(super) fn read(chains: &[Chain], root: &Path, since: SystemTime) -> io::Result<Self> {
        let (mut activity, mut roots) = (Self::default(), RootsByProcess::default());
        let mut in_drafts = BTreeSet::new();
        for record in storage::merge(chains, Some(since))? {
            let record = record?;
            let pid = record.number("pid");
            match (record.text("event"), record.text("draft")) {
                (Some("start"), Some(_)) => _ = in_drafts.insert(pid),
                (Some("start"), None) => _ = in_drafts.remove(&pid),
                _ => {}
            }
            let is_here = roots.of(&record).first().is_some_and(|it| *it == root.to_string_lossy());
            if is_here && !in_drafts.contains(&pid) {
                activity.add(&record);
            }
        }
        Ok(activity)
    }

    fn add(&mut self, record: &Record) {
        let text = |field| record.text(field).unwrap_or_default().to_owned();
        match record.text("event").unwrap_or_default() {
            "start" => return self.policy = Some(text("policy")),
            "command" => {
                self.command_count += 1;
                if self.commands.len() == MAX_COMMANDS {
                    self.commands.pop_front();
                }
                let (time, command, job) = (text("time"), text("command"), text("job"));
                self.commands.push_back(Ran {
                    time,
                    command,
                    job,
                    exit_code: None,
                    timed_out: false,
                });
            }
            "exit" => {
                let job = text("job");
                if let Some(ran) = self.commands.iter_mut().rfind(|ran| ran.job == job) {
                    (ran.exit_code, ran.timed_out) =
                        (record.number("exit_code"), record.is_set("timed_out"));
                    self.failed_count += u64::from(ran.exit_code != Some(0));
                }
            }
            // That is a visitor from the host, at a published port.
            "connection" if record.text("host") == Some("publish") => {}
            "connection" => {
                let port = record.number("port").unwrap_or_default();
                self.hosts.add(format!("{}:{port}", text("host")));
            }
            // A guess, and a limit, have only a job's id for a subject.
            "refusal" if record.is_set("guessed") => {
                self.refused
                    .add((format!("{} (guessed from output)", text("reason")), text("rule")));
            }
            "refusal" if record.text("reason") == Some("limit") => {
                self.refused.add((text("reason"), text("rule")));
            }
            "refusal" => self.refused.add((text("reason"), text("subject"))),
            // It is listed as waiting, or by its answer.
            "change" if record.text("action") == Some("request") => {}
            "change" => self.events.add((text("action"), text("subject"))),
            _ => {}
        }
        self.first = self.first.or_else(|| record.time());
    }
}
