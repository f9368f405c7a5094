-- The gateway's tables. Tokens and tickets are kept as SHA-256 digests only.

CREATE TABLE api_keys (
    id TEXT NOT NULL PRIMARY KEY,
    token_digest BLOB NOT NULL UNIQUE,
    tenant TEXT NOT NULL,
    -- Subject, kind, roles and scopes, as JSON.
    caller TEXT NOT NULL,
    manages_keys BOOLEAN NOT NULL,
    created_by TEXT,
    created_at_ms BIGINT NOT NULL,
    revoked_by TEXT,
    revoked_at_ms BIGINT
);
CREATE INDEX api_keys_in_use ON api_keys (tenant, id) WHERE revoked_at_ms IS NULL;

-- One row. A change that depends on which other keys exist updates it first, so that such changes take turns.
CREATE TABLE api_key_turns (taken BIGINT NOT NULL);
INSERT INTO api_key_turns VALUES (0);

CREATE TABLE stream_tickets (
    digest BLOB NOT NULL PRIMARY KEY,
    run_id TEXT NOT NULL,
    -- Of the key that asked, which may be in the config and not in api_keys.
    token_digest BLOB NOT NULL,
    expires_at_ms BIGINT NOT NULL
);
CREATE INDEX stream_tickets_by_expiry ON stream_tickets (expires_at_ms);
