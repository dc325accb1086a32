//! A resolved policy as JSON or TOML, and the format's JSON Schema.

use serde_json::{Map, Value, json};

use super::keys::{EXTENDS, KEYS, PLAYGROUND_ROOT, SANDBOX_ROOT, TABLES, VERSION};
use super::{Policy, SHIPPED, coherence};

impl Policy {
    /// Every setting that has an effect, in the shape of a policy file that extends nothing.
    pub(crate) fn to_json(&self) -> Value {
        let mut copy = self.clone();
        let mut document = json!({ VERSION: 1 });
        for key in KEYS {
            let value = (key.field)(&mut copy).show();
            if value.is_null() || coherence::voided(self, key.name).is_some() {
                continue;
            }
            match key.name.split_once('.') {
                Some((table, name)) => document[table][name] = value,
                None => document[key.name] = value,
            }
        }
        document
    }

    /// A file that needs no other, and that loads as this policy.
    pub(crate) fn to_toml(&self) -> String {
        let mut document = self.to_json();
        // Writing the default out would set it, and so stop replies from fitting each client.
        if !self.limits.reply_is_set
            && let Some(limits) = document["limits"].as_object_mut()
        {
            limits.shift_remove("reply");
        }
        toml::to_string_pretty(&document).expect("a table without nulls is valid TOML")
    }

    pub(crate) fn schema() -> Value {
        let object =
            || json!({ "type": "object", "properties": Map::new(), "additionalProperties": false });
        let mut schema = object();
        schema["$schema"] = json!("https://json-schema.org/draft/2020-12/schema");
        schema["title"] = json!("playground policy");
        schema["required"] = json!([VERSION]);
        let top = &mut schema["properties"];
        top[VERSION] = json!({ "const": 1, "description": "The version of the format." });
        top[EXTENDS] = json!({
            "type": "string",
            "examples": SHIPPED.map(|(name, _)| name),
            "description": "A shipped policy or a file. Lists add to its lists; single values replace its values.",
        });
        for table in TABLES {
            top[table] = object();
        }
        let mut blank = Self::blank();
        for key in KEYS {
            let setting = (key.field)(&mut blank);
            let mut entry = setting.schema();
            entry["description"] = json!(key.about);
            if !setting.show().is_null() {
                entry["default"] = setting.show();
            }
            match key.name.split_once('.') {
                Some((table, name)) => top[table]["properties"][name] = entry,
                None => top[key.name] = entry,
            }
        }
        top[SANDBOX_ROOT] = top[PLAYGROUND_ROOT].clone();
        let files = &mut top["files"]["properties"];
        for (lifting, list) in [("unhide", "hide"), ("unprotect", "protect")] {
            files[lifting] = files[list].clone();
            files[lifting]["description"] =
                json!(format!("Inherited patterns to take out of {list}."));
        }
        schema
    }
}
