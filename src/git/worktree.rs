//! A root that is a linked worktree can't commit without its repository, which lies outside.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::io::Read;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;

use crate::policy::{Policy, RuleKind};
use crate::root::{Folder, Root};

const LABEL: &str = "(the repository of this worktree)";
/// Git runs what these name. They are protected as they would be in a `.git` inside the root.
const RUNS_CODE: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];
/// These are the other worktrees', and always protected.
const NOT_OURS: [&str; 3] = ["HEAD", "index", "modules"];

/// The roots as the shell has them: with each linked worktree's repository as one more.
pub(crate) fn with_its_repository(
    root: &Root,
    policy: &Policy,
    own_files: &[PathBuf],
    writable: &[PathBuf],
) -> Root {
    // The agent could have forged a repository in any of these, or would reach our files in it.
    let is_apart = |repository: &Path| {
        let overlaps = |it: &PathBuf| it.starts_with(repository) || repository.starts_with(it);
        !own_files.iter().chain(writable).any(overlaps)
    };
    let links = root.dirs().iter().filter_map(|dir| Some((dir, repository_of(root, dir)?)));
    let links: Vec<_> = links.filter(|(_, (repository, _))| is_apart(repository.path())).collect();
    let repositories = links.iter().map(|(_, (repository, _))| repository.clone());
    let others = root.dirs().iter().skip(1).cloned().chain(repositories).collect();
    let mut wider = Root::new(root.dirs()[0].clone(), others, Vec::new(), None, policy);
    for literal in root.literals() {
        wider.restrict(literal.path.clone(), literal.rule.kind, &literal.rule.pattern);
    }
    for (worktree, (repository, own)) in &links {
        let is_protected =
            |name: &&&str| root.rule(&worktree.path().join(".git").join(name), true).is_some();
        let code = RUNS_CODE.iter().filter(is_protected);
        let code = code.flat_map(|name| [repository.path().join(name), own.join(name)]);
        let worktrees =
            std::fs::read_dir(repository.path().join("worktrees")).into_iter().flatten();
        let others = worktrees.flatten().map(|entry| entry.path());
        let others = others.filter(|path| links.iter().all(|(_, (_, own))| own != path));
        let fixed = NOT_OURS
            .iter()
            .map(|name| repository.path().join(name))
            .chain([own.join("gitdir"), own.join("modules")]);
        for path in code.chain(others).chain(fixed) {
            wider.restrict(path, RuleKind::Protect, LABEL);
        }
    }
    wider
}

/// The repository, and this worktree's folder in it.
///
/// The agent can rewrite the `.git` file, so its word is not enough: the repository, which the
/// agent can't reach yet, must name this worktree in return.
fn repository_of(root: &Root, worktree: &Folder) -> Option<(Folder, PathBuf)> {
    let named = first_line(worktree, ".git")?;
    let own = worktree.path().join(named.strip_prefix("gitdir: ")?).canonicalize().ok()?;
    let repository = own.parent().filter(|it| it.ends_with("worktrees"))?.parent()?;
    if root.contains(&own) || root.dirs().iter().any(|dir| is_a_workplace(repository, dir.path())) {
        return None;
    }
    let open = |path: &Path| {
        let dir = Dir::open_ambient_dir(path, cap_std::ambient_authority()).ok()?;
        Some(Folder::new(dir, path.to_owned()))
    };
    let named_back = own.join(first_line(&open(&own)?, "gitdir")?);
    let is_ours = named_back.ends_with(".git")
        && named_back.parent()?.canonicalize().ok()? == worktree.path();
    // By its name too: an earlier, wider run could have dressed up any folder as one.
    let name = repository.file_name()?.as_encoded_bytes();
    let is_repository = (name.ends_with(b".git") || name == b".bare")
        && ["HEAD", "objects", "config"].iter().all(|it| repository.join(it).exists());
    (is_ours && is_repository).then_some((open(repository)?, own))
}

/// A bare repository may have its worktrees inside it, and the others' files are not ours.
fn is_a_workplace(repository: &Path, root: &Path) -> bool {
    root.starts_with(repository)
}

fn first_line(folder: &Folder, name: &str) -> Option<String> {
    let mut text = String::new();
    folder.open_file(name.as_ref()).ok()?.0.take(4096).read_to_string(&mut text).ok()?;
    Some(text.lines().next()?.to_owned())
}
