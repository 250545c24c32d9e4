-- The options without `region`, which can be megabytes.
ALTER TABLE jobs ADD COLUMN brief_options TEXT NOT NULL DEFAULT '{}';
ALTER TABLE jobs ADD COLUMN has_region INTEGER NOT NULL DEFAULT 0;
-- The version of the slide that was analysed.
ALTER TABLE jobs ADD COLUMN slide_version TEXT;
ALTER TABLE jobs ADD COLUMN webhook TEXT;
-- The Unix time at which `status` last changed.
ALTER TABLE jobs ADD COLUMN changed_at REAL NOT NULL DEFAULT 0;
UPDATE jobs SET (brief_options, has_region, changed_at) = (
    SELECT json_remove(options, '$.region'), json_extract(options, '$.region') IS NOT NULL, unixepoch(created_at)
    FROM job_options WHERE job_options.position = jobs.position
);
CREATE INDEX jobs_by_slide ON jobs (slide);
CREATE INDEX jobs_by_age ON jobs (changed_at) WHERE status NOT IN ('queued', 'running');

-- Written in the transaction that ends a job or a batch, so that a crash loses no notification.
CREATE TABLE webhook_deliveries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    url TEXT NOT NULL,
    body TEXT NOT NULL,
    attempt_count INTEGER NOT NULL DEFAULT 0,
    due_at REAL NOT NULL DEFAULT 0
);
CREATE TRIGGER job_status_changed AFTER UPDATE OF status ON jobs WHEN old.status != new.status
BEGIN
    UPDATE jobs SET changed_at = unixepoch('subsec') WHERE position = new.position;
    INSERT INTO webhook_deliveries (url, body)
    SELECT new.webhook, json_object('type', 'job', 'id', new.id, 'status', new.status)
    WHERE new.webhook IS NOT NULL AND new.status NOT IN ('queued', 'running');
END;
