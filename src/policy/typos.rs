//! Finds patterns that match nothing, but would if one name in them were spelled as a file's is.

use std::path::{Path, PathBuf};

use super::pattern::Pattern;
use super::{Rule, Rules, SHIPPED};

const MOST_RESPELLINGS: usize = 16;
/// It is usual to list this ahead of time, and `.venv` is one letter away.
const NEVER_A_TYPO: &str = ".env";

pub(crate) struct Typos<'a> {
    rules: &'a Rules,
    /// The user's own patterns that have matched nothing so far.
    unmatched: Vec<Unmatched<'a>>,
}

pub(crate) struct Typo {
    pub(crate) rule: Rule,
    /// The pattern that was probably meant, and a path that it would cover.
    pub(crate) meant: String,
    pub(crate) path: PathBuf,
}

struct Unmatched<'a> {
    rule: Rule,
    pattern: &'a Pattern,
    respellings: Vec<Pattern>,
    typo: Option<Typo>,
}

impl<'a> Typos<'a> {
    pub(crate) fn new(rules: &'a Rules) -> Self {
        let is_shipped = |it: &Pattern| SHIPPED.iter().any(|(name, _)| **name == *it.location.file);
        let own = rules.patterns().filter(|(_, pattern)| !is_shipped(pattern));
        let unmatched = own.map(|(kind, pattern)| {
            let rule = Rule { kind, pattern: pattern.text.clone() };
            Unmatched { rule, pattern, respellings: Vec::new(), typo: None }
        });
        Self { rules, unmatched: unmatched.collect() }
    }

    /// Takes each path of the roots, relative to its own, and a folder before what is in it.
    pub(crate) fn see(&mut self, path: &Path, is_dir: bool) {
        self.unmatched.retain(|it| !it.pattern.matches_entry(path, is_dir));
        for Unmatched { rule, pattern, respellings, typo } in &mut self.unmatched {
            if typo.is_some() {
                continue;
            }
            if let Some(respelled) = path.file_name().and_then(|it| respell(pattern, it.to_str()?))
                && respellings.len() < MOST_RESPELLINGS
                && !respellings.contains(&respelled)
            {
                respellings.push(respelled);
            }
            if let Some(meant) = respellings.iter().find(|it| it.matches_entry(path, is_dir))
                && self.rules.decide(path, is_dir).is_none_or(|held| held.kind > rule.kind)
            {
                let (rule, meant, path) = (rule.clone(), meant.text.to_string(), path.to_owned());
                *typo = Some(Typo { rule, meant, path });
            }
        }
    }

    pub(crate) fn found(self) -> impl Iterator<Item = Typo> {
        self.unmatched.into_iter().filter_map(|it| it.typo)
    }
}

/// The pattern with `name` in place of the first of its own names that is nearly that.
fn respell(pattern: &Pattern, name: &str) -> Option<Pattern> {
    let parts = || pattern.text.split('/');
    let (at, meant) = parts().enumerate().find_map(|(at, part)| Some((at, meant(part, name)?)))?;
    let mut parts: Vec<&str> = parts().collect();
    parts[at] = &meant;
    Pattern::parse(&parts.join("/"), pattern.location.clone()).ok()
}

/// For a plain name, `*.extension` and `start*`.
fn meant(part: &str, name: &str) -> Option<String> {
    if let Some(extension) = part.strip_prefix("*.") {
        let (_, actual) = name.rsplit_once('.')?;
        is_near(extension, actual).then(|| format!("*.{actual}"))
    } else if let Some(start) = part.strip_suffix('*') {
        let actual = name.get(..start.len())?;
        is_near(start, actual).then(|| format!("{actual}*"))
    } else {
        is_near(part, name).then(|| name.to_owned())
    }
}

/// Short names are all near each other, so there only case and the order of two letters count.
fn is_near(written: &str, actual: &str) -> bool {
    let is_plain = !written.contains(['*', '?', '[']) && written != NEVER_A_TYPO;
    if !is_plain || written == actual || written.len().abs_diff(actual.len()) > 2 {
        return false;
    }
    let (written, actual) = (written.to_lowercase(), actual.to_lowercase());
    let distance = strsim::osa_distance(&written, &actual);
    match written.len().max(actual.len()) {
        0..4 => distance == 0 || (distance == 1 && strsim::levenshtein(&written, &actual) == 2),
        4..12 => distance <= 1,
        _ => distance <= 2,
    }
}
