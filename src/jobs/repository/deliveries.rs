//! The queue of webhook deliveries. Triggers fill it.

use std::time::Duration;

use rusqlite::params;

use super::JobRepository;
use crate::error::Result;

pub struct Delivery {
    pub id: i64,
    pub url: String,
    pub body: String,
    pub attempt_count: u32,
}

impl JobRepository {
    pub fn list_due_deliveries(&self, limit: usize) -> Result<Vec<Delivery>> {
        let query = "SELECT id, url, body, attempt_count FROM webhook_deliveries
                     WHERE due_at <= unixepoch('subsec') ORDER BY due_at LIMIT ?";
        self.select_rows(query, [limit], |row| {
            Ok(Delivery {
                id: row.get(0)?,
                url: row.get(1)?,
                body: row.get(2)?,
                attempt_count: row.get(3)?,
            })
        })
    }

    pub fn postpone_delivery(&self, id: i64, delay: Duration) -> Result<()> {
        let statement = "UPDATE webhook_deliveries
                         SET attempt_count = attempt_count + 1, due_at = unixepoch('subsec') + ? WHERE id = ?";
        self.execute(statement, params![delay.as_secs_f64(), id]).map(drop)
    }

    pub fn delete_delivery(&self, id: i64) -> Result<()> {
        self.execute("DELETE FROM webhook_deliveries WHERE id = ?", [id]).map(drop)
    }
}
