-- Times are seconds since the Unix epoch. A secret is stored only as its SHA-256.

-- AUTOINCREMENT: a tenant made again under an old name never gets the old id.
CREATE TABLE tenants (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    created INTEGER NOT NULL
) STRICT;

CREATE TABLE tokens (
    hash BLOB PRIMARY KEY,
    tenant INTEGER NOT NULL UNIQUE REFERENCES tenants(id) ON DELETE CASCADE,
    created INTEGER NOT NULL
) STRICT;

CREATE TABLE invites (
    hash BLOB PRIMARY KEY,
    tenant INTEGER NOT NULL REFERENCES tenants(id) ON DELETE CASCADE,
    created INTEGER NOT NULL,
    expires INTEGER NOT NULL
) STRICT;
CREATE INDEX invites_by_tenant ON invites(tenant);

CREATE TABLE oauth_clients (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    redirect_uris TEXT NOT NULL,
    secret_hash BLOB,
    created INTEGER NOT NULL
) STRICT;

-- One consent: first an authorization code, then a family of refresh tokens.
CREATE TABLE oauth_grants (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant INTEGER NOT NULL REFERENCES tenants(id) ON DELETE CASCADE,
    client TEXT NOT NULL,
    client_name TEXT NOT NULL,
    redirect_uri TEXT NOT NULL,
    challenge TEXT NOT NULL,
    resource TEXT NOT NULL,
    code_hash BLOB NOT NULL UNIQUE,
    family_hash BLOB UNIQUE,
    refresh_hash BLOB,
    created INTEGER NOT NULL,
    expires INTEGER NOT NULL
) STRICT;
CREATE INDEX oauth_grants_by_tenant ON oauth_grants(tenant);
CREATE INDEX oauth_grants_by_client ON oauth_grants(client);

CREATE TABLE oauth_access (
    hash BLOB PRIMARY KEY,
    grant_id INTEGER NOT NULL REFERENCES oauth_grants(id) ON DELETE CASCADE,
    expires INTEGER NOT NULL
) STRICT;
CREATE INDEX oauth_access_by_grant ON oauth_access(grant_id);
