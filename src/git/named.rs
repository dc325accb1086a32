//! The paths that a repository's effective configuration names, and that git reads settings from or
//! runs: includes, `core.hooksPath`, and the scripts of filters, drivers and the like.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::config::{Config, Key, MAX_BYTES};
use super::layout::{ControlFile, DOT_GIT, parse_path};
use super::{ambient, rebase};
use crate::policy::{Rule, RuleKind};
use crate::root::{GitRules, Literal, Lookup, RealPath, Root};

/// Git allows ten levels of includes, each with any number of files.
const MAX_FILES: usize = 64;

/// The last part of each key whose value is a command, by git-config(1).
#[rustfmt::skip]
const COMMANDS: &[&str] = &[
    "alternaterefscommand", "askpass", "cccmd", "clean", "cmd", "command", "defaultkeycommand",
    "difffilter", "driver", "editor", "external", "fsmonitor", "gitproxy", "headercmd", "helper",
    "packobjectshook", "pager", "process", "program", "receivepack", "sendmailcmd", "smudge",
    "sshcommand", "textconv", "tocmd", "uploadpack",
];

/// By githooks(5). Needed only where the hooks' folder is the work tree itself.
#[rustfmt::skip]
const HOOKS: &[&str] = &[
    "applypatch-msg", "commit-msg", "post-applypatch", "post-checkout", "post-commit",
    "post-index-change", "post-merge", "post-rewrite", "pre-applypatch", "pre-auto-gc", "pre-commit",
    "pre-merge-commit", "pre-push", "pre-rebase", "prepare-commit-msg", "reference-transaction",
    "sendemail-validate",
];

type ReadFile<'a> = &'a dyn Fn(&Path) -> Option<Vec<u8>>;

pub(super) const RULES: GitRules = GitRules { named: named_from_inside, for_git_alone };

/// Protects what git's configuration names in the roots, from now on.
///
/// Call it before the process is confined. Files outside the roots, such as `~/.gitconfig` or those
/// of a repository above a root, are read only now.
pub(crate) fn protect_named(root: &mut Root) {
    root.protect_indirectly(RULES);
    let mut named = Vec::new();
    for dir in root.paths().filter(|dir| protects_config(root, dir)) {
        let top = ambient::work_tree_of(dir).unwrap_or(dir);
        let found = named_by(top, ambient::config_files().collect(), &ambient::read_file);
        named.extend(found.into_iter().flat_map(|it| {
            let target = RealPath::of(&it.path);
            let on_the_way = target.links.into_iter().map(|(link, _)| link).chain([target.real]);
            on_the_way
                .filter(|path| !dir.starts_with(path))
                .map(move |path| (path, it.rule.clone()))
        }));
    }
    for (path, rule) in named {
        if root.rule(&path, true).is_none() {
            root.restrict(path, rule.kind, &rule.pattern);
        }
    }
}

fn named_from_inside(root: &Root, top: &Path) -> Vec<Literal> {
    let read = |path: &Path| {
        let (file, _) = root.resolve(path, Lookup::Target).ok()?.open_file().ok()?;
        let mut bytes = Vec::new();
        file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).ok().map(|_| bytes)
    };
    let has_git =
        root.resolve(&top.join(DOT_GIT), Lookup::Entry).is_ok_and(|it| it.kind().is_some());
    if has_git && protects_config(root, top) {
        named_by(top, Vec::new(), &read)
    } else {
        Vec::new()
    }
}

/// In the shell, the guard disarms these files after git has written them.
fn for_git_alone(root: &Root, path: &Path) -> Option<Rule> {
    let folder = path.ancestors().find(|it| rebase::is_state_folder(it))?;
    rebase::is_guarded(root, folder).then(|| protected(path.into(), "the state of a rebase").rule)
}

/// A policy that lets the agent write git's configuration gains nothing by protecting more.
fn protects_config(root: &Root, top: &Path) -> bool {
    root.rule(&top.join(DOT_GIT).join(ControlFile::Config.name()), false).is_some()
}

/// For the work tree `top`, with `files` read before its own configuration.
fn named_by(top: &Path, files: Vec<PathBuf>, read: ReadFile) -> Vec<Literal> {
    let follow = |folder: &Path, name: &OsStr, prefix| {
        Some(folder.join(parse_path(read(&folder.join(name))?, prefix)?))
    };
    let own = follow(top, DOT_GIT.as_ref(), "gitdir: ").unwrap_or(top.join(DOT_GIT));
    let common = follow(&own, ControlFile::Commondir.name(), "").unwrap_or(own.clone());
    let mut named = vec![
        protected(common.join(ControlFile::Hooks.name()), "git's hooks"),
        protected(own.join(ControlFile::Commondir.name()), "git's configuration"),
    ];
    let own_files =
        [common.join(ControlFile::Config.name()), own.join(ControlFile::WorktreeConfig.name())];
    let mut files: Vec<_> = files.into_iter().chain(own_files).collect();
    for next in 0..MAX_FILES {
        let Some(file) = files.get(next).cloned() else { break };
        let config = read(&file).and_then(|text| Config::parse(&text).ok()).unwrap_or_default();
        for (key, value) in config.entries() {
            let Some(value) = value else { continue };
            let by_key = |path| protected(path, &format!("named by git's {key}"));
            if is_include(key) {
                // Whatever the condition: the agent can make one true, by changing the branch.
                let included = expand(file.parent().unwrap_or(top), value);
                files.extend(included.filter(|it| !files.contains(it)));
            } else if is_folder_of_hooks(key) {
                match expand(top, value) {
                    Some(folder) if top.starts_with(&folder) => {
                        named.extend(HOOKS.iter().map(|hook| by_key(folder.join(hook))));
                    }
                    folder => named.extend(folder.map(by_key)),
                }
            } else if COMMANDS.contains(&key.name.as_str()) || key.section == "pager" {
                let words = value.split(|byte| b" \t\n\"'!;&|<>()=".contains(byte));
                // The program itself may be missing on this branch. Its arguments may be anything.
                for (index, word) in words.filter(|word| !word.is_empty()).enumerate() {
                    let is_program = index == 0 && word.contains(&b'/');
                    // Git runs it at the top of the work tree.
                    let script = expand(top, word).filter(|path| path.starts_with(top));
                    named.extend(
                        script.filter(|path| is_program || read(path).is_some()).map(by_key),
                    );
                }
            }
        }
        named.push(protected(file, "part of git's configuration"));
    }
    named
}

fn is_include(key: &Key) -> bool {
    key.name == "path" && ["include", "includeif"].contains(&key.section.as_str())
}

/// `git init` copies a template's hooks and configuration into each new repository.
fn is_folder_of_hooks(key: &Key) -> bool {
    [("core", "hookspath"), ("init", "templatedir")].contains(&(&key.section, &key.name))
}

fn expand(base: &Path, value: &[u8]) -> Option<PathBuf> {
    let path = Path::new(OsStr::from_bytes(value));
    match path.strip_prefix("~") {
        Ok(rest) => Some(std::env::home_dir()?.join(rest)),
        Err(_) => (!value.is_empty()).then(|| base.join(path)),
    }
}

fn protected(path: PathBuf, reason: &str) -> Literal {
    Literal { path, rule: Rule { kind: RuleKind::Protect, pattern: format!("({reason})").into() } }
}
