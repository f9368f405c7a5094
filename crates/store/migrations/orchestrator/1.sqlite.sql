CREATE TRIGGER flow_versions_never_change BEFORE UPDATE ON flow_versions
BEGIN SELECT RAISE(ABORT, 'a version is immutable'); END;
CREATE TRIGGER flow_publications_never_change BEFORE UPDATE ON flow_publications
BEGIN SELECT RAISE(ABORT, 'publications are append-only'); END;
CREATE TRIGGER flow_publications_stay BEFORE DELETE ON flow_publications
BEGIN SELECT RAISE(ABORT, 'publications are append-only'); END;
