-- `stops` counts the operator's orders to stop: the gateway drops a link that is older than the last.
ALTER TABLE tenants ADD COLUMN suspended INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tenants ADD COLUMN stops INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tenants ADD COLUMN calls INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tenants ADD COLUMN last_used INTEGER;

-- A tenant has any number of tokens. Tokens, invites and grants each get `credential`, their public
-- id. The tokens and grants that exist go on sharing their tenant's default shell.
CREATE TABLE new_tokens (
    hash BLOB PRIMARY KEY,
    tenant INTEGER NOT NULL REFERENCES tenants(id) ON DELETE CASCADE,
    created INTEGER NOT NULL,
    expires INTEGER,
    credential TEXT NOT NULL UNIQUE,
    label TEXT,
    read_only INTEGER NOT NULL,
    own_shell INTEGER NOT NULL,
    last_used INTEGER
) STRICT;
INSERT INTO new_tokens
SELECT hash, tenant, created, NULL, lower(hex(randomblob(6))), 'default', 0, 0, NULL FROM tokens;
DROP TABLE tokens;
ALTER TABLE new_tokens RENAME TO tokens;
CREATE INDEX tokens_by_tenant ON tokens(tenant);

ALTER TABLE invites ADD COLUMN credential TEXT NOT NULL DEFAULT '';
ALTER TABLE invites ADD COLUMN label TEXT;
ALTER TABLE invites ADD COLUMN read_only INTEGER NOT NULL DEFAULT 0;
ALTER TABLE invites ADD COLUMN own_shell INTEGER NOT NULL DEFAULT 1;
UPDATE invites SET credential = lower(hex(randomblob(6)));

ALTER TABLE oauth_grants ADD COLUMN credential TEXT NOT NULL DEFAULT '';
ALTER TABLE oauth_grants ADD COLUMN label TEXT;
ALTER TABLE oauth_grants ADD COLUMN read_only INTEGER NOT NULL DEFAULT 0;
ALTER TABLE oauth_grants ADD COLUMN own_shell INTEGER NOT NULL DEFAULT 0;
ALTER TABLE oauth_grants ADD COLUMN last_used INTEGER;
UPDATE oauth_grants SET credential = lower(hex(randomblob(6)));
CREATE INDEX oauth_grants_by_credential ON oauth_grants(credential);
