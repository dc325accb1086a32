//! `playground policy suggest`: runs a command confined, and prints the policy that it lacked.
//!
//! The command chooses every name in the result. So `paths` and `hosts` judge each, and `text`
//! keeps it from being more than a string.

mod credentials;
mod hosts;
mod output;
mod paths;
mod text;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, anyhow, ensure};
use serde_json::json;

use self::output::Output;
use self::paths::Tried;
use self::text::Suggestion;
use crate::cli::run::run_observed;
use crate::cli::{Common, say};
use crate::policy::Isolation;
use crate::sandbox::channel;
use crate::sandbox::linux::observer::{Attempt, observe};

/// A policy's lists take no more, with what they inherit.
const MAX_HOSTS: usize = 512;
const MAX_PATHS: usize = 10_000;

#[derive(Default)]
struct Observed {
    hosts: BTreeSet<String>,
    paths: Tried,
    is_cut: bool,
}

impl Observed {
    fn note(&mut self, attempt: Attempt) {
        match attempt {
            Attempt::Host(host) if self.hosts.len() < MAX_HOSTS => _ = self.hosts.insert(host),
            Attempt::Path { path, need, .. } if paths::is_noise(&path, need) => {}
            Attempt::Path { path, need, program } if self.paths.len() < MAX_PATHS => {
                self.paths.entry((path, need)).or_insert(program);
            }
            _ => self.is_cut = true,
        }
    }
}

pub(super) fn run(
    command: Vec<OsString>,
    dirs: &[PathBuf],
    common: &Common,
) -> anyhow::Result<ExitCode> {
    let mut setup = common.setup(dirs)?;
    let (policy, root, state) =
        (setup.policy.clone(), setup.root.clone(), setup.state_path.clone());
    ensure!(
        policy.shell.isolation == Isolation::Full,
        "`policy suggest` compares a session's view with the host, so it needs `isolation = \"full\"`"
    );
    // A host is then refused and noted, and no request is left waiting.
    Arc::make_mut(&mut setup.policy).network.ask.clear();
    let (messages, to_observer) = channel::pair()?;
    let to_observer = Arc::new(to_observer);
    setup.observer = Some(to_observer.clone());

    let output = Output::take(&root, &policy)?;

    let (stopped, stop) = io::pipe()?;
    let mut observer = None;
    let start_observer = || {
        observer = Some(thread::Builder::new().spawn(move || {
            let mut observed = Observed::default();
            observe(&messages, stopped.as_fd(), |attempt| observed.note(attempt)).map(|()| observed)
        })?);
        Ok(())
    };
    let status = run_observed(setup, command, start_observer)?;
    drop(stop);
    let observed =
        observer.and_then(|it| it.join().ok()).ok_or(anyhow!("the observer has failed"))?;
    let observed = observed.context("can't observe the command")?;

    let mut suggestion = Suggestion::default();
    hosts::suggest(&observed.hosts, &policy.network, &mut suggestion);
    paths::suggest(&observed.paths, &policy, &root, &state, &mut suggestion)?;
    let text = suggestion.to_toml(&policy)?;
    for withheld in &suggestion.withheld {
        say(format_args!("playground: not suggested: {withheld}"));
    }
    if observed.is_cut {
        say("playground: the command tried more than can be noted, and the rest is left out");
    }
    match (status == ExitCode::SUCCESS, suggestion.lines.is_empty()) {
        (true, true) => {}
        (true, false) => say("playground: the command succeeded, so it may need none of this"),
        (false, true) => say("playground: the command failed, and there is nothing to suggest"),
        (false, false) => say(
            "playground: the command failed, and may want more once it gets further. If it does, \
             run `policy suggest` again with this as --policy",
        ),
    }
    output.write(&match common.json {
        true => format!("{:#}\n", json!({ "policy": text, "withheld": suggestion.withheld })),
        false => text,
    })?;
    Ok(ExitCode::SUCCESS)
}
