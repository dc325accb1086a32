-- The sandbox API. A key's policy is not here, since the gateway can write this file.
CREATE TABLE api_keys (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    hash BLOB NOT NULL UNIQUE,
    created INTEGER NOT NULL,
    max_sandboxes INTEGER NOT NULL
) STRICT;

-- A sandbox, or a snapshot of one, is a tenant with a row here. Its times are in milliseconds.
CREATE TABLE sandboxes (
    tenant INTEGER PRIMARY KEY REFERENCES tenants(id) ON DELETE CASCADE,
    key INTEGER NOT NULL REFERENCES api_keys(id),
    is_snapshot INTEGER NOT NULL,
    state TEXT NOT NULL,
    started INTEGER NOT NULL,
    deadline INTEGER,
    template TEXT NOT NULL,
    source TEXT,
    alias TEXT,
    request TEXT,
    seed BLOB NOT NULL,
    size TEXT NOT NULL,
    settings TEXT NOT NULL
) STRICT;
CREATE INDEX sandboxes_by_key ON sandboxes(key, is_snapshot, state);
CREATE INDEX sandboxes_by_deadline ON sandboxes(deadline);
CREATE INDEX sandboxes_by_request ON sandboxes(key, request) WHERE request IS NOT NULL;
