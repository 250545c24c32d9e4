//! A batch as clients see it.

use std::{collections::HashMap, hash::Hash};

use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{JobStatus, Overrides};

pub const MAX_BATCH_ROWS: usize = 100_000;

/// One slide of a request or of a sample sheet.
#[derive(Clone, Debug, Default)]
pub struct BatchRow {
    pub slide: String,
    pub sample_id: Option<String>,
    /// How many earlier rows have the same slide and scene.
    pub repeat: usize,
    pub overrides: Overrides,
    /// Names and values that are copied to the tables.
    pub user_columns: Vec<(String, String)>,
}

/// `identify` gives equal values for two spellings of one slide.
pub fn number_repeats<T: Eq + Hash>(rows: &mut [BatchRow], identify: impl Fn(&str) -> T) {
    let mut counts = HashMap::new();
    for row in rows {
        let count = counts.entry((identify(&row.slide), row.overrides.get_scene())).or_insert(0);
        (row.repeat, *count) = (*count, *count + 1);
    }
}

pub struct RowOutcome {
    pub row: BatchRow,
    pub job_id: Option<Uuid>,
    pub status: JobStatus,
    pub error: Option<String>,
    pub summary_json: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Batch {
    pub id: Uuid,
    /// `done` when every slide is done or has failed; `counts` tells them apart.
    pub status: JobStatus,
    /// From 0 to 1.
    pub progress: f64,
    /// Estimated from the slides that have ended. Null before the first has, and after the last.
    pub seconds_left: Option<f64>,
    pub slide_count: usize,
    pub counts: StatusCounts,
    /// RFC 3339, in UTC.
    pub created_at: String,
    /// One page of the slides, in the request's order. Lists of batches and events omit it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slides: Option<Vec<BatchSlide>>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct StatusCounts {
    pub queued: usize,
    pub running: usize,
    pub done: usize,
    pub failed: usize,
    pub cancelled: usize,
}

impl StatusCounts {
    pub(super) fn get_status(&self) -> JobStatus {
        match self {
            Self { queued: 0, running: 0, cancelled: 0, .. } => JobStatus::Done,
            Self { queued: 0, running: 0, .. } => JobStatus::Cancelled,
            Self { running: 0, done: 0, failed: 0, .. } => JobStatus::Queued,
            _ => JobStatus::Running,
        }
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct BatchSlide {
    /// Its job's id; null once that job has been deleted.
    pub id: Option<Uuid>,
    pub slide: String,
    pub sample_id: Option<String>,
    pub status: JobStatus,
    pub error: Option<String>,
}
