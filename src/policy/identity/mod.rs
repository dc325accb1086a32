//! What tells one policy's HOME from another's, and whether an edit grants more.
//!
//! A shipped policy counts as it was first released, in the files beside this one. They never
//! change, so no change to `policies/` gives anybody another HOME.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use toml::de::DeTable;

use super::keys::{self, KEYS, PLAYGROUND_ROOT, SANDBOX_ROOT, UNPROTECT};
use super::pattern::Pattern;
use super::resolve::flatten;
use super::setting::Item;
use super::{Host, Policy, PolicyError, Source};

const DEFAULT: &str = include_str!("default.toml");
/// Each shipped policy's first release, after what that extended.
const FIRST_RELEASES: [(&str, &[&str]); 5] = [
    ("default", &[DEFAULT]),
    ("read-only", &[DEFAULT, include_str!("read-only.toml")]),
    ("strict", &[DEFAULT, include_str!("strict.toml")]),
    ("no-namespaces", &[include_str!("no-namespaces.toml")]),
    ("tenant", &[include_str!("tenant.toml")]),
];

/// From the strictest.
const RULES: [&str; 3] = ["files.hide", "files.protect", "files.append_only"];

/// A policy's settings that differ from the defaults, less those of size and retention. So a
/// release that adds a key changes no identity.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Identity(BTreeMap<String, Value>);

impl Identity {
    /// `chain` has been found valid, and has each source after the one that it extends.
    pub(super) fn of(chain: &[Source], host: &dyn Host) -> Result<Self, PolicyError> {
        let (mut policy, mut lifted) = (Policy::blank(), Vec::new());
        for source in chain {
            let first = FIRST_RELEASES.iter().find(|(name, _)| source.is_shipped_as(name));
            let Some((_, texts)) = first else {
                apply(&mut policy, &mut lifted, source, host)?;
                continue;
            };
            (policy, lifted) = (Policy::blank(), Vec::new());
            for text in *texts {
                apply(&mut policy, &mut lifted, &Source::inline(text), host)?;
            }
        }
        let (mut blank, mut settings) = (Policy::blank(), BTreeMap::new());
        for key in KEYS {
            let value = (key.field)(&mut policy).show();
            let is_a_size = key.name.starts_with("limits.") || key.name.starts_with("checkpoints.");
            if !is_a_size && value != (key.field)(&mut blank).show() {
                settings.insert(key.name.to_owned(), value);
            }
        }
        settings.extend((!lifted.is_empty()).then(|| (UNPROTECT.to_owned(), lifted.into())));
        Ok(Self(settings))
    }

    /// A HOME's folder is named by a hash of this.
    pub(crate) fn text(&self) -> String {
        json!(self).to_string()
    }

    /// For storing: the values of `shell.env` may be secrets, so they become hashes.
    pub(crate) fn without_secrets(&self) -> Self {
        let mut copy = self.clone();
        let variables = copy.0.get_mut("shell.env").and_then(Value::as_object_mut);
        for value in variables.into_iter().flat_map(|variables| variables.values_mut()) {
            *value = json!(blake3::hash(value.to_string().as_bytes()).to_hex().as_str());
        }
        copy
    }

    /// The first key by which this may grant more than `earlier`. Entries are compared as they
    /// are spelled, so a doubt counts as more.
    pub(crate) fn grants_more_than<'a>(&'a self, earlier: &'a Self) -> Option<&'a str> {
        let mut keys = self.0.keys().chain(earlier.0.keys()).map(String::as_str);
        keys.find(|&key| {
            let are_among = |some: &Self, others: &Self, lists: &[&str]| {
                let all: Vec<_> = lists.iter().flat_map(|list| others.entries(list)).collect();
                some.entries(key).iter().all(|entry| all.contains(entry))
            };
            let grants_no_more = match key {
                PLAYGROUND_ROOT | "files.sync" => true,
                _ if key.starts_with("tenant.") => true,
                "files.hide" => are_among(earlier, self, &RULES[..1]),
                "files.protect" | "files.append_only" | UNPROTECT
                    if self.0.contains_key("files.read_only") =>
                {
                    true
                }
                "files.protect" => are_among(earlier, self, &RULES[..2]),
                "files.append_only" => are_among(earlier, self, &RULES),
                // Their defaults grant the most.
                "files.read_only" | "shell.enabled" | "shell.toolchains" => {
                    are_among(earlier, self, &[key])
                }
                "shell.read" => are_among(self, earlier, &[key, "shell.write"]),
                // Their defaults grant the least.
                UNPROTECT
                | "shell.isolation"
                | "shell.write"
                | "shell.pass_env"
                | "shell.env"
                | "network.allow"
                | "network.publish"
                | "network.credentials"
                | "audit.enabled" => are_among(self, earlier, &[key]),
                _ => self.0.get(key) == earlier.0.get(key),
            };
            !grants_no_more
        })
    }

    pub(crate) fn hides_more_than(&self, earlier: &Self) -> bool {
        let hidden = earlier.entries("files.hide");
        self.entries("files.hide").iter().any(|pattern| !hidden.contains(pattern))
    }

    fn entries(&self, key: &str) -> Vec<Value> {
        match self.0.get(key) {
            Some(Value::Array(list)) => list.clone(),
            Some(Value::Object(table)) => table.iter().map(|entry| json!(entry)).collect(),
            single => single.into_iter().cloned().collect(),
        }
    }
}

/// Merges one source. `lifted` gets what it unprotects that only a later release protects.
fn apply(
    policy: &mut Policy,
    lifted: &mut Vec<Value>,
    source: &Source,
    host: &dyn Host,
) -> Result<(), PolicyError> {
    let (document, _) = DeTable::parse_recoverable(&source.text);
    let settings = flatten(document.get_ref(), source, host.home())?;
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
