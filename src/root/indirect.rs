//! Paths that are protected because a protected file leads to them.
//!
//! Protecting `.vscode` is no use if it is a symlink to `cfg`, which can be written, nor protecting
//! `.git/config` if it includes another file. The user changes such files while the server runs, so
//! they are read again before each change, and whenever the guard sees one of them replaced.

use std::path::{Path, PathBuf};

use super::roots::{GitRules, Literal};
use super::{Folder, Kind, Lookup, RealPath, RealPathCache, Root, beneath};
use crate::policy::{Rule, RuleKind};

/// How far below a protected folder symlinks are looked for, as in `.claude/hooks/format.sh`.
const LINK_DEPTH: usize = 2;
/// Of the names in one protected folder, where the agent can add none.
const MAX_NAMES: usize = 1000;

impl Root {
    /// From now on, what protected symlinks lead to is protected too, and so is what `git` names.
    pub(crate) fn protect_indirectly(&mut self, git: GitRules) {
        self.git = Some(git);
        self.dirs.iter().for_each(|dir| drop(self.refresh_indirect(dir)));
    }

    /// Reads again what the protected files of `top`, a root or a work tree, lead to. Gives those paths.
    pub(crate) fn refresh_indirect(&self, top: &Folder) -> Vec<PathBuf> {
        let Some(git) = self.git.filter(|_| self.rules.has(RuleKind::Protect)) else {
            return Vec::new();
        };
        let mut pending: Vec<_> =
            (git.named)(self, top.path()).into_iter().map(|it| (it, 0)).collect();
        let is_protected = |path: &Path| {
            self.direct_rule(path, true).is_some_and(|rule| rule.kind == RuleKind::Protect)
        };
        for (name, kind) in top.entries().into_iter().flatten().flatten() {
            if kind.matches_as_folder() && self.rules.could_match_name(&name) {
                let path = top.path().join(name);
                pending.extend(is_protected(&path).then(|| (self.link_at(path), 0)));
            }
        }

        let (mut found, mut cache) = (Vec::<Literal>::new(), RealPathCache::default());
        let mut listed = Vec::new();
        while let Some((Literal { path, rule }, depth)) = pending.pop() {
            // Whoever can change a link on the way chooses where the path ends.
            let target = cache.follow(&path);
            for path in
                target.links.iter().map(|(link, _)| link).chain([&self.first_missing(&target)])
            {
                let is_new = self.contains(path) && !found.iter().any(|it| it.path == *path);
                if is_new && !top.path().starts_with(path) && self.direct_rule(path, true).is_none()
                {
                    found.push(Literal { path: path.clone(), rule: rule.clone() });
                }
            }
            if depth == LINK_DEPTH
                || top.path().starts_with(&target.real)
                || listed.contains(&target.real)
            {
                continue;
            }
            let folder = self.resolve(&target.real, Lookup::Target).and_then(|it| it.open_folder());
            let entries = folder.iter().flat_map(Folder::entries).flatten().flatten();
            for (name, kind) in entries.take(MAX_NAMES) {
                if kind == Kind::Symlink || (kind == Kind::Folder && depth + 1 < LINK_DEPTH) {
                    pending.push((self.link_at(target.real.join(name)), depth + 1));
                }
            }
            listed.push(target.real);
        }
        // What lies in a folder that was found needs no rule of its own.
        found.sort_by(|one, other| one.path.cmp(&other.path));
        found.dedup_by(|inner, outer| inner.path.starts_with(&outer.path));

        let paths = found.iter().map(|it| it.path.clone()).collect();
        let mut indirect = self.indirect.write();
        match found.is_empty() {
            true => indirect.remove(top.path()),
            false => indirect.insert(top.path().to_owned(), found),
        };
        paths
    }

    /// [`Self::refresh_indirect`] for each root and work tree that holds `path`.
    pub(crate) fn refresh_indirect_above(&self, path: &Path) {
        let within = |dir: &Folder| Some((dir.clone(), beneath(path.parent()?, dir.path())?));
        for (mut folder, names) in self.dirs.iter().filter_map(within) {
            self.refresh_indirect(&folder);
            for name in names {
                let Ok(next) = folder.open_folder(name) else { break };
                folder = next;
                if folder.metadata(".git".as_ref()).is_ok() {
                    self.refresh_indirect(&folder);
                }
            }
        }
    }

    /// Where the folders on the way are missing, a symlink could be put in the place of the first.
    fn first_missing(&self, target: &RealPath) -> PathBuf {
        let is_missing = |path: &&Path| {
            let found = self.resolve(path, Lookup::Entry);
            self.contains(path) && !found.is_ok_and(|it| it.kind().is_some())
        };
        let missing = target
            .obstacle
            .as_ref()
            .and_then(|_| target.real.ancestors().take_while(is_missing).last());
        missing.unwrap_or(&target.real).to_owned()
    }

    fn link_at(&self, path: PathBuf) -> Literal {
        let pattern =
            format!("(the target of the protected link {})", self.shorten(&path).display());
        Literal { path, rule: Rule { kind: RuleKind::Protect, pattern: pattern.into() } }
    }
}
