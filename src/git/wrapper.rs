//! A script that stands before git on a session's PATH, where the sandbox would mislead git.
//!
//! It runs with the session's rights, and an agent can go round it, so nothing is enforced here.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::ambient;
use super::layout::{DOT_GIT, is_git_folder};
use crate::policy::{Policy, RuleKind};
use crate::root::{Lookup, Root};

const FOLDER: &str = "/etc/git-wrapper";

/// The roots that lie in a repository of which the sessions see only that part.
pub(super) fn partial_roots(root: &Root) -> Vec<PathBuf> {
    let is_partial = |path: &&Path| {
        let above = path.parent().filter(|above| !root.is_layered && !root.contains(above));
        // A linked worktree's git folder is among the plan's roots.
        !is_git_folder(path) && above.is_some_and(ambient::is_in_repository)
    };
    root.paths().filter(is_partial).map(Path::to_owned).collect()
}

pub(super) fn has_dot_git(root: &Root, folder: &Path) -> bool {
    root.resolve(&folder.join(DOT_GIT), Lookup::Entry).is_ok_and(|it| it.kind().is_some())
}

/// Gives the script, and puts it on the PATH, if these roots need it.
pub(crate) fn install(
    root: &Root,
    policy: &Policy,
    environment: &mut BTreeMap<OsString, OsString>,
) -> Option<(PathBuf, Vec<u8>)> {
    // A pattern is relative to a root, which needn't be the repository's top. Its last name matches
    // too much, and the script keeps only the files that are masked.
    let last_names = policy.files.rules.hide_lines();
    let last_names = last_names.filter_map(|it| it.rsplit('/').find(|name| !name.is_empty()));
    let hidden = root.literals().iter().filter(|it| it.rule.kind == RuleKind::Hide);
    let literal_names = hidden.filter_map(|it| it.path.file_name()?.to_str());
    let names: BTreeSet<&str> = last_names.chain(literal_names).collect();
    let mut partial = partial_roots(root);
    partial.retain(|path| !has_dot_git(root, path));
    if names.is_empty() && partial.is_empty() {
        return None;
    }

    let excludes: String = names.iter().map(|name| format!(" -x {}", quote(name))).collect();
    let is_same = |path: &PathBuf| format!("[ \"$1\" -ef {} ] || ", quote(&path.to_string_lossy()));
    let script = format!(
        "#!/bin/sh\nwith_hidden_names() {{ \"$@\"{excludes}; }}\nis_partial_root() {{ {}false; }}\n{}",
        partial.iter().map(is_same).collect::<String>(),
        include_str!("wrapper.sh"),
    );
    let path = environment.entry("PATH".into()).or_default();
    *path = [FOLDER.as_ref(), path.as_os_str()].join(":".as_ref());
    if !partial.is_empty() {
        // `cargo new` makes its repository with libgit2, unless it sees that it is in one.
        environment.entry("CARGO_CARGO_NEW_VCS".into()).or_insert("none".into());
    }
    Some((Path::new(FOLDER).join("git"), script.into_bytes()))
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
