CREATE TABLE jobs (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    slide TEXT NOT NULL,
    path TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'queued',
    progress REAL NOT NULL DEFAULT 0,
    created_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ')),
    -- The estimated cost, so that short jobs can run beside long ones.
    size REAL NOT NULL,
    layers TEXT NOT NULL,
    result_key TEXT,
    error TEXT,
    summary TEXT
);
CREATE INDEX jobs_by_status ON jobs (status, position, size);
CREATE INDEX jobs_by_path ON jobs (path);
CREATE INDEX jobs_by_result ON jobs (result_key);

-- A separate table, because a region can be megabytes and progress is rewritten often.
CREATE TABLE job_options (
    position INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    options TEXT NOT NULL
);
