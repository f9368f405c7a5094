-- Run this on a database restored from a backup, before any service starts. A backup cannot know what happened after
-- it, so each run that could go on is paused, and scheduled times that have passed are skipped.
BEGIN;
SET LOCAL search_path = countersign_executor, countersign_orchestrator;

INSERT INTO inbox (id, run_id, shard, posted_at, command)
SELECT 'restore-' || now_ms || '-' || id, id, shard, now_ms, '{"by":"restore from backup","action":"pause"}'::bytea
FROM runs, CAST(extract(epoch FROM now()) * 1000 AS bigint) AS now_ms
WHERE status IN ('running', 'waiting', 'paused') OR rollback = 'running'
   OR id IN (SELECT run_id FROM inbox WHERE reply IS NULL);

UPDATE flows SET restored = TRUE WHERE next_run_at_ms IS NOT NULL;
COMMIT;
