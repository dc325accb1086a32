//! How a file's value joins the one that it inherits: lists and tables add, the rest replaces.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Item, Written, scalar};
use crate::policy::pattern::Pattern;
use crate::policy::{Patterns, PolicyError, Problem};

/// Keeps the search for duplicates, and each decision about a path, quick.
const MOST_ENTRIES: usize = 1024;

/// The value of a key, which each file of an `extends` chain merges into.
pub(in crate::policy) trait Setting {
    /// Says whether the value changed.
    fn merge(&mut self, written: Written<'_>) -> Result<bool, PolicyError>;
    /// `null` if it is not set.
    fn show(&self) -> Value;
    fn schema(&self) -> Value;
}

impl<T: Item> Setting for T {
    fn merge(&mut self, written: Written<'_>) -> Result<bool, PolicyError> {
        Ok(std::mem::replace(self, T::read(written)?) != *self)
    }

    fn show(&self) -> Value {
        Item::show(self)
    }

    fn schema(&self) -> Value {
        <T as Item>::schema()
    }
}

impl<T: Item> Setting for Vec<T> {
    fn merge(&mut self, written: Written<'_>) -> Result<bool, PolicyError> {
        let before = self.len();
        for entry in written.items()? {
            let item = T::read(entry)?;
            if !self.contains(&item) {
                self.push(item);
            }
            if self.len() > MOST_ENTRIES {
                let (key, most) = (written.key, MOST_ENTRIES);
                return Err(entry.error(Problem::TooMany { key, most }));
            }
        }
        Ok(self.len() > before)
    }

    fn show(&self) -> Value {
        self.iter().map(Item::show).collect()
    }

    fn schema(&self) -> Value {
        json!({ "type": "array", "items": <T as Item>::schema() })
    }
}

impl Setting for Patterns {
    fn merge(&mut self, written: Written<'_>) -> Result<bool, PolicyError> {
        let inherited = self.0.len();
        let changed = self.0.merge(written)?;
        let added: Vec<_> = self.0[inherited..].iter().flat_map(Pattern::respellings).collect();
        for pattern in added {
            if !self.0.contains(&pattern) {
                self.0.push(pattern);
            }
        }
        Ok(changed)
    }

    fn show(&self) -> Value {
        self.0.show()
    }

    fn schema(&self) -> Value {
        self.0.schema()
    }
}

/// Variables and their values.
impl Setting for BTreeMap<String, String> {
    fn merge(&mut self, written: Written<'_>) -> Result<bool, PolicyError> {
        const EXPECTED: &str = "a table of variables and strings, such as { CI = \"1\" }";
        let mut changed = false;
        for (name, value) in written.table(EXPECTED)? {
            let entry = Written { value, ..written };
            let (name, text) = (name.get_ref(), entry.text(EXPECTED)?);
            if !scalar::is_variable_name(name) {
                return Err(entry.invalid(EXPECTED));
            }
            changed |= self.insert(name.to_string(), text.to_owned()).as_deref() != Some(text);
        }
        Ok(changed)
    }

    fn show(&self) -> Value {
        json!(self)
    }

    fn schema(&self) -> Value {
        json!({
            "type": "object",
            "propertyNames": <String as Item>::schema(),
            "additionalProperties": { "type": "string" },
        })
    }
}
