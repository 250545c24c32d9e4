-- Results whose last job is gone, until their files are removed. No other result is ever removed.
CREATE TABLE pending_deletions (result_key TEXT PRIMARY KEY);
CREATE TRIGGER job_deleted AFTER DELETE ON jobs WHEN old.result_key IS NOT NULL
BEGIN
    INSERT OR IGNORE INTO pending_deletions VALUES (old.result_key);
END;
CREATE TRIGGER result_detached AFTER UPDATE OF result_key ON jobs
WHEN old.result_key IS NOT NULL AND old.result_key IS NOT new.result_key
BEGIN
    INSERT OR IGNORE INTO pending_deletions VALUES (old.result_key);
END;
