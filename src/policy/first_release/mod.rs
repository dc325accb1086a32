//! The shipped policies as they were first released, in the files beside this one.
//!
//! Those never change. So no change to `policies/` gives anybody another [`Identity`], and with it
//! another HOME, or keeps a policy from loading.

use std::collections::BTreeMap;

use serde_json::Value;
use toml::de::DeTable;

use super::Identity;
use super::keys::{self, KEYS, LIFTS, PLAYGROUND_ROOT, SANDBOX_ROOT, flatten};
use super::pattern::Pattern;
use super::setting::Item;
use super::source::Loader;
use super::{Isolation, Policy, PolicyError, Rules, Source};

const DEFAULT: &str = include_str!("default.toml");
const ASK: &str = include_str!("ask.toml");
const TENANT: &str = include_str!("tenant.toml");
/// Each shipped policy's first release, after what that extended.
const FIRST_RELEASES: [(&str, &[&str]); 10] = [
    ("default", &[DEFAULT]),
    ("ask", &[DEFAULT, ASK]),
    ("claude", &[DEFAULT, ASK, include_str!("claude.toml")]),
    ("codex", &[DEFAULT, ASK, include_str!("codex.toml")]),
    ("gemini", &[DEFAULT, ASK, include_str!("gemini.toml")]),
    ("read-only", &[DEFAULT, include_str!("read-only.toml")]),
    ("strict", &[DEFAULT, include_str!("strict.toml")]),
    ("no-namespaces", &[include_str!("no-namespaces.toml")]),
    ("tenant", &[TENANT]),
    ("sandbox", &[TENANT, include_str!("sandbox.toml")]),
];

/// By key, what a policy unhides or unprotects that only a later release hides or protects.
type Lifted = BTreeMap<&'static str, Vec<Value>>;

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
    settings.extend(lifted.into_iter().map(|(key, patterns)| (key.to_owned(), patterns.into())));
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

fn as_first_released<'a>(
    chain: impl IntoIterator<Item = &'a Source>,
    loader: &dyn Loader,
) -> Result<(Policy, Lifted), PolicyError> {
    let (mut policy, mut lifted) = (Policy::blank(), Lifted::new());
    for source in chain {
        let first = FIRST_RELEASES.iter().find(|(name, _)| source.is_shipped_as(name));
        let Some((_, texts)) = first else {
            apply(&mut policy, &mut lifted, source, loader)?;
            continue;
        };
        (policy, lifted) = (Policy::blank(), Lifted::new());
        for text in *texts {
            apply(&mut policy, &mut lifted, &Source::inline(text), loader)?;
        }
    }
    Ok((policy, lifted))
}

/// Merges one source.
fn apply(
    policy: &mut Policy,
    lifted: &mut Lifted,
    source: &Source,
    loader: &dyn Loader,
) -> Result<(), PolicyError> {
    let (document, _) = DeTable::parse_recoverable(&source.text);
    let settings = flatten(document.get_ref(), source, loader.home())?;
    for (key, kind) in LIFTS {
        let Some(written) = settings.iter().find(|written| written.key == key) else { continue };
        let (rules, mut patterns) = (&mut policy.files.rules, Vec::new());
        for entry in written.items()? {
            let pattern = Pattern::read(entry)?;
            if !rules.list(kind).contains(&pattern) {
                lifted.entry(key).or_default().push(pattern.show());
            }
            patterns.push(pattern);
        }
        rules.lift(kind, &patterns);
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
