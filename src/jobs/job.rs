//! A job as clients see it.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use strum::{EnumString, IntoStaticStr, VariantArray};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    analysis::Options,
    results::{Layer, Summary},
};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[schema(as = Status)]
pub enum JobStatus {
    Queued,
    Running,
    Done,
    Failed,
    Cancelled,
}

impl JobStatus {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn is_terminal(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Job {
    pub id: Uuid,
    /// As it was submitted.
    pub slide: String,
    pub status: JobStatus,
    /// From 0 to 1.
    pub progress: f64,
    /// Set when `status` is `done`.
    #[schema(value_type = Option<Summary>)]
    pub summary: Option<Box<RawValue>>,
    /// The cause and the fix, when `status` is `failed`.
    pub error: Option<String>,
    /// The overlays that are available so far.
    pub layers: Vec<Layer>,
    /// RFC 3339, in UTC.
    pub created_at: String,
    /// With defaults filled in, and without `region`.
    pub options: Options,
    pub has_region: bool,
    /// Whether the slide's content differs from what was analysed. It is checked only for a single
    /// job, and for a list that is filtered by `slide`.
    pub slide_changed: bool,
    pub batch_id: Option<Uuid>,
    #[serde(skip)]
    pub(super) path: String,
    #[serde(skip)]
    pub(super) slide_version: Option<String>,
}
