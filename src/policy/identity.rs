//! What tells one policy's HOME from another's, and whether an edit grants more.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// From the strictest.
const RULES: [&str; 3] = ["files.hide", "files.protect", "files.append_only"];

/// A policy's settings that differ from the defaults, less those of size and retention. So a
/// release that adds a key changes no identity.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Identity(pub(super) BTreeMap<String, Value>);

impl Identity {
    /// A HOME's folder is named by a hash of this.
    pub(crate) fn text(&self) -> String {
        json!(self).to_string()
    }

    /// For storing: the values of `shell.env` and `shell.files` may be secrets, so they become hashes.
    pub(crate) fn without_secrets(&self) -> Self {
        let mut copy = self.clone();
        let tables = copy.0.iter_mut().filter(|it| ["shell.env", "shell.files"].contains(&&**it.0));
        for value in tables.filter_map(|it| it.1.as_object_mut()).flat_map(|it| it.values_mut()) {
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
                "playground_root" | "files.sync" => true,
                _ if key.starts_with("tenant.") => true,
                "files.hide" => are_among(earlier, self, &RULES[..1]),
                "files.protect" | "files.append_only" | "files.unprotect"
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
                // A host's first rule narrows what it gets, and each further one widens that.
                "network.rules" => {
                    let (now, before) = (self.entries(key), earlier.entries(key));
                    let is_still_ruled =
                        |old: &Value| now.iter().any(|it| it["host"] == old["host"]);
                    before.is_empty()
                        || (are_among(self, earlier, &[key]) && before.iter().all(is_still_ruled))
                }
                "shell.read" => are_among(self, earlier, &[key, "shell.write"]),
                // Their defaults grant the least.
                "files.unhide"
                | "files.unprotect"
                | "shell.isolation"
                | "shell.write"
                | "shell.devices"
                | "shell.pass_env"
                | "shell.env"
                | "shell.programs"
                | "shell.login_files"
                | "shell.files"
                | "files.ask"
                | "network.allow"
                | "network.ask"
                | "network.publish"
                | "network.credentials"
                | "audit.enabled" => are_among(self, earlier, &[key]),
                _ => self.0.get(key) == earlier.0.get(key),
            };
            !grants_no_more
        })
    }

    pub(crate) fn has_a_login_file_of(&self, other: &Self) -> bool {
        let theirs = other.entries("shell.login_files");
        self.entries("shell.login_files").iter().any(|file| theirs.contains(file))
    }

    pub(crate) fn hides_more_than(&self, earlier: &Self) -> bool {
        let has_more = |one: &Self, other: &Self, key| {
            let others = other.entries(key);
            one.entries(key).iter().any(|pattern| !others.contains(pattern))
        };
        has_more(self, earlier, "files.hide") || has_more(earlier, self, "files.unhide")
    }

    fn entries(&self, key: &str) -> Vec<Value> {
        match self.0.get(key) {
            Some(Value::Array(list)) => list.clone(),
            Some(Value::Object(table)) => table.iter().map(|entry| json!(entry)).collect(),
            single => single.into_iter().cloned().collect(),
        }
    }
}
