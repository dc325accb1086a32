//! A tenant's name, checked once.

use std::fmt;
use std::str::FromStr;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use serde::{Deserialize, Serialize};

const SANDBOX_PREFIX: &str = "sbx";
const SANDBOX_DIGITS: usize = 20;

/// A name that is safe as a file name, an argument, a label and a word in a remote shell.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct TenantName(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "a tenant's name is 1 to {} lower-case letters, digits, `-` and `_`, \
     and starts and ends with a letter or a digit",
    TenantName::MAX_LEN
)]
pub(crate) struct InvalidName;

impl TenantName {
    pub(crate) const MAX_LEN: usize = 40;

    /// A sandbox's id. It has no `-`, for `PORT-ID.DOMAIN`, and 100 random bits, since the URL of
    /// a public port has no other secret.
    pub(crate) fn for_sandbox() -> Result<Self, getrandom::Error> {
        const DIGITS: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
        let mut random = [0; SANDBOX_DIGITS];
        getrandom::fill(&mut random)?;
        let digits = random.iter().map(|byte| char::from(DIGITS[usize::from(byte % 32)]));
        Ok(Self(SANDBOX_PREFIX.chars().chain(digits).collect()))
    }

    /// Whether it has that form. Only its record says that a tenant is a sandbox.
    pub(crate) fn is_sandbox_id(&self) -> bool {
        let digits = self.0.strip_prefix(SANDBOX_PREFIX).unwrap_or_default();
        digits.len() == SANDBOX_DIGITS && !digits.contains(['-', '_'])
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// Every process puts its work for this tenant in such a span. It shows from the level `info`
    /// on.
    pub(crate) fn span(&self) -> tracing::Span {
        tracing::info_span!("tenant", name = %self)
    }
}

impl FromStr for TenantName {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let valid = name.len() <= Self::MAX_LEN
            && name.starts_with(plain)
            && name.ends_with(plain)
            && name.chars().all(|c| plain(c) || c == '-' || c == '_');
        valid.then(|| Self(name.to_owned())).ok_or(InvalidName)
    }
}

impl TryFrom<String> for TenantName {
    type Error = InvalidName;

    fn try_from(name: String) -> Result<Self, InvalidName> {
        name.parse()
    }
}

impl fmt::Display for TenantName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl ToSql for TenantName {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        self.0.to_sql(parameter)
    }
}

/// Checked again on the way out, because the gateway can write the database.
impl FromSql for TenantName {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map_err(FromSqlError::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_never_a_path_an_option_or_shell_syntax() {
        let longest = "a".repeat(TenantName::MAX_LEN);
        for good in ["a", "7", "team-a", "build_bot2", &longest] {
            assert_eq!(good.parse::<TenantName>().unwrap().as_str(), good);
        }
        let too_long = format!("{longest}a");
        for bad in [
            "", ".", "..", "a/b", "a.b", "-a", "a-", "_a", "Team", "a b", "a;b", "$a", "a\n",
            "a\0b", "é", &too_long,
        ] {
            assert!(bad.parse::<TenantName>().is_err(), "{bad:?}");
        }
    }
}
