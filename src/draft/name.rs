//! A draft's name, which is also that of a folder in the state and of the branch `draft/NAME`.

use std::fmt;
use std::str::FromStr;

const MAX_LENGTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub(crate) struct DraftName(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "a draft's name has up to {MAX_LENGTH} ASCII letters, digits, `-`, `_` and `.`, and starts \
     with a letter or a digit. Like a branch's, it has no `..`, and doesn't end in `.` or `.lock`"
)]
pub(crate) struct InvalidName;

impl DraftName {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for DraftName {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        let is_plain = name.len() <= MAX_LENGTH
            && name.starts_with(|it: char| it.is_ascii_alphanumeric())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
        let git_refuses =
            name.contains("..") || [".", ".lock"].iter().any(|end| name.ends_with(end));
        (is_plain && !git_refuses).then(|| Self(name.to_owned())).ok_or(InvalidName)
    }
}

impl fmt::Display for DraftName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&self.0)
    }
}
