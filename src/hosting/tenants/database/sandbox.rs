//! What the database holds of a sandbox, or of a snapshot.

use std::collections::BTreeMap;

use rusqlite::Row;
use rusqlite::types::{FromSqlError, Type};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::credential::Credential;
use super::credentials::Identity;
use super::secret::SecretHash;
use super::store::{Database, DatabaseError};
use super::tenants::Tenant;
use crate::hosting::tenants::name::TenantName;
use crate::policy::narrowing::{Narrowing, NarrowingError};

const ACCESS: &[u8] = b"access";

/// It has no `Debug`, since it holds secrets. Its times are milliseconds since the Unix epoch.
#[derive(Clone)]
pub(crate) struct Sandbox {
    /// Its name is the sandbox's id.
    pub(crate) tenant: Tenant,
    /// It rises with each that is made.
    pub(crate) serial: i64,
    pub(crate) key: TenantName,
    pub(crate) key_id: i64,
    pub(crate) is_snapshot: bool,
    pub(crate) state: SandboxState,
    /// When it was made, or last resumed.
    pub(crate) started: i64,
    /// When the gateway next acts on it by itself: it pauses it, or else destroys it.
    pub(crate) deadline: Option<i64>,
    /// The template or snapshot that was asked for.
    pub(crate) template: String,
    /// The sandbox or snapshot whose files it began with.
    pub(crate) source: Option<TenantName>,
    /// A snapshot's name.
    pub(crate) alias: Option<String>,
    pub(crate) size: SandboxSize,
    pub(crate) settings: SandboxSettings,
    /// Its tokens derive from this. A hash would not do: `connect` hands them out again, and they
    /// are the keys of signed URLs.
    seed: [u8; 32],
}

/// No client sees a sandbox that is `Starting` or `Ending`. A snapshot is always `Paused`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SandboxState {
    Starting,
    Running,
    Paused,
    Ending,
}

/// The limits of its policy, as they were when it was made.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SandboxSize {
    pub(crate) cpus: u32,
    pub(crate) memory_bytes: u64,
    pub(crate) disk_bytes: u64,
}

/// What its client chose. The supervisor sees none of it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SandboxSettings {
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) network: SandboxNetwork,
    /// How many seconds it runs for, also after a request has resumed it.
    pub(crate) timeout: u32,
    pub(crate) auto_pause: bool,
    pub(crate) auto_resume: bool,
    /// For how many seconds it is kept while it is paused. Otherwise it is kept for good.
    pub(crate) paused_retention: Option<u32>,
}

/// It only ever narrows the key's policy.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SandboxNetwork {
    pub(crate) allow_internet_access: Option<bool>,
    pub(crate) allow_out: Vec<String>,
    pub(crate) deny_out: Vec<String>,
    pub(crate) allow_public_traffic: Option<bool>,
    pub(crate) mask_request_host: Option<String>,
    /// How often it has been changed.
    pub(crate) revision: u64,
}

impl SandboxNetwork {
    pub(crate) fn narrowing(&self) -> Result<Narrowing, NarrowingError> {
        let everything = (self.allow_internet_access == Some(false)).then(|| "0.0.0.0/0".into());
        let denied: Vec<_> = self.deny_out.iter().cloned().chain(everything).collect();
        Narrowing::new(&self.allow_out, &denied)
    }
}

impl SandboxState {
    const ALL: [Self; 4] = [Self::Starting, Self::Running, Self::Paused, Self::Ending];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Ending => "ending",
        }
    }
}

impl Sandbox {
    pub(super) const SELECT: &str = "\
        SELECT tenants.*, api_keys.name AS key_name, sandboxes.* FROM sandboxes
        JOIN tenants ON tenants.id = sandboxes.tenant JOIN api_keys ON api_keys.id = sandboxes.key";

    pub(super) fn from_row(row: &Row) -> rusqlite::Result<Self> {
        let state: String = row.get("state")?;
        let state = SandboxState::ALL.into_iter().find(|it| it.as_str() == state);
        Ok(Self {
            tenant: Tenant::from_row(row)?,
            serial: row.get("tenant")?,
            key: row.get("key_name")?,
            key_id: row.get("key")?,
            is_snapshot: row.get("is_snapshot")?,
            state: state.ok_or(FromSqlError::InvalidType)?,
            started: row.get("started")?,
            deadline: row.get("deadline")?,
            template: row.get("template")?,
            source: row.get("source")?,
            alias: row.get("alias")?,
            size: json(row, "size")?,
            settings: json(row, "settings")?,
            seed: row.get("seed")?,
        })
    }

    pub(crate) fn id(&self) -> &TenantName {
        &self.tenant.name
    }

    /// Whether clients can see it. One that has timed out is gone before it has been destroyed.
    pub(crate) fn exists_at(&self, now: i64) -> bool {
        match self.state {
            SandboxState::Starting | SandboxState::Ending => false,
            SandboxState::Running if self.settings.auto_pause => true,
            SandboxState::Running | SandboxState::Paused => !self.is_due(now),
        }
    }

    pub(crate) fn is_due(&self, now: i64) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }

    pub(crate) fn access_token(&self) -> String {
        token(&self.seed, ACCESS)
    }

    /// What a request to one of its ports must show, unless they are public.
    pub(crate) fn traffic_token(&self) -> Option<String> {
        (self.settings.network.allow_public_traffic == Some(false))
            .then(|| token(&self.seed, b"traffic"))
    }

    /// Hashes are compared, so that the time taken tells nothing of the token.
    pub(crate) fn accepts(&self, access_token: &str) -> bool {
        SecretHash::of(access_token) == SecretHash::of(&self.access_token())
    }

    /// Its key stands as the credential of all that is done to it.
    pub(crate) fn identity(&self) -> Identity {
        let (id, label) = (format!("key-{}", self.key_id), Some(self.key.to_string()));
        let credential = Credential { id, label, read_only: false, own_shell: false };
        Identity { tenant: self.tenant.clone(), credential }
    }
}

impl Database {
    /// The id of the sandbox whose access token passes `test`, which runs with no lock held.
    pub(crate) fn sandbox_by_token(
        &self,
        mut test: impl FnMut(&str) -> bool,
    ) -> Result<Option<String>, DatabaseError> {
        let mut last = i64::MIN;
        loop {
            let batch: Vec<(i64, [u8; 32], String)> = self.read(|connection| {
                let mut query = connection.prepare_cached(
                    "SELECT tenant, seed, name FROM sandboxes JOIN tenants ON tenants.id = tenant
                     WHERE NOT is_snapshot AND tenant > ? ORDER BY tenant LIMIT 128",
                )?;
                let rows =
                    query.query_map([last], |it| Ok((it.get(0)?, it.get(1)?, it.get(2)?)))?;
                Ok(rows.collect::<Result<Vec<_>, _>>()?)
            })?;
            let Some(end) = batch.last().map(|it| it.0) else { return Ok(None) };
            if let Some((_, _, id)) = batch.into_iter().find(|it| test(&token(&it.1, ACCESS))) {
                return Ok(Some(id));
            }
            last = end;
        }
    }
}

fn token(seed: &[u8; 32], purpose: &[u8]) -> String {
    blake3::keyed_hash(seed, purpose).to_string()
}

fn json<T: DeserializeOwned>(row: &Row, column: &str) -> rusqlite::Result<T> {
    serde_json::from_str(&row.get::<_, String>(column)?)
        .map_err(|cause| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, cause.into()))
}
