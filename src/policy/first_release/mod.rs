//! The shipped policies as they were first released, in the files beside this one.
//!
//! Those never change. So no change to `policies/` gives anybody another [`Identity`], and with it
//! another HOME, or keeps a policy from loading.

use std::collections::BTreeMap;

use serde_json::Value;
use toml::de::DeTable;

use super::Identity;
use super::keys::{self, KEYS, PLAYGROUND_ROOT, SANDBOX_ROOT, UNPROTECT, flatten};
use super::pattern::Pattern;
use super::setting::Item;
use super::source::Loader;
use super::{Isolation, Policy, PolicyError, Rules, Source};

const DEFAULT: &str = include_str!("default.toml");
const ASK: &str = include_str!("ask.toml");
/// Each shipped policy's first release, after what that extended.
const FIRST_RELEASES: [(&str, &[&str]); 9] = [
    ("default", &[DEFAULT]),
    ("ask", &[DEFAULT, ASK]),
    ("claude", &[DEFAULT, ASK, include_str!("claude.toml")]),
    ("codex", &[DEFAULT, ASK, include_str!("codex.toml")]),
    ("gemini", &[DEFAULT, ASK, include_str!("gemini.toml")]),
    ("read-only", &[DEFAULT, include_str!("read-only.toml")]),
    ("strict", &[DEFAULT, include_str!("strict.toml")]),
    ("no-namespaces", &[include_str!("no-namespaces.toml")]),
    ("tenant", &[include_str!("tenant.toml")]),
];

/// `chain` has been found valid, and has each source after the one that it extends.
pub(super) fn identity(chain: &[Source], loader: &dyn Loader) -> Result<Identity, PolicyError> {
    let (mut policy, lifted) = as_first_released(chain, loader)?;
    let (mut blank, mut settings) = (Policy::blank(), BTreeMap::new());
    for key in KEYS {
        let value = (key.field)(&mut policy).show();
        let is_a_size = key.name.starts_with("limits.") || key.name.starts_with("checkpoints.");
        if !is_a_size && value != (key.field)(&mut blank).show() {
            settings.insert(key.name.to_owned(), value);
        }
    }
    settings.extend((!lifted.is_empty()).then(|| (UNPROTECT.to_owned(), lifted.into())));
    Ok(Identity(settings))
}

/// Drops what a shipped policy has come to protect, where that would keep `policy` from loading: it
/// lists the same pattern under `append_only`, or does without the namespaces that protect.
pub(super) fn drop_later_conflicts<'a>(
    policy: &mut Policy,
    chain: impl IntoIterator<Item = &'a Source>,
    loader: &dyn Loader,
) -> Result<(), PolicyError> {
    let first = as_first_released(chain, loader)?.0.files.rules.protect;
    let can_protect = policy.shell.isolation == Isolation::Full || !policy.shell.enabled;
    let Rules { protect, append_only, .. } = &mut policy.files.rules;
    protect.0.retain(|it| first.0.contains(it) || (can_protect && !append_only.0.contains(it)));
    Ok(())
}

/// The policy, and what it unprotects that only a later release protects.
fn as_first_released<'a>(
    chain: impl IntoIterator<Item = &'a Source>,
    loader: &dyn Loader,
) -> Result<(Policy, Vec<Value>), PolicyError> {
    let (mut policy, mut lifted) = (Policy::blank(), Vec::new());
    for source in chain {
        let first = FIRST_RELEASES.iter().find(|(name, _)| source.is_shipped_as(name));
        let Some((_, texts)) = first else {
            apply(&mut policy, &mut lifted, source, loader)?;
            continue;
        };
        (policy, lifted) = (Policy::blank(), Vec::new());
        for text in *texts {
            apply(&mut policy, &mut lifted, &Source::inline(text), loader)?;
        }
    }
    Ok((policy, lifted))
}

/// Merges one source. `lifted` gets what it unprotects that only a later release protects.
fn apply(
    policy: &mut Policy,
    lifted: &mut Vec<Value>,
    source: &Source,
    loader: &dyn Loader,
) -> Result<(), PolicyError> {
    let (document, _) = DeTable::parse_recoverable(&source.text);
    let settings = flatten(document.get_ref(), source, loader.home())?;
    if let Some(unprotect) = settings.iter().find(|written| written.key == UNPROTECT) {
        let (protect, mut spellings) = (&mut policy.files.rules.protect.0, Vec::new());
        for entry in unprotect.items()? {
            let pattern = Pattern::read(entry)?;
            lifted.extend((!protect.contains(&pattern)).then(|| pattern.show()));
            spellings.extend(pattern.respellings().into_iter().chain([pattern]));
        }
        protect.retain(|pattern| !spellings.contains(pattern));
    }
    for written in settings {
        let name = if written.key == SANDBOX_ROOT { PLAYGROUND_ROOT } else { written.key };
        if let Some(key) = keys::find(name) {
            (key.field)(policy).merge(written)?;
        }
    }
    policy.files.rules.drop_shadowed();
    Ok(())
}

#[cfg(test)]
mod tests;
