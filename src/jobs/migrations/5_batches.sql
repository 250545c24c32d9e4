-- Triggers maintain the counts, so that a batch's status costs the same whatever its size.
CREATE TABLE batches (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    created_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ')),
    queued INTEGER NOT NULL DEFAULT 0,
    running INTEGER NOT NULL DEFAULT 0,
    done INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    cancelled INTEGER NOT NULL DEFAULT 0,
    -- The time that its jobs have spent running.
    run_seconds REAL NOT NULL DEFAULT 0,
    webhook TEXT
);
-- A separate table, because a region can be megabytes and the counts are rewritten often.
CREATE TABLE batch_options (
    batch_id TEXT PRIMARY KEY REFERENCES batches (id) ON DELETE CASCADE,
    options TEXT NOT NULL
);
CREATE TABLE batch_rows (
    id INTEGER PRIMARY KEY,
    batch_id TEXT NOT NULL REFERENCES batches (id) ON DELETE CASCADE,
    -- In the request. The scenes of one file share it.
    row_index INTEGER NOT NULL,
    job_id TEXT UNIQUE,
    status TEXT NOT NULL DEFAULT 'queued',
    slide TEXT NOT NULL,
    sample_id TEXT,
    repeat INTEGER NOT NULL,
    -- The next two are set when the job is deleted, so that the batch's tables stay complete.
    error TEXT,
    summary TEXT,
    user_columns TEXT NOT NULL,
    overrides TEXT NOT NULL
);
CREATE INDEX batch_rows_in_order ON batch_rows (batch_id, row_index);

-- For a job of a batch, `job_options` holds only the row's overrides.
ALTER TABLE jobs ADD COLUMN batch_id TEXT;
CREATE INDEX jobs_by_batch ON jobs (batch_id, status) WHERE batch_id IS NOT NULL;
CREATE INDEX interactive_queue ON jobs (position, size) WHERE status = 'queued' AND batch_id IS NULL;
CREATE INDEX batch_queue ON jobs (position) WHERE status = 'queued' AND batch_id IS NOT NULL;

CREATE TRIGGER batch_row_inserted AFTER INSERT ON batch_rows
BEGIN
    UPDATE batches SET queued = queued + 1 WHERE id = new.batch_id;
END;
CREATE TRIGGER batch_row_status_changed AFTER UPDATE OF status ON batch_rows
BEGIN
    UPDATE batches SET
        queued = queued + (new.status = 'queued') - (old.status = 'queued'),
        running = running + (new.status = 'running') - (old.status = 'running'),
        done = done + (new.status = 'done') - (old.status = 'done'),
        failed = failed + (new.status = 'failed') - (old.status = 'failed'),
        cancelled = cancelled + (new.status = 'cancelled') - (old.status = 'cancelled')
    WHERE id = new.batch_id;
END;
CREATE TRIGGER batch_job_status_changed AFTER UPDATE OF status ON jobs WHEN new.batch_id IS NOT NULL
BEGIN
    UPDATE batch_rows SET status = new.status WHERE job_id = new.id;
    UPDATE batches SET run_seconds = run_seconds + unixepoch('subsec') - old.changed_at
    WHERE id = new.batch_id AND old.status = 'running' AND new.status IN ('done', 'failed');
END;
CREATE TRIGGER batch_job_deleted AFTER DELETE ON jobs WHEN old.batch_id IS NOT NULL
BEGIN
    UPDATE batch_rows SET job_id = NULL, error = old.error, summary = old.summary,
        status = iif(old.status IN ('queued', 'running'), 'cancelled', old.status)
    WHERE job_id = old.id;
END;
CREATE TRIGGER batch_ended AFTER UPDATE OF queued, running ON batches
WHEN new.webhook IS NOT NULL AND old.queued + old.running > 0 AND new.queued + new.running = 0
BEGIN
    INSERT INTO webhook_deliveries (url, body) VALUES (
        new.webhook,
        json_object('type', 'batch', 'id', new.id, 'status', iif(new.cancelled > 0, 'cancelled', 'done'))
    );
END;
