//! How programs, login files and given files are written.

use std::path::{Component, Path};

use serde_json::{Value, json};

use super::{Item, Setting, Written};
use crate::policy::PolicyError;
use crate::policy::tables::{GivenFiles, LoginFile, ProgramName};

impl Item for ProgramName {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        const EXPECTED: &str = "given programs' names, or paths that start with `/` or `~/`";
        let text = written.text(EXPECTED)?;
        let is_valid = match text.strip_prefix("~/").or(text.strip_prefix('/')) {
            Some(path) => stays_beneath(path),
            None => stays_beneath(text) && !text.contains('/'),
        };
        is_valid.then(|| Self(text.to_owned())).ok_or_else(|| written.invalid(EXPECTED))
    }

    fn show(&self) -> Value {
        json!(self.0)
    }

    fn schema() -> Value {
        json!({ "type": "string", "examples": ["claude", "~/tools/agent"] })
    }
}

impl Item for LoginFile {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        const EXPECTED: &str = "given files by their paths in HOME, such as \".app/auth.json\", \
                                or { path = \"...\", keys = [\"...\"] } for a part of a JSON file";
        let (path, keys) = match written.table(EXPECTED) {
            Err(_) => (written, Vec::new()),
            Ok(_) => {
                let [Some(path), Some(keys)] = written.fields(["path", "keys"], EXPECTED)? else {
                    return Err(written.invalid(EXPECTED));
                };
                let keys = keys.items()?.map(|key| key.text(EXPECTED).map(str::to_owned));
                let keys = keys.collect::<Result<Vec<_>, _>>()?;
                if keys.is_empty() || keys.iter().any(|key| key.split('.').any(str::is_empty)) {
                    return Err(written.invalid(EXPECTED));
                }
                (path, keys)
            }
        };
        // `~` would suggest the user's own home, which this never is.
        match path.text(EXPECTED)? {
            text if stays_beneath(text) && !text.starts_with('~') => {
                Ok(Self { path: text.into(), keys })
            }
            _ => Err(path.invalid(EXPECTED)),
        }
    }

    fn show(&self) -> Value {
        match self.keys.is_empty() {
            true => json!(self.path),
            false => json!({ "path": self.path, "keys": self.keys }),
        }
    }

    fn schema() -> Value {
        json!({
            "type": ["string", "object"],
            "properties": {
                "path": { "type": "string" },
                "keys": { "type": "array", "items": { "type": "string" }, "minItems": 1 },
            },
            "required": ["path", "keys"],
            "additionalProperties": false,
        })
    }
}

impl Setting for GivenFiles {
    fn merge(&mut self, written: Written<'_>) -> Result<bool, PolicyError> {
        const EXPECTED: &str =
            "a table of paths that start with `/etc/` or `~/`, in quotes, and their texts";
        let mut changed = false;
        for (path, value) in written.table(EXPECTED)? {
            let entry = Written { value, ..written };
            let (path, text) = (path.get_ref(), entry.text(EXPECTED)?);
            let rest = path.strip_prefix("/etc/").or(path.strip_prefix("~/"));
            if !rest.is_some_and(stays_beneath) || path.contains('\0') {
                return Err(entry.invalid(EXPECTED));
            }
            changed |= self.0.insert(path.to_string(), text.to_owned()).as_deref() != Some(text);
        }
        Ok(changed)
    }

    fn show(&self) -> Value {
        json!(self.0)
    }

    fn schema(&self) -> Value {
        json!({
            "type": "object",
            "propertyNames": { "pattern": "^(/etc|~)/" },
            "additionalProperties": { "type": "string" },
        })
    }
}

/// Whether `path` names a file beneath a folder, whichever that is.
fn stays_beneath(path: &str) -> bool {
    let is_plain = |part| matches!(part, Component::Normal(_));
    !path.is_empty() && !path.ends_with('/') && Path::new(path).components().all(is_plain)
}
