//! Tokens, invites and codes: shown once, stored as hashes.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rusqlite::types::{Assign, ToSql};
use sha2::{Digest, Sha256};

use super::store::DatabaseError;

/// A fresh secret. It has no `Debug` or `Display`, so that it can't reach a log by accident.
pub(crate) struct TenantSecret(String);

impl TenantSecret {
    /// 256 random bits after `prefix`, which tells people and secret scanners what they have found.
    pub(crate) fn mint(prefix: &str) -> Result<Self, DatabaseError> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map_err(DatabaseError::Random)?;
        Ok(Self(format!("{prefix}{}", URL_SAFE_NO_PAD.encode(bytes))))
    }

    /// The same in hex, which is all that some releases of the E2B SDKs accept in a key.
    pub(crate) fn mint_hex(prefix: &str) -> Result<Self, DatabaseError> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map_err(DatabaseError::Random)?;
        Ok(Self(bytes.iter().fold(prefix.to_owned(), |text, byte| format!("{text}{byte:02x}"))))
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }

    pub(crate) fn hash(&self) -> SecretHash {
        SecretHash::of(&self.0)
    }
}

/// What the database keeps of a secret. With 256 random bits there is nothing to guess, so a slow
/// hash would add nothing, and a look-up's timing tells only about the hash.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct SecretHash([u8; 32]);

impl SecretHash {
    pub(crate) fn of(secret: &str) -> Self {
        Self(Sha256::digest(secret).into())
    }

    /// How a token that is read-only or expires is stored. A gateway of the first release, which
    /// may still run after an upgrade, would ignore those limits. It never finds this form.
    pub(super) fn of_limited_token(self) -> Vec<u8> {
        [&self.0[..], &[1]].concat()
    }
}

impl ToSql for SecretHash {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        self.0.as_slice().to_sql(parameter)
    }
}
