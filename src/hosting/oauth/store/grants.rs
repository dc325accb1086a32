//! A grant's life: consent gives a code, the code gives tokens, and each refresh replaces them.
//!
//! A refresh token is `FAMILY.SECRET`. The grant keeps a hash of the family and of each token that
//! still works, so any older token is recognised as reused although none is stored.

use rusqlite::{Connection, OptionalExtension, Transaction, params};

use super::clients::OAuthClient;
use crate::hosting::tenants::TenantSecret;
use crate::hosting::tenants::database::{
    Credential, Database, DatabaseError, Identity, SecretHash, redeem_invite,
};

pub(super) const CODE_SECONDS: i64 = 300;
pub(crate) const ACCESS_SECONDS: i64 = 3600;
/// Counted from the last refresh.
pub(super) const REFRESH_SECONDS: i64 = 30 * 24 * 3600;
/// How long a refresh token still works after its first use. Two windows of a client share one
/// token, and both refresh when their access token expires.
pub(super) const GRACE_SECONDS: i64 = 30;
/// Of each kind, for one grant: every window needs its own, and calls under way their old one.
pub(super) const TOKENS_KEPT: u32 = 32;

/// What a person agrees to.
pub(crate) struct Consent {
    pub(crate) client: OAuthClient,
    pub(crate) redirect_uri: String,
    pub(crate) challenge: String,
    pub(crate) resource: String,
}

/// What a client shows at the token endpoint.
pub(crate) enum Proof {
    /// `challenge` is computed from the client's verifier.
    Code {
        code: String,
        challenge: String,
        redirect_uri: Option<String>,
    },
    Refresh(String),
}

pub(crate) enum TokenExchange {
    Issued {
        access: TenantSecret,
        refresh: TenantSecret,
        /// The refresh token had been used before, within its grace.
        is_repeat: bool,
    },
    /// It was spent before, so two parties hold it. The grant has been revoked.
    Reused,
    Invalid,
}

/// A live grant, as found by one of its secrets.
pub(crate) struct OAuthGrant {
    id: i64,
    pub(crate) identity: Identity,
}

impl Database {
    /// Spends the invite and gives an authorization code, or does neither.
    pub(crate) fn consent(
        &self,
        invite: &str,
        consent: &Consent,
        now: i64,
    ) -> Result<Option<(Identity, TenantSecret)>, DatabaseError> {
        let Consent { client, redirect_uri, challenge, resource } = consent;
        self.write(|transaction| {
            let Some(identity) = redeem_invite(transaction, invite, now)? else { return Ok(None) };
            let Credential { id, label, read_only, own_shell } = &identity.credential;
            let code = TenantSecret::mint("pgc_")?;
            transaction.execute("DELETE FROM oauth_grants WHERE expires <= ?", [now])?;
            transaction.execute(
                "INSERT INTO oauth_grants (tenant, client, client_name, redirect_uri, challenge,
                                           resource, code_hash, created, expires,
                                           credential, label, read_only, own_shell)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                params![
                    identity.tenant.id,
                    client.id,
                    client.name,
                    redirect_uri,
                    challenge,
                    resource,
                    code.hash(),
                    now,
                    now + CODE_SECONDS,
                    id,
                    label,
                    read_only,
                    own_shell
                ],
            )?;
            Ok(Some((identity, code)))
        })
    }

    /// The grant that `proof` belongs to, spent or not, if it is this client's for this resource.
    pub(crate) fn grant(
        &self,
        proof: &Proof,
        client: &str,
        resource: &str,
        now: i64,
    ) -> Result<Option<OAuthGrant>, DatabaseError> {
        let live = "client = ?1 AND resource = ?2 AND expires > ?3";
        self.read(|connection| match proof {
            Proof::Code { code, challenge, redirect_uri } => find(
                connection,
                &format!("{live} AND code_hash = ?4 AND challenge = ?5 AND redirect_uri = ifnull(?6, redirect_uri)"),
                params![client, resource, now, SecretHash::of(code), challenge, redirect_uri],
            ),
            Proof::Refresh(token) => find(
                connection,
                &format!("{live} AND family_hash = ?4"),
                params![client, resource, now, SecretHash::of(family(token))],
            ),
        })
    }

    /// The client's grant that an access or a refresh token belongs to.
    pub(crate) fn grant_of_token(
        &self,
        token: &str,
        client: &str,
    ) -> Result<Option<OAuthGrant>, DatabaseError> {
        let condition = "client = ? AND (family_hash = ?
                         OR id = (SELECT grant_id FROM oauth_access WHERE hash = ?))";
        let (family, access) = (SecretHash::of(family(token)), SecretHash::of(token));
        self.read(|connection| find(connection, condition, params![client, family, access]))
    }

    /// Spends `proof`, by which `grant` was found.
    pub(crate) fn exchange(
        &self,
        grant: &OAuthGrant,
        proof: &Proof,
        now: i64,
    ) -> Result<TokenExchange, DatabaseError> {
        let (family, parent) = match proof {
            Proof::Code { .. } => (TenantSecret::mint("pgr_")?.expose().to_owned(), None),
            Proof::Refresh(token) => (family(token).to_owned(), Some(SecretHash::of(token))),
        };
        let (access, refresh) =
            (TenantSecret::mint("pga_")?, TenantSecret::mint(&format!("{family}."))?);
        self.write(|transaction| {
            let is_good = match parent {
                None => spend_code(transaction, grant, &family)?,
                Some(token) => spend_refresh_token(transaction, grant, token, now)?,
            };
            if !is_good {
                let was_live = delete(transaction, grant)?;
                return Ok(if was_live { TokenExchange::Reused } else { TokenExchange::Invalid });
            }
            let is_repeat = transaction
                .prepare_cached("SELECT 1 FROM oauth_refresh WHERE grant_id = ? AND parent = ?")?
                .exists(params![grant.id, parent])?;
            transaction.execute(
                "UPDATE oauth_grants SET expires = ? WHERE id = ?",
                params![now + REFRESH_SECONDS, grant.id],
            )?;
            transaction.execute(
                "INSERT INTO oauth_refresh (hash, grant_id, parent, expires) VALUES (?, ?, ?, ?)",
                params![refresh.hash(), grant.id, parent, now + REFRESH_SECONDS],
            )?;
            transaction.execute(
                "INSERT INTO oauth_access (hash, grant_id, expires) VALUES (?, ?, ?)",
                params![access.hash(), grant.id, now + ACCESS_SECONDS],
            )?;
            for table in ["oauth_access", "oauth_refresh"] {
                let trim = format!(
                    "DELETE FROM {table} WHERE grant_id = ?1 AND rowid NOT IN (
                         SELECT rowid FROM {table} WHERE grant_id = ?1 AND expires > ?2
                         ORDER BY rowid DESC LIMIT ?3)"
                );
                transaction.execute(&trim, params![grant.id, now, TOKENS_KEPT])?;
            }
            Ok(TokenExchange::Issued { access, refresh, is_repeat })
        })
    }

    pub(crate) fn revoke(&self, grant: &OAuthGrant) -> Result<(), DatabaseError> {
        self.write(|transaction| Ok(delete(transaction, grant).map(drop)?))
    }

    /// Whose access token this is, if it was issued for `resource`.
    pub(crate) fn authenticate_access(
        &self,
        token: &str,
        resource: &str,
        now: i64,
    ) -> Result<Option<Identity>, DatabaseError> {
        let condition = "resource = ?
                         AND id = (SELECT grant_id FROM oauth_access WHERE hash = ? AND expires > ?)";
        let hash = SecretHash::of(token);
        let grant =
            self.read(|connection| find(connection, condition, params![resource, hash, now]))?;
        Ok(grant.map(|grant| grant.identity))
    }
}

/// False if the code was spent before.
fn spend_code(
    transaction: &Transaction,
    grant: &OAuthGrant,
    family: &str,
) -> rusqlite::Result<bool> {
    let spend = "UPDATE oauth_grants SET family_hash = ? WHERE id = ? AND family_hash IS NULL";
    Ok(transaction.execute(spend, params![SecretHash::of(family), grant.id])? > 0)
}

/// Starts the token's grace, which no later use prolongs, and ends that of the token before it.
/// False if its own is over.
fn spend_refresh_token(
    transaction: &Transaction,
    grant: &OAuthGrant,
    token: SecretHash,
    now: i64,
) -> rusqlite::Result<bool> {
    transaction.execute(
        "DELETE FROM oauth_refresh WHERE hash = (SELECT parent FROM oauth_refresh WHERE hash = ?)",
        [token],
    )?;
    let spent = transaction.execute(
        "UPDATE oauth_refresh SET expires = min(expires, ?)
         WHERE hash = ? AND grant_id = ? AND expires > ?",
        params![now + GRACE_SECONDS, token, grant.id, now],
    )?;
    Ok(spent > 0)
}

fn family(refresh_token: &str) -> &str {
    refresh_token.split_once('.').map_or("", |(family, _)| family)
}

fn find(
    connection: &Connection,
    condition: &str,
    values: impl rusqlite::Params,
) -> Result<Option<OAuthGrant>, DatabaseError> {
    let mut query = connection.prepare_cached(&format!(
        "SELECT tenants.*, found.id AS grant_id, {columns}
         FROM (SELECT id, tenant, {columns} FROM oauth_grants WHERE {condition}) AS found
         JOIN tenants ON tenants.id = found.tenant",
        columns = Credential::COLUMNS
    ))?;
    let grant = |row: &rusqlite::Row| {
        Ok(OAuthGrant { id: row.get("grant_id")?, identity: Identity::from_row(row)? })
    };
    Ok(query.query_row(values, grant).optional()?)
}

/// The grant's tokens go with it.
fn delete(transaction: &Transaction, grant: &OAuthGrant) -> rusqlite::Result<bool> {
    Ok(transaction.execute("DELETE FROM oauth_grants WHERE id = ?", [grant.id])? > 0)
}
