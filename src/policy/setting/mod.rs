//! The kinds of value that keys take: how each is read, merged, shown and described.

mod compound;
mod scalar;

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

pub(crate) use self::scalar::parse_size;
use super::error::nearest;
use super::pattern::Pattern;
use super::{Patterns, Place, PolicyError, Problem, Source};

/// Keeps the search for duplicates, and each decision about a path, quick.
const MOST_ENTRIES: usize = 1024;

/// A value as one file spells it.
#[derive(Clone, Copy)]
pub(super) struct Written<'a> {
    pub(super) key: &'static str,
    pub(super) value: &'a Spanned<DeValue<'a>>,
    pub(super) source: &'a Source,
    pub(super) home: Option<&'a Path>,
}

impl<'a> Written<'a> {
    pub(super) fn place(self) -> Place {
        self.source.place(self.value.span().start)
    }

    pub(super) fn error(self, problem: Problem) -> PolicyError {
        self.place().error(problem)
    }

    pub(super) fn invalid(self, expected: &'static str) -> PolicyError {
        let key = self.key;
        self.error(Problem::Invalid { key, expected })
    }

    /// A NUL can be in no path, variable or argument, so no string may hold one.
    pub(super) fn text(self, expected: &'static str) -> Result<&'a str, PolicyError> {
        let text = self.value.get_ref().as_str();
        text.filter(|text| !text.contains('\0')).ok_or_else(|| self.invalid(expected))
    }

    pub(super) fn integer(self) -> Option<i64> {
        let integer = self.value.get_ref().as_integer()?;
        i64::from_str_radix(integer.as_str(), integer.radix()).ok()
    }

    pub(super) fn items(self) -> Result<impl Iterator<Item = Self>, PolicyError> {
        let list = self.value.get_ref().as_array();
        let list = list.ok_or_else(|| self.invalid("a list, in square brackets"))?;
        Ok(list.iter().map(move |value| Self { value, ..self }))
    }

    pub(super) fn table(self, expected: &'static str) -> Result<&'a DeTable<'a>, PolicyError> {
        let table = self.value.get_ref().as_table();
        table.ok_or_else(|| self.invalid(expected))
    }

    /// The values of a table that may have the keys `names` and no other.
    fn fields<const N: usize>(
        self,
        names: [&'static str; N],
        expected: &'static str,
    ) -> Result<[Option<Self>; N], PolicyError> {
        let mut fields = [None; N];
        for (name, value) in self.table(expected)? {
            match names.iter().position(|known| *known == name.get_ref()) {
                Some(index) => fields[index] = Some(Self { value, ..self }),
                None => {
                    return Err(unknown(self.source, name, name.get_ref(), names.into_iter()));
                }
            }
        }
        Ok(fields)
    }
}

pub(super) fn unknown(
    source: &Source,
    at: &Spanned<DeString<'_>>,
    key: &str,
    valid: impl Iterator<Item = &'static str>,
) -> PolicyError {
    source.place(at.span().start).error(Problem::UnknownKey {
        key: key.to_owned(),
        nearest: nearest(key, valid).unwrap_or_default().to_owned(),
    })
}

/// One whole value: a single setting, or an entry of a list.
pub(super) trait Item: PartialEq + Sized {
    fn read(written: Written<'_>) -> Result<Self, PolicyError>;
    fn show(&self) -> Value;
    fn schema() -> Value;
}

/// The value of a key, which each file of an `extends` chain merges into.
pub(super) trait Setting {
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

impl<T: Item> Item for Option<T> {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        T::read(written).map(Some)
    }

    fn show(&self) -> Value {
        self.as_ref().map_or(Value::Null, Item::show)
    }

    fn schema() -> Value {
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
