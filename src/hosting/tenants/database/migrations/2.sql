-- A grant may have several refresh tokens, one for each window of its client.
-- `parent` is the hash of the token that this one was given for.
CREATE TABLE oauth_refresh (
    hash BLOB PRIMARY KEY,
    grant_id INTEGER NOT NULL REFERENCES oauth_grants(id) ON DELETE CASCADE,
    parent BLOB,
    expires INTEGER NOT NULL
) STRICT;
CREATE INDEX oauth_refresh_by_grant ON oauth_refresh(grant_id);

INSERT INTO oauth_refresh (hash, grant_id, expires)
SELECT refresh_hash, id, expires FROM oauth_grants WHERE refresh_hash IS NOT NULL;
ALTER TABLE oauth_grants DROP COLUMN refresh_hash;
