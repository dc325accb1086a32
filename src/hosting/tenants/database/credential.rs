//! What a token, an invite and an OAuth grant have in common.

use std::str::FromStr;
use std::sync::Arc;

use rusqlite::Row;

use super::store::DatabaseError;
use crate::audit::Caller;

/// An invite passes all of this on to its grant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Credential {
    /// Random, and no secret.
    pub(crate) id: String,
    pub(crate) label: Option<String>,
    pub(crate) read_only: bool,
    /// Otherwise it has the tenant's default shell, which outlasts a `token reset`.
    pub(crate) own_shell: bool,
}

impl Credential {
    pub(crate) const COLUMNS: &str = "credential, label, read_only, own_shell";

    pub(crate) fn new(label: Option<Label>, read_only: bool) -> Result<Self, DatabaseError> {
        let id = format!("{:012x}", getrandom::u64().map_err(DatabaseError::Random)? >> 16);
        Ok(Self { id, label: label.map(|label| label.0), read_only, own_shell: true })
    }

    /// That of `user create` and `token reset`.
    pub(super) fn first() -> Result<Self, DatabaseError> {
        Ok(Self { own_shell: false, ..Self::new(Some(Label("default".to_owned())), false)? })
    }

    /// Reads a row that has [`Self::COLUMNS`].
    pub(crate) fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get("credential")?,
            label: row.get("label")?,
            read_only: row.get("read_only")?,
            own_shell: row.get("own_shell")?,
        })
    }

    pub(crate) fn caller(&self) -> Arc<Caller> {
        let name = self.label.as_ref().unwrap_or(&self.id).clone();
        Arc::new(Caller {
            name,
            id: self.id.clone(),
            own_shell: self.own_shell,
            read_only: self.read_only,
        })
    }
}

/// The operator's name for a credential. Several may have the same, as during a rotation.
#[derive(Clone)]
pub(crate) struct Label(String);

#[derive(Debug, thiserror::Error)]
#[error("a label is 1 to 64 characters, with no control character and no space at either end")]
pub(crate) struct InvalidLabel;

impl FromStr for Label {
    type Err = InvalidLabel;

    fn from_str(label: &str) -> Result<Self, InvalidLabel> {
        let valid = (1..=64).contains(&label.chars().count())
            && label.trim() == label
            && !label.contains(char::is_control);
        valid.then(|| Self(label.to_owned())).ok_or(InvalidLabel)
    }
}
