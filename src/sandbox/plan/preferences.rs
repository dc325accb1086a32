//! The user's settings for git, cargo and Go. Their files also hold tokens, so a session never sees
//! one: it gets a copy of the keys that are listed.

use std::path::{Path, PathBuf};

use super::data::{Environment, Files, Plan};
use super::grants::GrantSet;
use super::stores::locate;
use crate::audit::may_hold_secret;
use crate::egress::git_remotes;
use crate::git::settings::{self, Settings};
use crate::git::{private, worktree};
use crate::policy::Isolation;

/// Cargo reads `.cargo/config.toml` in every folder above a project, so this one holds for all.
const CARGO_CONFIG: &str = "/.cargo/config.toml";
/// Tables, or keys in them. `*` stands for any name.
#[rustfmt::skip]
const CARGO_KEYS: &[&str] = &[
    "alias", "profile", "target", "term", "resolver", "cargo-new", "build.jobs", "build.target",
    "build.rustflags", "build.rustdocflags", "build.incremental",
];
/// They say under which names the fetched crates are kept. With a network, they would send cargo to
/// a host that the policy may not allow.
const OFFLINE_CARGO_KEYS: [&str; 2] = ["source", "registries.*.index"];

const GO_KEYS: [&str; 6] =
    ["GOPRIVATE", "GONOSUMDB", "GONOPROXY", "GOFLAGS", "GOEXPERIMENT", "CGO_ENABLED"];

/// The session's /etc/gitconfig, and the files that it names.
pub(super) fn git(plan: &Plan, grants: &mut GrantSet, user: &Settings) -> Files {
    user.files().for_each(|file| drop(grants.depend_on(&file)));
    let mut name = |list: settings::List, ours: &str, more: String| {
        // If the agent could write the file that names the list, it could name any file at all.
        let theirs = user.list(list, |origin| grants.trusted(origin).is_some());
        let mut text = theirs.as_ref().and_then(|it| grants.read(it)).unwrap_or_default();
        let path = match plan.policy.shell.isolation {
            _ if text.is_empty() && more.is_empty() => None,
            Isolation::Full => Some(PathBuf::from(ours)),
            // There is no /etc of our own, and no hidden file to add to the list.
            Isolation::Landlock => theirs.and_then(|it| grants.offer(&it)),
        };
        text.extend(format!("\n{more}").bytes());
        (path, (PathBuf::from(ours), text))
    };
    let hidden = settings::hidden_lines(&plan.root, &plan.policy);
    let (ignore, ignore_file) = name(settings::IGNORE, "/etc/gitignore", hidden);
    let (attributes, attributes_file) =
        name(settings::ATTRIBUTES, "/etc/gitattributes", String::new());
    let mut config = user.for_a_session(ignore.as_deref(), attributes.as_deref());
    config.extend(worktree::settings(&plan.root).bytes());
    config.extend(git_remotes::settings(&plan.policy.network).bytes());
    if cfg!(target_os = "linux") && plan.policy.shell.isolation == Isolation::Full {
        config.extend(private::include().bytes());
    }
    vec![ignore_file, attributes_file, (settings::CONFIG.into(), config)]
}

pub(super) fn cargo(plan: &Plan, grants: &mut GrantSet) -> Option<(PathBuf, Vec<u8>)> {
    let text = grants.read(&locate(".cargo/config.toml")?)?;
    let text =
        String::from_utf8(text).ok().filter(|_| plan.policy.shell.isolation == Isolation::Full)?;
    let offline = OFFLINE_CARGO_KEYS.iter().filter(|_| plan.policy.network.is_closed());
    let keys: Vec<Vec<&str>> =
        CARGO_KEYS.iter().chain(offline).map(|it| it.split('.').collect()).collect();
    let mut config: toml::Table = text.parse().ok()?;
    keep_listed(&mut config, &keys.iter().map(Vec::as_slice).collect::<Vec<_>>());
    Some((Path::new(CARGO_CONFIG).into(), config.to_string().into_bytes()))
}

/// An empty key stands for all that is left.
fn keep_listed(table: &mut toml::Table, keys: &[&[&str]]) {
    table.retain(|name, value| {
        let below = keys.iter().filter_map(|key| match key {
            [] => Some(*key),
            [first, rest @ ..] => [name, "*"].contains(first).then_some(rest),
        });
        let below: Vec<_> = below.collect();
        match value {
            toml::Value::Table(inner) => {
                keep_listed(inner, &below);
                !inner.is_empty()
            }
            _ => {
                below.iter().any(|it| it.is_empty()) && !may_hold_token(&format!("{name} {value}"))
            }
        }
    });
}

/// Some private registries take their token as a part of the index's URL, with no name beside it.
fn may_hold_token(text: &str) -> bool {
    const SHORTEST_TOKEN: usize = 16;
    let after_host =
        text.split_once("://").and_then(|it| it.1.split_once('/')).unwrap_or_default().1;
    let mut words = after_host.split(['/', '.']);
    may_hold_secret(text) || words.any(|it| it.len() >= SHORTEST_TOKEN || it.contains('?'))
}

/// What `go env -w` has saved.
pub(super) fn go(grants: &mut GrantSet) -> Environment {
    let text = locate(".config/go/env").and_then(|it| grants.read(&it)).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let settings = text.lines().filter_map(|line| line.split_once('='));
    let listed = settings.filter(|(name, value)| GO_KEYS.contains(name) && !may_hold_secret(value));
    listed.map(|(name, value)| (name.into(), value.into())).collect()
}
