//! `playground completions` and `playground man`.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

const ENVIRONMENT: [(&str, &str); 6] = [
    ("PLAYGROUND_ROOT", "The root, unless the command line names one."),
    ("TRUMAN_PLAYGROUND_ROOT", "The same, unless PLAYGROUND_ROOT is set."),
    ("PLAYGROUND_POLICY", "The same as --policy."),
    ("PLAYGROUND_STATE", "The same as --state."),
    ("PLAYGROUND_LOG", "How much is said on stderr: error, warn, info, debug or trace."),
    ("PLAYGROUND_KUBE_NAMESPACE", "The namespace of the kubernetes backend's tenants."),
];

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground completions bash >~/.local/share/bash-completion/completions/playground
  playground completions fish >~/.config/fish/completions/playground.fish
  source <(playground completions zsh)")]
pub(super) struct CompletionsArgs {
    /// The shell to complete for
    shell: clap_complete::Shell,
}

pub(super) fn completions(args: &CompletionsArgs, all: &Command) -> anyhow::Result<ExitCode> {
    // The generators offer hidden commands too.
    let mut command = Command::new("playground")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()));
    // Through a buffer, as the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "playground", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

/// One page with every command in it, so that there is one file to install.
pub(super) fn man(command: Command) -> anyhow::Result<ExitCode> {
    let mut page = Vec::new();
    let top = Man::new(command.clone());
    top.render_title(&mut page)?;
    // A hyphen that is added at a line's end would read as part of a flag.
    Roff::new().control("nr", ["HY", "0"]).control("nh", []).to_writer(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_options_section(&mut page)?;
    examples(&command).to_writer(&mut page)?;
    describe_commands(&command, command.get_name(), &mut page)?;

    let mut environment = Roff::new();
    environment.control("SH", ["ENVIRONMENT"]);
    for (name, meaning) in ENVIRONMENT {
        environment.control("TP", []).text([bold(name)]).text([roman(meaning)]);
    }
    environment.to_writer(&mut page)?;
    io::stdout().write_all(&page)?;
    Ok(ExitCode::SUCCESS)
}

fn describe_commands(parent: &Command, path: &str, page: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let path = format!("{path} {}", command.get_name());
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        Roff::new().control("SH", [path.as_str()]).text([roman(about)]).to_writer(page)?;

        let mut command =
            command.clone().bin_name(&path).disable_help_flag(true).disable_help_subcommand(true);
        // A command's arguments and examples are made only on demand.
        command.build();
        let (man, mut sections) = (Man::new(command.clone()), Vec::new());
        man.render_synopsis_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        let sections = String::from_utf8_lossy(&sections).replace("\n.SH ", "\n.SS ");
        page.write_all(sections.as_bytes())?;
        // A group's examples are a choice from those of its commands, which follow.
        if !command.has_subcommands() {
            examples(&command).to_writer(page)?;
        }
        describe_commands(&command, &path, page)?;
    }
    Ok(())
}

/// What `--help` ends with, line for line.
fn examples(command: &Command) -> Roff {
    let mut roff = Roff::new();
    if let Some(text) = command.get_after_help() {
        roff.control("PP", []).control("nf", []).text([roman(text.to_string())]).control("fi", []);
    }
    roff
}
