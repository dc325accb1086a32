//! The programs of `shell.programs`, each with what it needs to start, wherever it is installed.
//!
//! Only code is granted: a program, its interpreter, the program that it wraps, and the packages
//! around it. An agent's installation often lies in the folder that has its login and transcripts.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::data::Plan;
use super::grants::GrantSet;
use super::{stores, toolchains};
use crate::sandbox::ambient;

/// A wrapper is a few lines. Of a longer script, only this much is searched for paths.
const SCRIPT_START: u64 = 16 << 10;
const ELF: &[u8] = b"\x7fELF";
/// Wrappers and interpreters, for all programs together.
const MAX_PROGRAMS: usize = 64;
/// How a wrapper spells its own folder. The first is npm's and pnpm's.
const OWN_FOLDER: [&str; 4] = ["$basedir", "$(dirname $0)", "$(dirname -- $0)", "${0%/*}"];

struct Search<'a> {
    grants: &'a mut GrantSet,
    search_path: Vec<PathBuf>,
    seen: BTreeSet<PathBuf>,
    /// Where a session has to find a program by its name.
    folders: Vec<PathBuf>,
}

/// Gives the folders that a session's PATH must have. A program that is missing is left out.
pub(super) fn offer(plan: &Plan, grants: &mut GrantSet) -> Vec<PathBuf> {
    let mut search_path = ambient::search_path();
    search_path.extend(stores::locate(".local/bin"));
    let mut search = Search { grants, search_path, seen: BTreeSet::new(), folders: Vec::new() };
    for name in plan.policy.shell.programs.iter().map(|it| &it.0) {
        if !name.contains('/') {
            search.offer_named(name);
            // `playground run -- /opt/agent/claude` names another copy of it.
            let command = plan.command.first().map(Path::new).filter(|it| it.ends_with(name));
            let command = command.filter(|it| *it != Path::new(name));
            command.and_then(|it| search.offer(&std::path::absolute(it).ok()?));
        } else if let Some(path) = expand(name, None) {
            search.offer_on_path(&path);
        }
    }
    search.folders
}

impl Search<'_> {
    fn offer_named(&mut self, name: &str) {
        let paths: Vec<_> = self.search_path.iter().map(|folder| folder.join(name)).collect();
        paths.iter().find_map(|path| self.offer_on_path(path));
    }

    fn offer_on_path(&mut self, path: &Path) -> Option<()> {
        self.offer(path)?;
        self.folders.extend(path.parent().map(Path::to_owned));
        Some(())
    }

    /// Nothing is granted, and nothing read, that the agent could have written or linked there.
    fn offer(&mut self, path: &Path) -> Option<()> {
        let real = self.grants.depend_on(path)?;
        let is_executable = ambient::metadata(&real).filter(|it| it.is_file())?.mode() & 0o111 != 0;
        let start = ambient::read_start(&real, SCRIPT_START).unwrap_or_default();
        // Some filesystems mark every file executable, and a wrapper may name a file of settings.
        let is_program = is_executable && (start.starts_with(b"#!") || start.starts_with(ELF));
        let packages = real.ancestors().filter(|it| it.ends_with("node_modules")).last();
        if !is_program && packages.is_none() {
            return None;
        }
        self.grants.offer(path)?;
        if self.seen.len() == MAX_PROGRAMS || !self.seen.insert(real.clone()) {
            return Some(());
        }
        let folder = real.parent()?;
        match packages {
            // Its dependencies and the package for this platform lie anywhere in the outermost.
            Some(packages) => self.offer_folder(packages),
            // An update puts the next version there, and turns the link to it.
            None if folder.ends_with("versions") => self.offer_folder(folder),
            None => self.offer_installation(&real),
        }
        if let Some(script) = start.strip_prefix(b"#!") {
            self.offer_what_it_runs(&String::from_utf8_lossy(script), path, folder);
        }
        Some(())
    }

    fn offer_folder(&mut self, real: &Path) {
        if !self.grants.is_too_broad(real) {
            self.grants.offer(real);
        }
    }

    /// The usual folders of code, and what is named after the program, as `codex-resources` is.
    fn offer_installation(&mut self, program: &Path) {
        let Some((folder, name)) = program.parent().zip(program.file_name()) else { return };
        toolchains::offer_installation(self.grants, folder);
        let prefix = folder.parent().filter(|_| folder.ends_with("bin"));
        // It is every program's, and `~/.local/codex-work` may be a second account.
        let prefix = prefix.filter(|it| !it.ends_with(".local"));
        let start = [name.as_encoded_bytes(), b"-"].concat();
        for place in prefix.into_iter().chain([folder]) {
            if self.grants.shows(place) || self.grants.is_too_broad(place) {
                continue;
            }
            for entry in self.grants.entries(place) {
                let is_its = entry.file_name().as_encoded_bytes().starts_with(&start);
                let is_compiled =
                    || ambient::read_start(&entry.path(), ELF.len() as u64).as_deref() == Some(ELF);
                match entry.file_type() {
                    Ok(kind) if !is_its || kind.is_symlink() => {}
                    // Beside it only compiled helpers: a script such as `claude-work` may set a key.
                    _ if place == folder && is_compiled() => _ = self.offer(&entry.path()),
                    Ok(kind) if place != folder && kind.is_dir() => {
                        self.offer_folder(&entry.path())
                    }
                    _ => {}
                }
            }
        }
    }

    /// `script` starts after `#!`, and was found as `spelled`, which leads into `folder`.
    fn offer_what_it_runs(&mut self, script: &str, spelled: &Path, folder: &Path) {
        let (first, rest) = script.split_once('\n').unwrap_or((script, ""));
        let mut words = first.split_whitespace().filter(|it| !it.starts_with('-'));
        let Some(mut interpreter) = words.next() else { return };
        if interpreter.ends_with("/env") {
            interpreter = words.find(|it| !it.contains('=')).unwrap_or(interpreter);
        }
        self.offer_word(interpreter, folder);
        if !interpreter.ends_with("sh") {
            return;
        }
        for line in rest.lines().filter(|line| !line.trim_start().starts_with('#')) {
            let words = words_of(line);
            // Only the line that hands over. Another may load a script that sets keys.
            if !words.iter().any(|it| ["exec", "$@", "${@}"].contains(&it.as_str())) {
                continue;
            }
            for word in words.iter().filter(|it| it.contains('/')) {
                for own in spelled.parent().into_iter().chain([folder]) {
                    self.offer_word(word, own);
                }
            }
            if let [exec, program, ..] = &words[..]
                && exec == "exec"
            {
                self.offer_word(program, folder);
            }
        }
    }

    fn offer_word(&mut self, word: &str, own_folder: &Path) {
        match expand(word, Some(own_folder)) {
            Some(path) => drop(self.offer(&path)),
            None if !word.contains('/') => self.offer_named(word),
            None => {}
        }
    }
}

/// A line of a shell script, without its quotes, and with one spelling for the script's own folder.
fn words_of(line: &str) -> Vec<String> {
    let line = line.replace("\"$0\"", "$0");
    let line = OWN_FOLDER.iter().fold(line, |line, it| line.replace(it, OWN_FOLDER[0]));
    let mut is_quoted = false;
    let words = line.split(|letter: char| {
        is_quoted ^= ['"', '\''].contains(&letter);
        letter.is_whitespace() && !is_quoted
    });
    words.filter(|it| !it.is_empty()).map(|it| it.replace(['"', '\''], "")).collect()
}

/// The absolute path that `word` spells, if it spells one.
fn expand(word: &str, own_folder: Option<&Path>) -> Option<PathBuf> {
    let (start, rest) = word.split_once('/')?;
    let start = match start {
        "" => "/".into(),
        "~" | "$HOME" | "${HOME}" => std::env::home_dir()?,
        _ => own_folder.filter(|_| start == OWN_FOLDER[0])?.to_owned(),
    };
    Some(start.join(rest)).filter(|it| it.is_absolute())
}
