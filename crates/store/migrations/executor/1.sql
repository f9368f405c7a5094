-- The executor's tables. Times are milliseconds since the Unix epoch.

-- An append advances next_position only where the epoch matches. That fences an old owner and orders the shard's appends.
CREATE TABLE shards (
    shard BIGINT PRIMARY KEY,
    owner TEXT,
    epoch BIGINT NOT NULL DEFAULT 0,
    next_position BIGINT NOT NULL DEFAULT 0
) WITHOUT ROWID;

WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < 63)
INSERT INTO shards (shard) SELECT n FROM numbers;

-- The executors that share the shards. An owner that has no row here has lost its shards.
CREATE TABLE executors (
    owner TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    leaving BOOLEAN NOT NULL,
    -- When it last renewed after a gap, or 0.
    back_at BIGINT NOT NULL
);

-- How far each shard's appends have been passed to the bus.
CREATE TABLE feed (
    shard BIGINT PRIMARY KEY,
    next_position BIGINT NOT NULL DEFAULT 0
) WITHOUT ROWID;
INSERT INTO feed (shard) SELECT shard FROM shards;

-- One row holds the events that one run added in one commit. head is the hash chain after the last of them.
CREATE TABLE journal (
    run_id TEXT NOT NULL,
    last_seq BIGINT NOT NULL,
    shard BIGINT NOT NULL,
    position BIGINT NOT NULL,
    head BLOB NOT NULL,
    headers BLOB NOT NULL,
    payloads BLOB NOT NULL,
    UNIQUE (run_id, last_seq)
);

-- What the journal adds up to, for lists and for finding work. wake_at is 0 while the run is busy, or else its next timer.
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    shard BIGINT NOT NULL,
    tenant TEXT NOT NULL,
    flow_id TEXT NOT NULL,
    version BIGINT NOT NULL,
    sub TEXT NOT NULL,
    by_agent BOOLEAN NOT NULL,
    started_at BIGINT NOT NULL,
    status TEXT NOT NULL,
    rollback TEXT NOT NULL,
    needs_person BOOLEAN NOT NULL,
    set_aside BOOLEAN NOT NULL,
    result_seq BIGINT NOT NULL,
    wake_at BIGINT,
    updated_at BIGINT NOT NULL
) WITHOUT ROWID;
CREATE INDEX runs_of_tenant ON runs (tenant, id);
CREATE INDEX runs_of_flow ON runs (tenant, flow_id, id);
CREATE INDEX runs_by_status ON runs (tenant, status, id) WHERE status <> 'completed';
CREATE INDEX runs_due ON runs (wake_at, id) WHERE wake_at IS NOT NULL;

-- Pending approvals and open incidents. A row goes when its request is closed.
CREATE TABLE requests (
    run_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    number BIGINT NOT NULL,
    tenant TEXT NOT NULL,
    flow_id TEXT NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (run_id, kind, number)
);
CREATE INDEX requests_of_tenant ON requests (tenant, kind, run_id, number);

-- Commands on their way to a shard's owner. The reply commits with the events that the command caused.
CREATE TABLE inbox (
    position INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    run_id TEXT NOT NULL,
    shard BIGINT NOT NULL,
    posted_at BIGINT NOT NULL,
    reply BLOB,
    command BLOB
);
CREATE INDEX inbox_unanswered ON inbox (run_id, position) WHERE reply IS NULL;

-- key is a digest of the Idempotency-Key with its caller and flow.
CREATE TABLE start_keys (
    key TEXT PRIMARY KEY,
    input_digest TEXT NOT NULL,
    run_id TEXT NOT NULL UNIQUE
) WITHOUT ROWID;

-- Recent calls of runs that clients started, for input.history. client is a digest of tenant, sub and azp.
CREATE TABLE client_calls (
    position INTEGER PRIMARY KEY,
    client TEXT NOT NULL,
    run_id TEXT NOT NULL,
    call TEXT NOT NULL,
    time BIGINT NOT NULL,
    status TEXT NOT NULL,
    tool TEXT NOT NULL,
    args BLOB NOT NULL,
    result BLOB,
    UNIQUE (run_id, call)
);
CREATE INDEX client_calls_recent ON client_calls (client, time);
