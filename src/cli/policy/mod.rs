//! `playground policy`.

mod explain;
mod explain_request;
#[cfg(target_os = "linux")]
mod suggest;
mod warnings;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use serde_json::{Value, json};

use super::Common;
use super::{runtime, tenant};
use crate::approval::{Answer, AnswerFile};
use crate::policy::ambient::load;
use crate::policy::{Policy, PolicyError};
use crate::provider::setup;
use crate::provider::setup::Setup;
use crate::provider::{Mode, Provider};
use crate::root::Root;
use crate::state::State;

const EXAMPLES: &str = "\
Examples:
  playground policy check team.toml --root ~/project
  playground policy show --policy strict
  playground policy explain .git/config
  playground policy explain example.org:443 --policy team.toml
  playground policy suggest -- make test";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
    /// A directory that the policy will govern [default: as for `mcp`]
    #[arg(long, global = true, value_name = "DIR")]
    root: Vec<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Validate a policy, and try it on this host and these roots
    #[command(after_help = "\
Examples:
  playground policy check team.toml --root ~/project")]
    Check {
        /// A file or a shipped policy's name [default: that of --policy]
        file: Option<PathBuf>,
    },
    /// Print the policy with all that it extends merged in
    #[command(after_help = "\
Examples:
  playground policy show --policy strict
  playground policy show --tenant team-a")]
    Show {
        /// The policy that this tenant's next start would have
        #[arg(long, value_name = "NAME", conflicts_with = "root")]
        tenant: Option<String>,
    },
    /// Say which rule decides about a path, a host or a request
    #[command(after_help = "\
Examples:
  playground policy explain .git/config
  playground policy explain example.org:443 --policy team.toml
  playground policy explain --method POST https://example.org/v1/items --policy team.toml")]
    Explain {
        /// A path as a tool would get it, or HOST, HOST:PORT or a URL
        #[arg(value_name = "PATH_OR_HOST")]
        subject: OsString,
        /// The method of the request to that URL [default: GET]
        #[arg(long, short = 'X', value_name = "METHOD")]
        method: Option<String>,
    },
    /// Run a command confined, and print the policy that would let it through
    #[command(after_help = "\
Examples:
  playground policy suggest -- ./build.sh >../team.toml
  playground policy suggest --policy ../team.toml -- ./build.sh

It grants nothing. The command's own output goes to stderr, and it changes the roots for real.")]
    Suggest {
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        command: Vec<OsString>,
    },
    /// Print the JSON Schema of the format
    #[command(after_help = "\
Examples:
  playground policy schema >policy.schema.json")]
    Schema,
}

pub(super) fn run(Args { action, root: dirs }: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let chosen =
        |file: Option<PathBuf>| load(file.or(common.policy()).as_deref().map(Path::as_os_str));
    let text = match action {
        Action::Check { file } => return check(chosen(file), &dirs, common),
        Action::Show { tenant: Some(name) } => {
            let policy = tenant::policy(common, &name)?;
            if common.json { format!("{:#}\n", policy.to_json()) } else { policy.to_toml() }
        }
        Action::Show { .. } if common.json => {
            format!("{:#}\n", with_context(&chosen(None)?, &dirs)?)
        }
        Action::Show { .. } => chosen(None)?.to_toml(),
        Action::Explain { subject, method } => {
            let policy = chosen(None)?.with_variables(crate::sandbox::Egress::has_credential)?;
            let root = open_root(&policy, &dirs, common);
            let answers = lasting_answers(&policy, &dirs, common)?;
            explain::explain(&subject, method.as_deref(), &policy, root, &answers, common.json)?
        }
        #[cfg(target_os = "linux")]
        Action::Suggest { command } => return suggest::run(command, &dirs, common),
        #[cfg(not(target_os = "linux"))]
        Action::Suggest { command } => {
            anyhow::bail!("only on Linux can `policy suggest` observe {command:?}")
        }
        Action::Schema => format!("{:#}\n", Policy::schema()),
    };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// Oldest first. Under a policy that asks for no host, none counts.
fn lasting_answers(
    policy: &Policy,
    dirs: &[PathBuf],
    common: &Common,
) -> anyhow::Result<Vec<Answer>> {
    if policy.network.ask.is_empty() {
        return Ok(Vec::new());
    }
    let Ok(root) = crate::root::open(&common.find_roots(dirs)?, policy) else {
        return Ok(Vec::new());
    };
    let roots: Vec<PathBuf> = root.granted().map(Into::into).collect();
    let answers = AnswerFile::open(&State::open(common.state().as_deref())?, &roots)?.answers()?;
    Ok(answers.into_iter().filter(Answer::is_lasting).collect())
}

/// The roots as a provider would have them.
fn open_root(policy: &Policy, dirs: &[PathBuf], common: &Common) -> anyhow::Result<Root> {
    Ok(setup::open_root(dirs, policy, &State::locate(common.state().as_deref())?)?)
}

fn with_context(policy: &Policy, dirs: &[PathBuf]) -> anyhow::Result<Value> {
    let context = serde_json::to_value(crate::root::open(dirs, policy)?.context())?;
    let mut shown = policy.to_json();
    for (key, value) in context.as_object().into_iter().flatten() {
        shown[key] = value.clone();
    }
    Ok(shown)
}

fn check(
    loaded: Result<Policy, PolicyError>,
    dirs: &[PathBuf],
    common: &Common,
) -> anyhow::Result<ExitCode> {
    let outcome = loaded.map_err(anyhow::Error::from).and_then(|policy| {
        let name = policy.name().to_owned();
        Ok((name, try_out(policy, dirs, common)?))
    });
    let mut out = std::io::stdout().lock();
    match outcome {
        Ok((name, warnings)) if common.json => {
            writeln!(out, "{:#}", json!({ "ok": true, "policy": name, "warnings": warnings }))?;
        }
        Ok((name, warnings)) => {
            warnings.iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))?;
            writeln!(out, "{name}: ok")?;
        }
        Err(error) if common.json => {
            let error = match error.downcast_ref() {
                Some(PolicyError { location, problem }) => {
                    json!({ "file": *location.file, "line": location.line, "message": problem.to_string() })
                }
                None => json!({ "message": format!("{error:#}") }),
            };
            writeln!(out, "{:#}", json!({ "ok": false, "error": error }))?;
            return Ok(ExitCode::FAILURE);
        }
        Err(error) => return Err(error),
    }
    Ok(ExitCode::SUCCESS)
}

/// Opens the roots and a session under `policy`, and gives the warnings.
fn try_out(policy: Policy, dirs: &[PathBuf], common: &Common) -> anyhow::Result<Vec<String>> {
    let root = match open_root(&policy, dirs, common) {
        // The file may be meant for another directory, or another machine.
        Err(error) if dirs.is_empty() => {
            let untried = format!("it was not tried on this host (pass --root DIR): {error}");
            let warnings = warnings::on_this_host(&policy);
            return Ok(warnings.iter().map(ToString::to_string).chain([untried]).collect());
        }
        root => root?,
    };
    let warnings = warnings::find(&policy, &root).iter().map(ToString::to_string).collect();
    let setup = Setup::from_parts(policy, root, &State::open(common.state().as_deref())?)?;
    if setup.policy.shell.enabled {
        let root = setup.root.playground_root().display();
        let here = format!("the policy can't be enforced here, on {root} (--root names another)");
        try_shell(setup).context(here)?;
    }
    Ok(warnings)
}

/// Builds one session under this set-up's policy, and ends it again.
fn try_shell(setup: Setup) -> anyhow::Result<()> {
    let provider = Provider::start(setup, Mode::Check)?;
    Ok(runtime::block_on(async {
        let tried = provider.try_a_session().await;
        provider.shut_down().await;
        tried
    })??)
}
