-- The orchestrator's tables.

-- Saving and publishing each update this row first, which numbers them without a gap or a race.
CREATE TABLE flows (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    latest_version BIGINT NOT NULL,
    published_version BIGINT,
    publications BIGINT NOT NULL DEFAULT 0,
    updated_at_ms BIGINT NOT NULL,
    -- The published version's.
    endpoint TEXT,
    -- The time that the schedule owes a run for, and when to try starting it. Both are null with no schedule.
    next_run_at_ms BIGINT,
    attempt_at_ms BIGINT,
    -- The latest time that a run may have been started for. It outlives publications, and never goes back.
    taken_at_ms BIGINT NOT NULL DEFAULT 0,
    schedule_error TEXT,
    -- Set in a backup, which cannot know whether the time that it owes has had its run since.
    restored BOOLEAN NOT NULL DEFAULT FALSE,
    PRIMARY KEY (tenant, id),
    UNIQUE (tenant, endpoint)
);
CREATE INDEX flows_by_attempt ON flows (attempt_at_ms) WHERE attempt_at_ms IS NOT NULL;

CREATE TABLE flow_versions (
    tenant TEXT NOT NULL,
    flow_id TEXT NOT NULL,
    version BIGINT NOT NULL,
    digest TEXT NOT NULL,
    -- The ids of the flows that it runs directly, as a JSON list.
    subflows TEXT NOT NULL,
    saved_by TEXT NOT NULL,
    saved_at_ms BIGINT NOT NULL,
    -- JSON.
    document BLOB NOT NULL,
    -- The text as it was sent, whose lines problems name.
    source BLOB NOT NULL,
    PRIMARY KEY (tenant, flow_id, version),
    FOREIGN KEY (tenant, flow_id) REFERENCES flows (tenant, id)
);

CREATE TABLE flow_publications (
    tenant TEXT NOT NULL,
    flow_id TEXT NOT NULL,
    number BIGINT NOT NULL,
    -- Null where the flow was unpublished.
    version BIGINT,
    published_by TEXT NOT NULL,
    published_at_ms BIGINT NOT NULL,
    -- The publisher's scopes and the version's schedule, as JSON.
    scopes TEXT NOT NULL,
    schedule TEXT,
    PRIMARY KEY (tenant, flow_id, number),
    FOREIGN KEY (tenant, flow_id, version) REFERENCES flow_versions (tenant, flow_id, version)
);
CREATE INDEX flow_publications_by_version ON flow_publications (tenant, flow_id, version, number);
