//! One value of a policy file, with the line that it stands on.

use std::path::Path;

use serde_json::Value;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use crate::policy::error::nearest;
use crate::policy::{Location, PolicyError, Problem, Source};

/// A value as one file spells it.
#[derive(Clone, Copy)]
pub(in crate::policy) struct Written<'a> {
    pub(in crate::policy) key: &'static str,
    pub(in crate::policy) value: &'a Spanned<DeValue<'a>>,
    pub(in crate::policy) source: &'a Source,
    pub(in crate::policy) home: Option<&'a Path>,
}

impl<'a> Written<'a> {
    pub(in crate::policy) fn location(self) -> Location {
        self.source.location(self.value.span().start)
    }

    pub(in crate::policy) fn error(self, problem: Problem) -> PolicyError {
        self.location().error(problem)
    }

    pub(in crate::policy) fn invalid(self, expected: &'static str) -> PolicyError {
        let key = self.key;
        self.error(Problem::Invalid { key, expected })
    }

    /// A NUL can be in no path, variable or argument, so no string may hold one.
    pub(in crate::policy) fn text(self, expected: &'static str) -> Result<&'a str, PolicyError> {
        let text = self.value.get_ref().as_str();
        text.filter(|text| !text.contains('\0')).ok_or_else(|| self.invalid(expected))
    }

    pub(in crate::policy) fn integer(self) -> Option<i64> {
        let integer = self.value.get_ref().as_integer()?;
        i64::from_str_radix(integer.as_str(), integer.radix()).ok()
    }

    pub(in crate::policy) fn items(self) -> Result<impl Iterator<Item = Self>, PolicyError> {
        let list = self.value.get_ref().as_array();
        let list = list.ok_or_else(|| self.invalid("a list, in square brackets"))?;
        Ok(list.iter().map(move |value| Self { value, ..self }))
    }

    pub(in crate::policy) fn table(
        self,
        expected: &'static str,
    ) -> Result<&'a DeTable<'a>, PolicyError> {
        let table = self.value.get_ref().as_table();
        table.ok_or_else(|| self.invalid(expected))
    }

    /// The values of a table that may have the keys `names` and no other.
    pub(super) fn fields<const N: usize>(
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

pub(in crate::policy) fn unknown(
    source: &Source,
    at: &Spanned<DeString<'_>>,
    key: &str,
    valid: impl Iterator<Item = &'static str>,
) -> PolicyError {
    source.location(at.span().start).error(Problem::UnknownKey {
        key: key.to_owned(),
        nearest: nearest(key, valid).unwrap_or_default().to_owned(),
    })
}

/// One whole value: a single setting, or an entry of a list.
pub(in crate::policy) trait Item: PartialEq + Sized {
    fn read(written: Written<'_>) -> Result<Self, PolicyError>;
    fn show(&self) -> Value;
    fn schema() -> Value;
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
