//! Refuses settings that are valid alone, but that others make void or unenforceable.
//!
//! A file answers for its own changes: it may switch off what it inherits.

use std::collections::BTreeMap;

use super::hosts::HostPattern;
use super::{Isolation, Location, Network, Policy, PolicyError, Problem, RuleKind, Rules};

/// Below these, a reply or a job's output has no room for the notice of what was cut.
const LEAST_OUTPUT: u64 = 1024;

/// Where each key was last changed.
pub(super) type Changes = BTreeMap<&'static str, Location>;

pub(super) fn check(policy: &Policy, changes: &Changes) -> Result<(), PolicyError> {
    for (&key, location) in changes {
        if let Some(problem) = problem_with(policy, key, &location.file) {
            return Err(location.clone().error(problem));
        }
    }
    Ok(())
}

/// What is wrong with `file` having changed `key`.
fn problem_with(policy: &Policy, key: &'static str, file: &str) -> Option<Problem> {
    if let Some(because) = voided(policy, key) {
        return Some(Problem::NoEffect { key, because });
    }
    let too_small =
        |bytes| (bytes < LEAST_OUTPUT).then_some(Problem::TooSmall { key, least: "1KiB" });
    let specific = match key {
        "files.protect" => shadowed(&policy.files.rules, RuleKind::Protect, file),
        "files.append_only" => shadowed(&policy.files.rules, RuleKind::AppendOnly, file),
        "limits.reply" => too_small(policy.limits.reply),
        "limits.job_output" => too_small(policy.limits.job_output),
        "shell.env" | "shell.pass_env" => variable_twice(policy),
        "network.credentials" => variable_twice(policy).or_else(|| unreachable(&policy.network)),
        "network.rules" => rule_without_host(&policy.network),
        "network.allow" | "network.ask" | "network.publish" => loopback_conflict(&policy.network),
        _ => None,
    };
    specific.or_else(|| {
        let unenforceable = needs_namespaces(policy)?;
        [unenforceable, "shell.isolation", "shell.enabled"]
            .contains(&key)
            .then_some(Problem::NeedsNamespaces { key: unenforceable })
    })
}

/// Why `key` has no effect in this policy, if it has none.
pub(super) fn voided(policy: &Policy, key: &str) -> Option<&'static str> {
    let (table, name) = key.split_once('.')?;
    match (table, name) {
        ("files", "protect" | "unprotect" | "append_only" | "ask" | "sync")
        | ("checkpoints", "at_start" | "before_exec")
            if policy.files.read_only =>
        {
            Some("`files.read_only` is true")
        }
        ("shell", "enabled") => None,
        ("shell" | "network", _)
        | ("checkpoints", "before_exec")
        | (
            "limits",
            "memory" | "processes" | "cpus" | "sessions" | "jobs" | "job_output" | "idle",
        ) if !policy.shell.enabled => Some("`shell.enabled` is false"),
        _ => None,
    }
}

/// The first setting that only mounts or a network namespace can hold, if there are none.
fn needs_namespaces(policy: &Policy) -> Option<&'static str> {
    if policy.shell.isolation == Isolation::Full || !policy.shell.enabled {
        return None;
    }
    let rules = [RuleKind::Hide, RuleKind::Protect, RuleKind::AppendOnly]
        .map(|kind| (kind.key(), policy.files.rules.has(kind)));
    let network = [
        ("shell.files", policy.shell.files.in_etc().next().is_some()),
        ("network.allow", !policy.network.allow.is_empty()),
        ("network.ask", !policy.network.ask.is_empty()),
        ("network.publish", !policy.network.publish.is_empty()),
        ("network.credentials", !policy.network.credentials.is_empty()),
    ];
    let mut settings = rules.into_iter().chain(network);
    settings.find_map(|(key, is_set)| is_set.then_some(key))
}

/// A pattern that `file` gives to `kind`, and that a stricter list has too.
fn shadowed(rules: &Rules, kind: RuleKind, file: &str) -> Option<Problem> {
    let mut own =
        rules.patterns().filter(|(listed, own)| *listed == kind && *own.location.file == *file);
    own.find_map(|(_, own)| {
        let (stricter, _) = rules.patterns().find(|(other, twin)| *other < kind && *twin == own)?;
        let pattern = own.text.to_string();
        Some(Problem::Shadowed { pattern, key: kind.key(), stricter: stricter.key() })
    })
}

/// A variable has one origin. Above all, `pass_env` must not carry a credential inside.
fn variable_twice(policy: &Policy) -> Option<Problem> {
    let shell = &policy.shell;
    let twice =
        |name: &String, key, other| Problem::VariableTwice { name: name.clone(), key, other };
    for name in policy.network.credentials.iter().map(|c| &c.env) {
        if shell.pass_env.contains(name) {
            return Some(twice(name, "network.credentials", "shell.pass_env"));
        }
        if shell.env.contains_key(name) {
            return Some(twice(name, "network.credentials", "shell.env"));
        }
        if policy.network.credentials.iter().any(|it| it.url_env.as_ref() == Some(name)) {
            return Some(twice(name, "env", "url_env"));
        }
    }
    let name = shell.pass_env.iter().find(|n| shell.env.contains_key(*n))?;
    Some(twice(name, "shell.pass_env", "shell.env"))
}

fn unreachable(network: &Network) -> Option<Problem> {
    let mut hosts = network.credentials.iter().map(|credential| &credential.host);
    let host = hosts.find(|host| !network.allow.iter().any(|allowed| allowed.covers(host)))?;
    let host = host.to_string();
    Some(Problem::CredentialUnreachable { host })
}

fn rule_without_host(network: &Network) -> Option<Problem> {
    let mut hosts = network.rules.iter().map(|rule| &rule.host);
    let host = hosts.find(|host| !network.allow.iter().any(|allowed| allowed.covers(host)))?;
    Some(Problem::RuleUnreachable { host: host.to_string() })
}

pub(super) fn loopback_conflict(network: &Network) -> Option<Problem> {
    let loopback = network.reachable().filter_map(HostPattern::loopback);
    let ports: Vec<u16> = loopback.map(|address| address.port()).collect();
    if let Some(&port) = network.publish.iter().find(|port| ports.contains(port)) {
        return Some(Problem::PortTwice { port });
    }
    network.reachable().find_map(|entry| {
        let host = entry.to_string();
        let listed = entry.port().is_some_and(|port| ports.contains(&port));
        (host.split(':').next() == Some("localhost") && !listed)
            .then_some(Problem::Localhost { host })
    })
}
