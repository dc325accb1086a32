//! Which rule governs a true path.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::roots::Literal;
use super::{Kind, Root, beneath};
use crate::policy::{Rule, RuleKind};

impl Root {
    /// Puts a rule on a true path. `label` stands where a pattern would in messages.
    ///
    /// Where such paths nest, a hidden one decides, else the innermost.
    pub(crate) fn restrict(&mut self, path: PathBuf, kind: RuleKind, label: &str) {
        if self.contains(&path) {
            let rule = Rule { kind, pattern: label.into() };
            self.literals.push(Literal { path, rule });
        }
    }

    /// Protects a file that no checkpoint is to hold, and no read-only credential to see. `twin` is
    /// the same roots, opened again.
    pub(crate) fn add_secret(&mut self, path: PathBuf, label: &str, mut twin: Self) {
        self.restrict(path.clone(), RuleKind::Protect, label);
        twin.restrict(path.clone(), RuleKind::Hide, label);
        self.secret = Some((path, Arc::new(twin)));
    }

    pub(crate) fn is_secret(&self, path: &Path) -> bool {
        self.secret.as_ref().is_some_and(|(secret, _)| secret == path)
    }

    pub(crate) fn without_secret(self: &Arc<Self>) -> Arc<Self> {
        Arc::clone(self.secret.as_ref().map_or(self, |(_, twin)| twin))
    }

    pub(crate) fn literals(&self) -> &[Literal] {
        &self.literals
    }

    /// The strictest rule on a true path or its ancestors, over every root that contains it.
    pub(crate) fn rule(&self, path: &Path, is_dir: bool) -> Option<Rule> {
        let indirect = self.indirect_rule(|ruled| self.holds(ruled, path));
        self.direct_rule(path, is_dir).into_iter().chain(indirect).min_by_key(|rule| rule.kind)
    }

    /// Whether `files.protect` keeps this file from being changed, and no other rule does.
    pub(crate) fn is_only_protected(&self, path: &Path) -> bool {
        self.refresh_indirect_above(path);
        self.rule(path, false).is_some_and(|rule| rule.kind == RuleKind::Protect)
            && !self.is_read_only()
            && !self.relative_forms(path).any(|relative| self.rules.is_append_only(relative))
            && self.literals_over(path).all(|it| it.rule.kind == RuleKind::Protect)
    }

    /// The rule of an indirectly protected path that passes `test`.
    pub(crate) fn indirect_rule(&self, test: impl Fn(&Path) -> bool) -> Option<Rule> {
        self.indirect.read().values().flatten().find(|it| test(&it.path)).map(|it| it.rule.clone())
    }

    /// A quick test that most names fail: whether an entry of this name can have a rule of its own.
    pub(crate) fn could_rule(&self, name: &OsStr) -> bool {
        let is_named =
            |path: &Path| path.file_name().is_some_and(|it| self.rules.is_same_name(it, name));
        self.rules.could_match_name(name)
            || self.literals.iter().any(|it| is_named(&it.path))
            || self.indirect_rule(is_named).is_some()
    }

    pub(super) fn direct_rule(&self, path: &Path, is_dir: bool) -> Option<Rule> {
        let literal = self
            .literals_over(path)
            .max_by_key(|it| (it.rule.kind == RuleKind::Hide, it.path.as_os_str().len()));
        self.relative_forms(path)
            .filter_map(|relative| self.rules.decide(relative, is_dir))
            .chain(literal.map(|literal| literal.rule.clone()))
            .min_by_key(|rule| rule.kind)
    }

    /// As [`Root::rule`]. A link can stand in for a file or a folder, so it gets the rules of both.
    pub(crate) fn rule_for(&self, path: &Path, kind: Kind) -> Option<Rule> {
        let as_file = (kind != Kind::Folder).then(|| self.rule(path, false));
        let as_folder = kind.matches_as_folder().then(|| self.rule(path, true));
        as_file.into_iter().chain(as_folder).flatten().min_by_key(|rule| rule.kind)
    }

    /// The rule that hides an entry whose ancestors are known to be visible.
    /// Much cheaper than [`Root::rule`].
    pub(crate) fn hiding(&self, path: &Path, is_dir: bool) -> Option<Rule> {
        let mut literals = self.literals_over(path);
        if let Some(literal) = literals.find(|it| it.rule.kind == RuleKind::Hide) {
            return Some(literal.rule.clone());
        }
        self.relative_forms(path).find_map(|relative| self.rules.hiding(relative, is_dir))
    }

    /// Whether moving the folder `from` to `to` is sure to leave the rule of all beneath it as it is.
    pub(crate) fn same_rules_beneath(&self, from: &Path, to: &Path) -> bool {
        let literals = self.literals.iter().map(|literal| literal.path.as_path());
        let mut fixed = literals.chain(self.granted());
        let is_beneath = |path: &Path| self.holds(from, path) || self.holds(to, path);
        !fixed.any(is_beneath)
            && self.indirect_rule(is_beneath).is_none()
            && self.granted().all(|dir| match (beneath(from, dir), beneath(to, dir)) {
                (Some(from), Some(to)) => self.rules.same_beneath(from, to),
                (from, to) => from == to,
            })
    }

    /// Whether `folder` matches the start of some pattern, as `conf` does for `conf/key`. Renaming it
    /// would take what lies below out from under that rule.
    pub(crate) fn pins(&self, folder: &Path) -> bool {
        self.relative_forms(folder).any(|relative| self.rules.pins(relative))
    }

    /// Whether a link at `path` would choose where a path with a rule ends.
    pub(crate) fn leads_to_rule(&self, path: &Path) -> bool {
        self.pins(path)
            || self.indirect_rule(|ruled| self.holds(path, ruled)).is_some()
            || self.literals.iter().any(|it| self.holds(path, &it.path))
    }

    /// Whether `path` is `folder` or lies under it, as the filesystem compares names.
    fn holds(&self, folder: &Path, path: &Path) -> bool {
        if !self.rules.ignores_case() {
            return beneath(path, folder).is_some();
        }
        let mut names = path.iter();
        folder
            .iter()
            .all(|one| names.next().is_some_and(|other| self.rules.is_same_name(one, other)))
    }

    fn literals_over(&self, path: &Path) -> impl Iterator<Item = &Literal> {
        let covers = move |literal: &&Literal| self.holds(&literal.path, path);
        self.literals.iter().filter(covers)
    }

    fn relative_forms<'p>(&self, path: &'p Path) -> impl Iterator<Item = &'p Path> {
        self.granted()
            .filter_map(move |dir| beneath(path, dir))
            .filter(|relative| !relative.as_os_str().is_empty())
    }
}
