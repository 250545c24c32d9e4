//! Deletes jobs, and each result file together with its last job.

use uuid::Uuid;

use super::JobRepository;
use crate::{error::Result, util::files::remove_if_exists};

impl JobRepository {
    /// Returns how many of the jobs existed.
    pub fn delete_jobs(&self, ids: &[Uuid]) -> Result<usize> {
        let ids_json = serde_json::to_string(ids)?;
        // First, or after a crash in between the jobs would be recovered from their records.
        ids.iter().try_for_each(|id| remove_if_exists(&self.directory.get_record_path(*id)))?;
        let delete_rows = || {
            self.execute(
                "DELETE FROM jobs WHERE id IN (SELECT value FROM json_each(?))",
                [&ids_json],
            )
        };
        let deleted_count = self.write_with_reserve(delete_rows).or_else(|error| {
            self.directory.check_free_space().err().ok_or(error)?;
            // The deletion can be recorded only in the space that it frees.
            self.remove_results(
                "SELECT result_key FROM jobs WHERE result_key IS NOT NULL
                 GROUP BY result_key HAVING min(id IN (SELECT value FROM json_each(?)))",
                [&ids_json],
            )?;
            self.write_with_reserve(delete_rows)
        })?;
        self.remove_unused_results()?;
        Ok(deleted_count)
    }

    /// The keys of the results that no unfinished job uses, least recently used first.
    pub fn list_idle_result_keys(&self) -> Result<Vec<String>> {
        let query = "SELECT result_key FROM jobs WHERE result_key IS NOT NULL GROUP BY result_key
                     HAVING NOT max(status IN ('queued', 'running')) ORDER BY max(changed_at)";
        self.select_rows(query, [], |row| row.get(0))
    }

    pub fn list_ended_jobs_of_result(&self, key: &str) -> Result<Vec<Uuid>> {
        self.select_ids(
            "SELECT id FROM jobs WHERE result_key = ? AND status NOT IN ('queued', 'running')",
            [key],
        )
    }

    pub(super) fn remove_unused_results(&self) -> Result<()> {
        self.remove_results(
            "SELECT result_key FROM pending_deletions
             WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.result_key = pending_deletions.result_key)",
            [],
        )?;
        // With a condition, an empty table costs no write. If it fails, the next call repeats it.
        let _ = self.execute("DELETE FROM pending_deletions WHERE true", []);
        Ok(())
    }

    fn remove_results(&self, key_query: &str, parameters: impl rusqlite::Params) -> Result<()> {
        let keys: Vec<String> = self.select_rows(key_query, parameters, |row| row.get(0))?;
        Ok(keys.iter().try_for_each(|key| self.directory.results.remove(key))?)
    }
}
