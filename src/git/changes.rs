//! What sessions have changed in one file of configuration, and the host's file doesn't have.
//!
//! This is a three-way merge, a key at a time. Each change remembers the values on which the
//! host's file and the sessions' copy last agreed, and holds while the host's file still has those.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::config::{Config, Key, Settings, Value};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Changes(BTreeMap<Key, Edit>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Edit {
    from: Vec<Value>,
    to: Vec<Value>,
}

impl Changes {
    /// Takes in what sessions did to their copy, which was `before` and is now `after`.
    pub(super) fn add_edits(&mut self, before: &Config, after: &Config) {
        for key in before.settings().keys().chain(after.settings().keys()) {
            if before.get(key) != after.get(key) {
                self.set(key, before.get(key), after.get(key));
            }
        }
    }

    pub(super) fn set(&mut self, key: &Key, from: &[Value], to: &[Value]) {
        let first = || Edit { from: from.to_vec(), to: Vec::new() };
        self.0.entry(key.clone()).or_insert_with(first).to = to.to_vec();
    }

    pub(super) fn add(&mut self, later: Self) {
        for (key, edit) in later.0 {
            self.set(&key, &edit.from, &edit.to);
        }
    }

    /// Where the host has changed a key too, the host wins.
    pub(super) fn follow(&mut self, host: &Config) {
        self.0.retain(|key, edit| edit.from == host.get(key) && edit.from != edit.to);
    }

    /// As an edit of the host's file.
    pub(super) fn wanted(&self) -> Settings {
        self.0.iter().map(|(key, edit)| (key.clone(), edit.to.clone())).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Two texts in git's own syntax. They are in base64, as a value needn't be UTF-8.
#[derive(Serialize, Deserialize)]
struct StoredChanges {
    from: String,
    to: String,
}

impl Serialize for Changes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let encode = |settings| {
            let config = Config::of(&settings).map_err(<S::Error as ser::Error>::custom)?;
            Ok(BASE64_STANDARD.encode(config.text()))
        };
        let from = self.0.iter().map(|(key, edit)| (key.clone(), edit.from.clone())).collect();
        StoredChanges { from: encode(from)?, to: encode(self.wanted())? }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Changes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let decode = |text| {
            let text = BASE64_STANDARD.decode(text).map_err(<D::Error as de::Error>::custom)?;
            Config::parse(&text).map_err(<D::Error as de::Error>::custom)
        };
        let (stored, mut changes) = (StoredChanges::deserialize(deserializer)?, Self::default());
        changes.add_edits(&decode(stored.from)?, &decode(stored.to)?);
        Ok(changes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(variables: &str) -> Config {
        Config::parse(format!("[s]\n{}", variables.replace(' ', "\n")).as_bytes()).unwrap()
    }

    #[test]
    fn both_sides_changes_are_kept_and_the_host_wins_a_conflict() {
        for (base, sessions, host, merged) in [
            ("a=1", "a=1 b=2", "a=1 c=3", "a=1 b=2 c=3"),
            ("a=1 b=1", "b=1", "a=1 b=2", "b=2"),
            ("a=1", "a=2", "a=3", "a=3"),
            ("a=1", "a=2", "", ""),
            ("a=1", "", "a=3", "a=3"),
            ("a=1", "a=1 a=2 b", "a=1", "a=1 a=2 b"),
        ] {
            let mut changes = Changes::default();
            changes.add_edits(&config(base), &config(sessions));
            let stored = serde_json::to_string(&changes).unwrap();
            let mut changes: Changes = serde_json::from_str(&stored).unwrap();
            changes.follow(&config(host));
            let result = config(host).edited(&changes.wanted()).unwrap();
            assert_eq!(result.settings(), config(merged).settings(), "{sessions} | {host}");
        }
    }

    #[test]
    fn a_change_ends_when_it_is_undone_or_the_host_has_it() {
        let (base, changed) = (config("a=1"), config("a=2"));
        let mut applied = Changes::default();
        applied.add_edits(&base, &changed);
        let mut undone = applied.clone();
        undone.add_edits(&changed, &base);
        undone.follow(&base);
        applied.follow(&changed);
        assert!(undone.is_empty() && applied.is_empty());
    }
}
