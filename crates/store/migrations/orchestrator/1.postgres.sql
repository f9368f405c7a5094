CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN RAISE EXCEPTION '% is append-only', TG_TABLE_NAME; END $$;

CREATE TRIGGER flow_versions_never_change BEFORE UPDATE ON flow_versions FOR EACH ROW EXECUTE FUNCTION refuse();
CREATE TRIGGER flow_publications_never_change BEFORE UPDATE OR DELETE ON flow_publications
FOR EACH ROW EXECUTE FUNCTION refuse();
