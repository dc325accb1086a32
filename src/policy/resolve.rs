//! Merges a policy into what it extends.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::de::DeTable;

use super::error::nearest;
use super::keys::{self, EXTENDS, PLAYGROUND_ROOT, SANDBOX_ROOT, TABLES, UNPROTECT, VERSION};
use super::pattern::Pattern;
use super::setting::{Item, Written, unknown};
use super::{Identity, Place, Policy, PolicyError, Problem, Source, coherence};

const LONGEST_CHAIN: usize = 16;

/// What resolving needs from the machine.
pub(crate) trait Host {
    fn home(&self) -> Option<&Path>;
    /// Reads the policy file at the absolute `path`, which `named_at` refers to.
    fn read(&self, path: &Path, named_at: Place) -> Result<Source, PolicyError>;
}

/// For policies that must stand without files.
pub(super) struct NoHost;

impl Host for NoHost {
    fn home(&self) -> Option<&Path> {
        None
    }

    fn read(&self, path: &Path, named_at: Place) -> Result<Source, PolicyError> {
        Err(named_at.error(Problem::Unreadable {
            name: path.display().to_string(),
            cause: std::io::ErrorKind::Unsupported.into(),
        }))
    }
}

/// Where each key was last changed.
pub(super) type Changes = BTreeMap<&'static str, Place>;

pub(crate) fn resolve(source: Source, host: &dyn Host) -> Result<Policy, PolicyError> {
    let mut policy = Policy::blank();
    let mut chain = Vec::new();
    merge(&mut policy, &source, host, &mut chain, 1)?;
    policy.name.clone_from(&source.name);
    chain.push(source);
    policy.identity = Identity::of(&chain, host)?;
    Ok(policy)
}

/// `chain` gets all that `source` extends, the furthest first.
fn merge(
    policy: &mut Policy,
    source: &Source,
    host: &dyn Host,
    chain: &mut Vec<Source>,
    depth: usize,
) -> Result<(), PolicyError> {
    let document = DeTable::parse(&source.text).map_err(|error| {
        let message = error.message().to_owned();
        let offset = error.span().map_or(0, |span| span.start);
        let place = source.place(offset);
        // Quoted in the message, where a no-break space or a curly quote can be seen.
        let line = source.text.lines().nth(place.line.unwrap_or(1) - 1);
        let excerpt = line.unwrap_or_default().chars().take(80).collect();
        place.error(Problem::Syntax { message, excerpt })
    })?;
    let settings = flatten(document.get_ref(), source, host.home())?;
    let find = |key| settings.iter().copied().find(|written| written.key == key);

    if let Some(extends) = find(EXTENDS) {
        if depth == LONGEST_CHAIN {
            return Err(extends.error(Problem::LongChain { most: depth }));
        }
        let parent = parent(extends, host)?;
        merge(policy, &parent, host, chain, depth + 1)?;
        chain.push(parent);
    }
    policy.sources.extend(source.file.iter().map(|file| file.spelled.clone()));

    let mut changes = Changes::new();
    if let Some(unprotect) = find(UNPROTECT)
        && lift(&mut policy.files.rules.protect.0, unprotect)?
    {
        changes.insert(UNPROTECT, unprotect.place());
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
            changes.insert(key.name, written.place());
        }
    }
    policy.limits.reply_is_set |= find("limits.reply").is_some();
    coherence::check(policy, &changes)?;
    policy.files.rules.drop_shadowed();
    Ok(())
}

/// One file's settings under their dotted names, once its version is known to be ours.
pub(super) fn flatten<'a>(
    document: &'a DeTable<'a>,
    source: &'a Source,
    home: Option<&'a Path>,
) -> Result<Vec<Written<'a>>, PolicyError> {
    let written = |key, value| Written { key, value, source, home };
    let version = document.get(VERSION).map(|value| written(VERSION, value));
    if let Some(version) = version.filter(|version| version.integer() != Some(1)) {
        return Err(version.error(Problem::Version));
    }
    let known = |at, name: &str| {
        keys::valid_names()
            .find(|valid| *valid == name)
            .ok_or_else(|| unknown(source, at, name, keys::valid_names()))
    };
    let mut settings: Vec<Written<'a>> = Vec::new();
    for (name, value) in document {
        // A quoted "files.hide" is one key to TOML, and could repeat the one in its table.
        if name.get_ref().contains('.') {
            return Err(unknown(source, name, name.get_ref(), TABLES.into_iter()));
        }
        let outer = written(known(name, name.get_ref())?, value);
        if !TABLES.contains(&outer.key) {
            settings.push(outer);
            continue;
        }
        for (name, value) in outer.table("a table")? {
            let dotted = format!("{}.{}", outer.key, name.get_ref());
            settings.push(written(known(name, &dotted)?, value));
        }
    }
    version.ok_or_else(|| source.place(0).error(Problem::NoVersion))?;
    Ok(settings)
}

/// A shipped name always means the shipped policy, so that no file can stand in for it.
fn parent(extends: Written<'_>, host: &dyn Host) -> Result<Source, PolicyError> {
    match Source::shipped(extends.text("a shipped policy's name or a path, in quotes")?) {
        Some(shipped) => Ok(shipped),
        None => host.read(&PathBuf::read(extends)?, extends.place()),
    }
}

/// Takes the patterns of `unprotect` out of `inherited`, and says whether there were any.
fn lift(inherited: &mut Vec<Pattern>, unprotect: Written<'_>) -> Result<bool, PolicyError> {
    let mut lifted = Vec::new();
    for entry in unprotect.items()? {
        let pattern = Pattern::read(entry)?;
        if !inherited.contains(&pattern) {
            let spellings = inherited.iter().map(|inherited| &*inherited.text);
            return Err(entry.error(Problem::NotProtected {
                nearest: nearest(&pattern.text, spellings).map(str::to_owned),
                pattern: pattern.text.to_string(),
            }));
        }
        lifted.extend(pattern.respellings());
        lifted.push(pattern);
    }
    inherited.retain(|pattern| !lifted.contains(pattern));
    Ok(!lifted.is_empty())
}
