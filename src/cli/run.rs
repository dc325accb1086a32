//! `playground run`: one command, or an interactive shell, in the sandbox.

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;

use super::changes::LastLine;
use super::common::DraftFlag;
use super::demo::DemoFlags;
use super::{Common, ambient, runtime, say};
use crate::child::one_line;
use crate::files::Progress;
use crate::provider::setup::Setup;
use crate::provider::{Mode, Provider};
use crate::shell::{Audience, terminal};

/// As for `env` and `timeout`: the failure is ours, not the command's.
const COULD_NOT_RUN: u8 = 125;
/// After this long, the user is told what the command waits for.
const SLOW_START: Duration = Duration::from_secs(1);
/// A shell's statuses for a program that can't be executed, and for one that isn't found.
const NOT_A_PROGRAM: [u8; 2] = [126, 127];

#[derive(clap::Args)]
#[command(mut_arg("draft", |it| it.conflicts_with("demo")))]
#[command(after_help = "\
Examples:
  playground run                          An interactive shell on the current directory
  playground run -- cargo test
  playground run --root ~/project -- make
  playground run --draft fix -- make      The same, with its changes kept for review

The exit status is the command's, or 125 if the sandbox couldn't be built.")]
pub(super) struct Args {
    /// A directory to grant; repeatable [default: $PLAYGROUND_ROOT, the policy's, or the current one]
    #[arg(long = "root", value_name = "DIR", conflicts_with = "demo")]
    roots: Vec<OsString>,

    #[command(flatten)]
    draft: DraftFlag,

    #[command(flatten)]
    demo: DemoFlags,

    /// The program and its arguments [default: a shell]
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let folder = args.command.first().filter(|it| ambient::is_folder(it.as_ref())).cloned();
    // A bare name may be a program's too, as `test` is, so that is tried first.
    if let Some(folder) = folder.as_ref().filter(|it| is_spelled_as_path(it)) {
        explain_folder(folder);
        return Ok(NOT_A_PROGRAM[0].into());
    }
    let outcome = if args.demo.demo {
        args.demo.run_in_fixture()
    } else {
        let dirs: Vec<PathBuf> = args.roots.into_iter().map(PathBuf::from).collect();
        common
            .setup_in(&dirs, &args.draft)
            .map_err(Into::into)
            .and_then(|setup| run_for(Audience::User, setup, args.command, || Ok(())))
    };
    let status = outcome.unwrap_or_else(|error| {
        say(format_args!("playground: {error:#}"));
        COULD_NOT_RUN.into()
    });
    if let Some(folder) = folder
        && (status == COULD_NOT_RUN.into() || NOT_A_PROGRAM.map(ExitCode::from).contains(&status))
    {
        explain_folder(&folder);
    }
    Ok(status)
}

fn is_spelled_as_path(word: &OsStr) -> bool {
    word == "." || word == ".." || word.as_encoded_bytes().contains(&b'/')
}

/// `mcp` takes its roots in the place where `run` takes a command.
fn explain_folder(folder: &OsStr) {
    say(format_args!(
        "playground: {folder:?} is a directory, and `run` takes a command. To grant it: \
         playground run --root {folder:?} [-- CMD]"
    ));
}

/// For a tenant's worker or shell, whose stderr may reach the tenant.
#[cfg(feature = "hosting")]
pub(super) fn in_sandbox(setup: Setup, command: Vec<OsString>) -> anyhow::Result<ExitCode> {
    run_for(Audience::Agent, setup, command, || Ok(()))
}

/// For `policy suggest`, whose observer is a thread.
#[cfg(target_os = "linux")]
pub(super) fn run_observed(
    setup: Setup,
    command: Vec<OsString>,
    start_observer: impl FnOnce() -> std::io::Result<()>,
) -> anyhow::Result<ExitCode> {
    run_for(Audience::User, setup, command, start_observer)
}

/// `after_forks` runs once threads may be started, before the session is built.
fn run_for(
    audience: Audience,
    setup: Setup,
    command: Vec<OsString>,
    after_forks: impl FnOnce() -> std::io::Result<()>,
) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(setup.policy.shell.enabled, "the policy has no shell (shell.enabled = false)");
    let shown = match command.is_empty() {
        true => "(an interactive shell)".to_owned(),
        false => command.join(" ".as_ref()).to_string_lossy().into_owned(),
    };
    let is_watched = matches!(audience, Audience::User) && std::io::stderr().is_terminal();
    let last_line = is_watched.then(|| LastLine::new(&setup)).transpose()?;
    let here =
        std::env::current_dir().ok().filter(|here| setup.root.validate_path(here, ".").is_ok());
    let directory = here.map_or_else(|| setup.root.validate_path(".", ""), Ok)?;
    // Its launcher is not waited for: the kernel takes milliseconds to put its mounts away.
    let provider = Provider::start(setup, Mode::Run(command))?;
    after_forks()?;
    let sessions = provider.sessions().context("the policy has no shell")?;
    let excess = provider.quota.check(&Progress::unwatched()).err();
    if let Some(excess) = &excess {
        say(format_args!("playground: {excess}. This command can't write to any file."));
    }
    let finished = runtime::block_on(async {
        if let Some(watch) = &provider.watch
            && tokio::time::timeout(SLOW_START, watch.before_command()).await.is_err()
        {
            if is_watched {
                say("playground: saving the files as they are now (checkpoints.at_start)");
            }
            watch.before_command().await;
        }
        terminal::run(&sessions.context, &shown, directory, excess.is_some(), audience).await
    })??;
    // A note can name a file of the agent's, which must not drive the terminal.
    for note in &finished.notes {
        say(format_args!("playground: {}", one_line(note)));
    }
    let diff = provider.watch.as_ref().and_then(|watch| watch.log_files(None));
    if let Some((last_line, diff)) = last_line.zip(diff) {
        say(format_args!("playground: {}", one_line(&last_line.of(&diff))));
    }
    Ok(finished.status.into())
}
