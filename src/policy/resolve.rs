//! Merges a policy into what it extends.

use std::path::{Path, PathBuf};

use toml::de::DeTable;

use super::coherence::{self, Changes};
use super::error::nearest;
use super::first_release;
use super::keys::{self, EXTENDS, LIFTS, PLAYGROUND_ROOT, SANDBOX_ROOT, flatten};
use super::pattern::{Pattern, names};
use super::setting::{Item, Written};
use super::source::{Loader, NoFiles};
use super::{Policy, PolicyError, Problem, Source};

const LONGEST_CHAIN: usize = 16;

impl Policy {
    /// Resolves a policy from its text. It may extend a shipped policy, but not a file.
    ///
    /// ```
    /// let text = "version = 1\nextends = 'strict'\nlimits.memory = '2GiB'";
    /// assert!(playground::Policy::from_toml(text).is_ok());
    /// ```
    ///
    /// # Errors
    /// If the text is no valid policy. The error names the line and the cause.
    pub fn from_toml(text: &str) -> Result<Self, PolicyError> {
        resolve(Source::inline(text), &NoFiles)
    }
}

impl Default for Policy {
    /// The shipped policy `default`.
    fn default() -> Self {
        Source::shipped("default")
            .and_then(|source| resolve(source, &NoFiles).ok())
            .expect("the embedded default policy is valid")
    }
}

pub(super) fn resolve(source: Source, loader: &dyn Loader) -> Result<Policy, PolicyError> {
    let mut policy = Policy::blank();
    let mut chain = Vec::new();
    merge(&mut policy, &source, loader, &mut chain, 1)?;
    policy.name.clone_from(&source.name);
    chain.push(source);
    policy.identity = first_release::identity(&chain, loader)?;
    Ok(policy)
}

/// `chain` gets all that `source` extends, the furthest first.
fn merge(
    policy: &mut Policy,
    source: &Source,
    loader: &dyn Loader,
    chain: &mut Vec<Source>,
    depth: usize,
) -> Result<(), PolicyError> {
    let document = DeTable::parse(&source.text).map_err(|error| {
        let message = error.message().to_owned();
        let offset = error.span().map_or(0, |span| span.start);
        let location = source.location(offset);
        // Quoted in the message, where a no-break space or a curly quote can be seen.
        let line = source.text.lines().nth(location.line.unwrap_or(1) - 1);
        let excerpt = line.unwrap_or_default().chars().take(80).collect();
        location.error(Problem::Syntax { message, excerpt })
    })?;
    let settings = flatten(document.get_ref(), source, loader.home())?;
    let find = |key| settings.iter().copied().find(|written| written.key == key);

    if let Some(extends) = find(EXTENDS) {
        if depth == LONGEST_CHAIN {
            return Err(extends.error(Problem::LongChain { most: depth }));
        }
        let parent = parent(extends, loader)?;
        merge(policy, &parent, loader, chain, depth + 1)?;
        chain.push(parent);
    }
    policy.sources.extend(source.file.iter().map(|file| file.spelled.clone()));

    let mut changes = Changes::new();
    for (key, kind) in LIFTS {
        let Some(written) = find(key) else { continue };
        let patterns = to_lift(policy.files.rules.list(kind), written)?;
        policy.files.rules.lift(kind, &patterns);
        changes.extend((!patterns.is_empty()).then(|| (key, written.location())));
    }
    if let (Some(root), Some(alias)) = (find(PLAYGROUND_ROOT), find(SANDBOX_ROOT))
        && PathBuf::read(root)? != PathBuf::read(alias)?
    {
        return Err(alias.error(Problem::TwoRoots));
    }
    for written in &settings {
        let name = match written.key {
            SANDBOX_ROOT => PLAYGROUND_ROOT,
            name => name,
        };
        if let Some(key) = keys::find(name)
            && (key.field)(policy).merge(*written)?
        {
            changes.insert(key.name, written.location());
        }
    }
    policy.limits.reply_is_set |= find("limits.reply").is_some();
    if coherence::check(policy, &changes).is_err() {
        first_release::drop_later_conflicts(policy, chain.iter().chain([source]), loader)?;
        coherence::check(policy, &changes)?;
    }
    policy.files.rules.drop_shadowed();
    Ok(())
}

/// A shipped name always means the shipped policy, so that no file can stand in for it.
fn parent(extends: Written<'_>, loader: &dyn Loader) -> Result<Source, PolicyError> {
    match Source::shipped(extends.text("a shipped policy's name or a path, in quotes")?) {
        Some(shipped) => Ok(shipped),
        None => loader.read(&PathBuf::read(extends)?, extends.location()),
    }
}

/// The patterns of `unhide` or `unprotect`, each of which has to be among `inherited`.
fn to_lift(inherited: &[Pattern], written: Written<'_>) -> Result<Vec<Pattern>, PolicyError> {
    let mut lifted = Vec::new();
    for entry in written.items()? {
        let pattern = Pattern::read(entry)?;
        if !inherited.contains(&pattern) {
            // A user may name a file, where the pattern that covers it is meant.
            let path: Vec<_> = names(Path::new(&*pattern.text)).collect();
            let covering = inherited.iter().find(|it| it.covers(&path, true));
            let spellings = inherited.iter().map(|inherited| &*inherited.text);
            let meant = covering.map(|it| &*it.text).or_else(|| nearest(&pattern.text, spellings));
            return Err(entry.error(Problem::NotInherited {
                key: written.key,
                nearest: meant.map(str::to_owned),
                pattern: pattern.text.to_string(),
            }));
        }
        lifted.push(pattern);
    }
    Ok(lifted)
}
