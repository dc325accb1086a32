//! `playground demo`, and the `--demo` flag of `mcp` and `run`.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use anyhow::Context;

use super::{Common, say};
use crate::demo::{DemoFixture, McpClient, Parent, Transcript, spawn_self, tour};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground demo
  playground demo --keep --json")]
pub(super) struct Args {
    /// Leave the fixture in place afterwards
    #[arg(long)]
    keep: bool,
}

#[derive(clap::Args)]
pub(super) struct DemoFlags {
    /// Use a fresh copy of the demo's fixture as the root
    #[arg(long)]
    pub(super) demo: bool,

    /// Leave the demo's fixture in place afterwards
    #[arg(long, requires = "demo")]
    keep: bool,
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let mut parent = Parent::new()?;
    let fixture = DemoFixture::build(args.keep)?;
    let root = fixture.root();
    let state = common.state().unwrap_or_else(|| fixture.state());
    let mut arguments: Vec<OsString> = vec!["mcp".into(), "--state".into(), state.into()];
    let policy: Vec<OsString> =
        common.policy().into_iter().flat_map(|policy| ["--policy".into(), policy.into()]).collect();
    arguments.extend_from_slice(&policy);

    let (ours, theirs) = UnixStream::pair()?;
    let server = spawn_self(&arguments, &root, Some(theirs))?;
    let toured = McpClient::connect(ours).and_then(|client| {
        let mut transcript = Transcript::begin(&root, common.json)?;
        let failures = tour(&fixture, client, &policy, &mut transcript)?;
        transcript.end(&root, args.keep).map(|()| failures)
    });
    parent.wait(server)?;
    let failures = toured.context("the tour stopped")?;
    anyhow::ensure!(
        failures == 0,
        "{failures} of the steps went wrong; `playground doctor` shows what this host lacks"
    );
    Ok(ExitCode::SUCCESS)
}

impl DemoFlags {
    /// Runs this same command line, less these flags, with the fixture as its root.
    pub(super) fn run_in_fixture(&self) -> anyhow::Result<ExitCode> {
        let mut arguments: Vec<_> = std::env::args_os().skip(1).collect();
        for flag in ["--demo"].into_iter().chain(self.keep.then_some("--keep")) {
            if let Some(at) = arguments.iter().position(|argument| argument == flag) {
                arguments.remove(at);
            }
        }
        let mut parent = Parent::new()?;
        let fixture = DemoFixture::build(self.keep)?;
        let child = spawn_self(&arguments, &fixture.root(), None)?;
        let status = parent.wait(child)?;
        if self.keep {
            say(format_args!("playground: the fixture is kept at {}", fixture.root().display()));
        }
        Ok(status.into())
    }
}
