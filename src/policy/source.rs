//! The text of one policy, and where it came from.

use std::borrow::Cow;
use std::path::PathBuf;

use super::{Place, PolicyError, Problem};

/// The policies built into the program, by name.
pub(crate) const SHIPPED: [(&str, &str); 5] = [
    ("default", include_str!("../../policies/default.toml")),
    ("read-only", include_str!("../../policies/read-only.toml")),
    ("strict", include_str!("../../policies/strict.toml")),
    ("no-namespaces", include_str!("../../policies/no-namespaces.toml")),
    ("tenant", include_str!("../../policies/tenant.toml")),
];

pub(super) fn shipped_names() -> String {
    SHIPPED.map(|(name, _)| name).join(", ")
}

pub(crate) struct Source {
    pub(super) name: String,
    pub(super) text: Cow<'static, str>,
    pub(super) file: Option<Origin>,
}

/// The absolute paths of a policy file.
pub(crate) struct Origin {
    /// As it was named. Whoever can redirect a link on it chooses the policy.
    pub(crate) spelled: PathBuf,
    /// What its own relative paths start from.
    pub(crate) canonical: PathBuf,
}

impl Source {
    pub(crate) fn shipped(name: &str) -> Option<Self> {
        let (name, text) = SHIPPED.into_iter().find(|(known, _)| *known == name)?;
        Some(Self { name: name.to_owned(), text: text.into(), file: None })
    }

    pub(super) fn is_shipped_as(&self, name: &str) -> bool {
        self.file.is_none() && self.name == name
    }

    pub(super) fn inline(text: &str) -> Self {
        Self { name: "policy".to_owned(), text: text.to_owned().into(), file: None }
    }

    /// A policy read from `file`. Bytes that aren't text are refused: a pattern with a
    /// replacement character in it would hide nothing.
    pub(crate) fn file(file: Origin, bytes: &[u8]) -> Result<Self, PolicyError> {
        let name = file.canonical.display().to_string();
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        let source = Self { name, text: text.into_owned().into(), file: Some(file) };
        let suspect = if malformed { '\u{FFFD}' } else { '\0' };
        match source.text.find(suspect) {
            Some(offset) => Err(source.place(offset).error(Problem::Encoding)),
            None => Ok(source),
        }
    }

    /// The line that holds the byte at `offset`.
    pub(super) fn place(&self, offset: usize) -> Place {
        let before = &self.text.as_bytes()[..offset.min(self.text.len())];
        Place {
            file: self.name.as_str().into(),
            line: Some(1 + memchr::memchr_iter(b'\n', before).count()),
        }
    }
}
