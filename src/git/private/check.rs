//! Whether the control files that a session made are safe for the user's git.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::git::config::{Config, Key};
use crate::git::inert;
use crate::git::layout::{self, ControlFile, DOT_GIT};
use crate::policy::RuleKind;
use crate::root::{Folder, Kind, Root};

/// A folder with more is taken out whole.
const MAX_HOOKS: usize = 64;
const MAX_WORKTREES: usize = 256;

/// Hears of each name that a verdict rests on, before it is read. `None` stands for all names.
pub(super) type Watch<'w> = &'w mut dyn FnMut(&Folder, Option<&OsStr>);

/// Follows no symlink.
pub(super) fn open_folder(root: &Root, path: &Path, watch: Watch) -> io::Result<Folder> {
    let within = |top: &Folder| Some((top.clone(), path.strip_prefix(top.path()).ok()?));
    let (top, names) = root.dirs().iter().find_map(within).ok_or(ErrorKind::InvalidInput)?;
    names.iter().try_fold(top, |folder, name| {
        watch(&folder, Some(name));
        folder.open_folder(name)
    })
}

/// Git reads `config` and `hooks` only in a folder that has `objects`.
pub(super) fn is_namesake(folder: &Folder, file: ControlFile, watch: Watch) -> bool {
    layout::may_be_namesake(&folder.path().join(file.name())) && {
        watch(folder, Some("objects".as_ref()));
        is_absent(folder, "objects".as_ref())
    }
}

pub(super) fn is_present(folder: &Folder, file: ControlFile) -> bool {
    let is_folder = || folder.metadata(file.name()).is_ok_and(|it| it.is_dir());
    !is_absent(folder, file.name()) && (file != ControlFile::Pointer || !is_folder())
}

fn is_absent(folder: &Folder, name: &OsStr) -> bool {
    folder.metadata(name).is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

/// All but the samples that `git init` writes, which git never runs.
pub(super) fn hooks(folder: &Folder, watch: Watch) -> Vec<PathBuf> {
    let mut listed = || {
        let hooks = folder.open_folder(ControlFile::Hooks.name()).ok()?;
        watch(&hooks, None);
        let all = hooks.entries().ok()?.take(MAX_HOOKS + 1).collect::<io::Result<Vec<_>>>();
        let mut all = all.ok().filter(|all| all.len() <= MAX_HOOKS)?;
        all.retain(|(name, kind)| *kind != Kind::File || !name.as_bytes().ends_with(b".sample"));
        Some(all.iter().map(|(name, _)| hooks.path().join(name)).collect())
    };
    listed().unwrap_or_else(|| vec![folder.path().join(ControlFile::Hooks.name())])
}

/// The keys that may not stay in a file of the git folder `folder`.
pub(super) fn keys(root: &Root, folder: &Folder, config: &Config, watch: Watch) -> Vec<Key> {
    let mut may_stay = |key: &Key| match config.get(key) {
        [Some(path)] if *key == Key::new("core", None, "worktree") => {
            is_own_work_tree(root, folder, OsStr::from_bytes(path).as_ref(), watch)
        }
        _ => inert::may_stay(key, config),
    };
    config.settings().keys().filter(|key| !may_stay(key)).cloned().collect()
}

/// As [`keys`], for a `config.worktree`. It may override the user's own `config`, where a remote's
/// URL, say, would send their `git push` to the agent's hooks.
pub(super) fn worktree_keys(config: &Config) -> Vec<Key> {
    let mut settings = config.settings().clone();
    settings.retain(|key, values| !inert::may_copy_back(key, values, config, config));
    settings.into_keys().collect()
}

/// A submodule has `core.worktree`. The user's `git checkout` writes where that says, so it must be
/// a folder whose `.git` file leads back here, or nothing.
fn is_own_work_tree(root: &Root, git_folder: &Folder, named: &Path, watch: Watch) -> bool {
    let Some(path) = resolve(git_folder, named) else { return false };
    let is_plain = root.rule(&path, true).is_none() && !path.iter().any(|name| name == DOT_GIT);
    is_plain
        && match open_folder(root, &path, watch) {
            Ok(tree) => {
                watch(&tree, Some(DOT_GIT.as_ref()));
                pointed_at(&tree).is_some_and(|it| it == git_folder.path())
            }
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
}

/// `git sparse-checkout` turns on `extensions.worktreeConfig`, which makes git read each worktree's
/// `config.worktree`. That is inert if they are all protected, and say only what is checked out.
pub(super) fn only_makes_sparse(root: &Root, folder: &Folder, host: &Config, watch: Watch) -> bool {
    // With the extension these two would apply to every worktree.
    let core = |name| host.get(&Key::new("core", None, name));
    if !core("worktree").is_empty() || core("bare").iter().any(|it| it.as_deref() != Some(b"false"))
    {
        return false;
    }
    let records = folder.open_folder("worktrees".as_ref()).and_then(|it| Ok((it.entries()?, it)));
    let records = records
        .into_iter()
        .flat_map(|(names, parent)| names.map(move |entry| parent.open_folder(&entry?.0)));
    let (name, mut is_sparse) = (ControlFile::WorktreeConfig.name(), false);
    let mut is_inert = |folder: &Folder| {
        watch(folder, Some(name));
        let config = match Config::read(folder, name) {
            Err(error) if error.kind() == ErrorKind::NotFound => Config::default(),
            read => read.ok()?,
        };
        is_sparse |= !config.get(&Key::new("core", None, "sparsecheckout")).is_empty();
        root.rule(&folder.path().join(name), false)?;
        let may_copy = |(key, values): (_, &Vec<_>)| inert::may_copy_back(key, values, host, host);
        config.settings().iter().all(may_copy).then_some(())
    };
    let mut all = [Ok(folder.clone())].into_iter().chain(records).enumerate();
    all.all(|(count, it)| count < MAX_WORKTREES && it.ok().and_then(|it| is_inert(&it)).is_some())
        && is_sparse
}

/// Where the `.git` file in `folder` leads.
pub(super) fn pointed_at(folder: &Folder) -> Option<PathBuf> {
    resolve(folder, &layout::pointer_target(folder).ok()?)
}

/// Whether git, sent to `target` from `folder`, finds only control files that are looked after too.
pub(super) fn is_guarded(root: &Root, folder: &Folder, target: &Path, watch: Watch) -> bool {
    let found = match open_folder(root, target, watch) {
        Ok(found) => found,
        Err(error) => return error.kind() == ErrorKind::NotFound,
    };
    ControlFile::IN_GIT_FOLDER.into_iter().all(|file| {
        let is_protected = |path: &Path| {
            root.rule(path, file == ControlFile::Hooks)
                .is_some_and(|it| it.kind == RuleKind::Protect)
        };
        let (there, here) =
            (target.join(file.name()), folder.path().join(DOT_GIT).join(file.name()));
        watch(&found, Some(file.name()));
        is_absent(&found, file.name())
            || (ControlFile::of(&there).is_some() && is_protected(&there))
            || !is_protected(&here)
            // No pattern names a new record in the repository of a root that is a linked worktree.
            || match file {
                ControlFile::Commondir => has_guarded_commondir(root, folder, &found, watch),
                ControlFile::WorktreeConfig => Config::read(&found, file.name())
                    .is_ok_and(|it| it.is_plain() && worktree_keys(&it).is_empty()),
                _ => false,
            }
    })
}

/// As [`is_guarded`], for the repository to which the `commondir` in `record` sends git.
pub(super) fn has_guarded_commondir(
    root: &Root,
    folder: &Folder,
    record: &Folder,
    watch: Watch,
) -> bool {
    let repository = layout::repository_of_record(record.path());
    layout::has_own_commondir(record)
        && repository.is_some_and(|it| is_guarded(root, folder, it, watch))
}

/// A `..` after a name would go elsewhere if that name were a symlink, so there may be none.
fn resolve(from: &Folder, named: &Path) -> Option<PathBuf> {
    let (mut path, mut has_descended) = (from.path().to_owned(), false);
    for component in named.components() {
        match component {
            Component::ParentDir => (!has_descended && path.pop()).then_some(())?,
            Component::CurDir => {}
            _ => {
                path.push(component);
                has_descended = true;
            }
        }
    }
    Some(path)
}
