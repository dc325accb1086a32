//! Every key of the format, once. Parsing, `policy show` and the JSON Schema all read this table.

use std::path::Path;

use toml::de::DeTable;

use super::setting::{Setting, Written, unknown};
use super::{Policy, PolicyError, Problem, RuleKind, Source};

pub(super) struct Key {
    /// `table.key`
    pub(super) name: &'static str,
    pub(super) about: &'static str,
    pub(super) field: fn(&mut Policy) -> &mut dyn Setting,
}

const fn key(
    name: &'static str,
    field: fn(&mut Policy) -> &mut dyn Setting,
    about: &'static str,
) -> Key {
    Key { name, about, field }
}

/// Keys that steer the merging of files, and leave no value of their own.
pub(super) const VERSION: &str = "version";
pub(super) const EXTENDS: &str = "extends";
pub(super) const SANDBOX_ROOT: &str = "sandbox_root";
pub(super) const UNHIDE: &str = "files.unhide";
pub(super) const UNPROTECT: &str = "files.unprotect";
/// In this order, since a pattern that is no longer hidden may be protected again.
pub(super) const LIFTS: [(&str, RuleKind); 2] =
    [(UNHIDE, RuleKind::Hide), (UNPROTECT, RuleKind::Protect)];

pub(super) const PLAYGROUND_ROOT: &str = "playground_root";

pub(super) const TABLES: [&str; 7] =
    ["files", "shell", "network", "limits", "checkpoints", "audit", "tenant"];

#[rustfmt::skip]
pub(super) static KEYS: &[Key] = &[
    key(PLAYGROUND_ROOT, |p| &mut p.playground_root, "The root, unless the command line names one."),

    key("files.read_only", |p| &mut p.files.read_only, "Nothing in the roots can be changed, and the tools that write are unlisted."),
    key("files.hide", |p| &mut p.files.rules.hide, "Absent to the file tools; contents unreachable in the shell."),
    key("files.protect", |p| &mut p.files.rules.protect, "Readable, but can't be changed, removed or renamed away."),
    key("files.append_only", |p| &mut p.files.rules.append_only, "Takes append_file and no other change."),
    key("files.ask", |p| &mut p.files.ask, "A file tool that writes a protected path asks the user."),
    key("files.sync", |p| &mut p.files.sync, "Flush each write to the disk before replying."),

    key("shell.enabled", |p| &mut p.shell.enabled, "Offer a shell."),
    key("shell.isolation", |p| &mut p.shell.isolation, "\"landlock\" does without namespaces, and is weaker."),
    key("shell.toolchains", |p| &mut p.shell.toolchains, "Show the user's toolchains and package stores. The host's never change."),
    key("shell.read", |p| &mut p.shell.read, "More host paths that the shell may read."),
    key("shell.write", |p| &mut p.shell.write, "More host paths that the shell may change."),
    key("shell.devices", |p| &mut p.shell.devices, "Devices under /dev that a session may use, as globs."),
    key("shell.pass_env", |p| &mut p.shell.pass_env, "The server's variables that a session gets."),
    key("shell.env", |p| &mut p.shell.env, "Variables to set in each session."),
    key("shell.programs", |p| &mut p.shell.programs, "Programs that the shell can run wherever they are installed."),
    key("shell.login_files", |p| &mut p.shell.login_files, "Files of HOME that every root under this policy shares."),
    key("shell.files", |p| &mut p.shell.files, "Files to make in a session's /etc, or in a HOME that lacks them."),

    key("network.allow", |p| &mut p.network.allow, "Hosts that a session may reach through the proxy."),
    key("network.ask", |p| &mut p.network.ask, "Hosts that the user is asked for, in the syntax of allow."),
    key("network.publish", |p| &mut p.network.publish, "A session's ports to offer on the host's loopback."),
    key("network.credentials", |p| &mut p.network.credentials, "The server's variables that the proxy sends to one host; a session sees a placeholder."),
    key("network.rules", |p| &mut p.network.rules, "A host that has rules gets only the methods, paths and pushes that one of them permits."),

    key("limits.memory", |p| &mut p.limits.memory, "Memory of all sessions together."),
    key("limits.processes", |p| &mut p.limits.processes, "Processes and threads of all sessions together."),
    key("limits.cpus", |p| &mut p.limits.cpus, "Cores' worth of time for all sessions together."),
    key("limits.disk", |p| &mut p.limits.disk, "Space for the roots and HOME."),
    key("limits.file_size", |p| &mut p.limits.file_size, "The largest file that may be written."),
    key("limits.sessions", |p| &mut p.limits.sessions, "Sessions open at once."),
    key("limits.jobs", |p| &mut p.limits.jobs, "Jobs kept a session."),
    key("limits.job_output", |p| &mut p.limits.job_output, "Output kept a job."),
    key("limits.reply", |p| &mut p.limits.reply, "The largest reply of a tool."),
    key("limits.idle", |p| &mut p.limits.idle, "How long a detached session with no running job lasts."),

    key("checkpoints.exclude", |p| &mut p.checkpoints.exclude, "Paths that checkpoints leave out."),
    key("checkpoints.budget", |p| &mut p.checkpoints.budget, "Space for all checkpoints of these roots."),
    key("checkpoints.keep", |p| &mut p.checkpoints.keep, "How many checkpoints are kept."),
    key("checkpoints.at_start", |p| &mut p.checkpoints.at_start, "Save the roots as they were found, before the first change."),
    key("checkpoints.before_exec", |p| &mut p.checkpoints.before_exec, "Take a checkpoint before every command."),

    key("audit.enabled", |p| &mut p.audit.enabled, "Write the audit log."),

    key("tenant.pile_seed", |p| &mut p.tenant.pile_seed, "A file that each new tenant's pile starts as."),
    key("tenant.shared_pile", |p| &mut p.tenant.shared_pile, "Add one pile that the tenants share."),
    key("tenant.ports", |p| &mut p.tenant.ports, "Let the gateway reach the servers in a sandbox of the API."),
    key("tenant.worker", |p| &mut p.tenant.worker, "Another MCP server that the tenant's route leads to."),
];

pub(super) fn find(name: &str) -> Option<&'static Key> {
    KEYS.iter().find(|key| key.name == name)
}

/// Everything that may be written to the left of `=`, or between brackets.
pub(super) fn valid_names() -> impl Iterator<Item = &'static str> {
    let steering = [VERSION, EXTENDS, SANDBOX_ROOT, UNHIDE, UNPROTECT];
    KEYS.iter().map(|key| key.name).chain(steering).chain(TABLES)
}

/// One file's settings under their dotted names, once its version is known to be ours.
pub(super) fn flatten<'a>(
    document: &'a DeTable<'a>,
    source: &'a Source,
    home: Option<&'a Path>,
) -> Result<Vec<Written<'a>>, PolicyError> {
    let written = |key, value| Written { key, value, source, home };
    let version = document.get(VERSION).map(|value| written(VERSION, value));
    if let Some(version) = version.filter(|version| version.integer() != Some(1)) {
        return Err(version.error(Problem::Version));
    }
    let known = |at, name: &str| {
        valid_names()
            .find(|valid| *valid == name)
            .ok_or_else(|| unknown(source, at, name, valid_names()))
    };
    let mut settings: Vec<Written<'a>> = Vec::new();
    for (name, value) in document {
        // A quoted "files.hide" is one key to TOML, and could repeat the one in its table.
        if name.get_ref().contains('.') {
            return Err(unknown(source, name, name.get_ref(), TABLES.into_iter()));
        }
        let outer = written(known(name, name.get_ref())?, value);
        if !TABLES.contains(&outer.key) {
            settings.push(outer);
            continue;
        }
        for (name, value) in outer.table("a table")? {
            let dotted = format!("{}.{}", outer.key, name.get_ref());
            settings.push(written(known(name, &dotted)?, value));
        }
    }
    version.ok_or_else(|| source.location(0).error(Problem::NoVersion))?;
    Ok(settings)
}
