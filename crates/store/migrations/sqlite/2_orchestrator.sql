-- The orchestrator's tables.

-- Saving and publishing each update this row first, which numbers them without a gap or a race.
CREATE TABLE flows (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    latest_version BIGINT NOT NULL,
    published_version BIGINT,
    publications BIGINT NOT NULL DEFAULT 0,
    updated_at_ms BIGINT NOT NULL,
    PRIMARY KEY (tenant, id)
);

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
    version BIGINT NOT NULL,
    published_by TEXT NOT NULL,
    published_at_ms BIGINT NOT NULL,
    PRIMARY KEY (tenant, flow_id, number),
    FOREIGN KEY (tenant, flow_id, version) REFERENCES flow_versions (tenant, flow_id, version)
);
CREATE INDEX flow_publications_by_version ON flow_publications (tenant, flow_id, version, number);

CREATE TRIGGER flow_versions_never_change BEFORE UPDATE ON flow_versions
BEGIN SELECT RAISE(ABORT, 'a version is immutable'); END;
CREATE TRIGGER flow_publications_never_change BEFORE UPDATE ON flow_publications
BEGIN SELECT RAISE(ABORT, 'publications are append-only'); END;
CREATE TRIGGER flow_publications_stay BEFORE DELETE ON flow_publications
BEGIN SELECT RAISE(ABORT, 'publications are append-only'); END;
