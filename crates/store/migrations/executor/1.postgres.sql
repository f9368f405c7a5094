-- A position is drawn under a lock that lasts until its row commits. Without it:
--   A draws 5 ───────────────────────────── commits, reads, ignores 6
--              B draws 6, commits, reads, misses 5
CREATE FUNCTION order_client_call() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(NEW.client, 0));
    NEW.position := nextval(pg_get_serial_sequence('countersign_executor.client_calls', 'position'));
    RETURN NEW;
END $$;
CREATE TRIGGER client_calls_in_order BEFORE INSERT ON client_calls
FOR EACH ROW WHEN (NEW.status = 'judging') EXECUTE FUNCTION order_client_call();

-- Renews an executor's lease, takes free shards up to its share, and lists what it holds. Time is the database's.
-- It is one call so that an executor that is frozen half-way cannot keep the lock from the others.
CREATE FUNCTION renew_lease(me text, lasts_ms bigint, released bigint, is_leaving boolean)
RETURNS TABLE (held_shard bigint, held_epoch bigint, share bigint) LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint;
    back_ms bigint;
    staying bigint;
    place bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('countersign leases', 0));
    now_ms := extract(epoch FROM clock_timestamp()) * 1000;
    INSERT INTO executors VALUES (me, now_ms + lasts_ms, is_leaving, 0)
    ON CONFLICT (owner) DO UPDATE SET expires_at = excluded.expires_at, leaving = excluded.leaving,
        back_at = CASE WHEN executors.expires_at - now_ms < lasts_ms / 2 THEN now_ms ELSE executors.back_at END
    RETURNING back_at INTO back_ms;

    -- If we were cut off or the server was down, perhaps nobody could renew. The others get a whole lease to come back.
    back_ms := greatest(back_ms, extract(epoch FROM pg_postmaster_start_time()) * 1000);
    DELETE FROM executors WHERE expires_at < now_ms AND back_ms + lasts_ms < now_ms;

    -- A locked shard has a commit under way. Waiting for it would hold up every lease, so it is left for next time.
    UPDATE shards SET owner = NULL, epoch = epoch + 1 WHERE shard IN (
        SELECT shard FROM shards WHERE owner = me AND (released >> shard::integer) & 1 = 1 FOR UPDATE SKIP LOCKED);

    SELECT count(*), count(*) FILTER (WHERE owner < me) INTO staying, place FROM executors WHERE NOT leaving;
    share := CASE WHEN is_leaving THEN 0 ELSE 64 / staying + (place < 64 % staying)::integer END;
    UPDATE shards SET owner = me, epoch = epoch + 1 WHERE shard IN (
        SELECT shard FROM shards s WHERE NOT EXISTS (SELECT FROM executors e WHERE e.owner = s.owner)
        ORDER BY shard LIMIT greatest(0, share - (SELECT count(*) FROM shards WHERE owner = me))
        FOR UPDATE SKIP LOCKED);

    RETURN QUERY SELECT shard, epoch, share FROM shards WHERE owner = me ORDER BY shard;
END $$;

-- For the feed. SQLite gets it only once there is a bus.
CREATE INDEX journal_in_order ON journal (shard, position);
