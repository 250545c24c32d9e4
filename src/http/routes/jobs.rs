//! Routes that submit, watch, cancel and delete jobs.

use std::sync::Arc;

use axum::{
    Json,
    body::{Body, Bytes},
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::stream;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::requests::JobRequest;
use crate::http::request_body::parse_json;
use crate::{
    error::{Error, ErrorKind},
    http::{
        AppState,
        events::{WaitQuery, stream_events, wait_until_terminal},
        problem::{Problem, Problems},
        proxy::create_location,
        run_blocking,
    },
    jobs::{Job, JobFilter, JobService, JobStatus, Topic},
};

const DEFAULT_LIMIT: u32 = 1000;
const MAX_LIMIT: u32 = 10_000;
const LIST_CHUNK_BYTES: usize = 64 << 10;

/// Analyse a slide
#[utoipa::path(post, path = "/v1/jobs", tag = "jobs", params(WaitQuery), request_body = JobRequest, responses(
    (status = 202, description = "Stored, and queued or running", body = Job, headers(("Location" = String))),
    (status = 200, description = "It ended within `wait`; see its `status`", body = Job),
    Problems,
))]
pub async fn submit_job(
    State(state): State<AppState>,
    Query(query): Query<WaitQuery>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Problem> {
    let (wait, document) = (query.to_duration()?, parse_json(body).await?);
    let JobRequest { slide, options, webhook } =
        run_blocking(|| JobRequest::from_json(document)).await?;
    let mut job = state.jobs.submit_job(slide, options, webhook).await?;
    tracing::info!(job_id = %job.id, "queued");
    if let Some(duration) = wait {
        wait_until_terminal(&state, Topic::Job(job.id), duration).await?;
        job = state.jobs.get_job(job.id).await?;
    }
    let location = create_location(&state, &headers, &format!("/v1/jobs/{}", job.id));
    Ok(create_submission_response(job.status, location, job))
}

pub(super) fn create_submission_response(
    status: JobStatus,
    location: String,
    body: impl Serialize,
) -> Response {
    let status = if status.is_terminal() { StatusCode::OK } else { StatusCode::ACCEPTED };
    (status, [(header::LOCATION, location)], Json(body)).into_response()
}

pub(super) fn check_limit(limit: Option<u32>) -> Result<u32, Problem> {
    match limit.unwrap_or(DEFAULT_LIMIT) {
        limit @ ..=MAX_LIMIT => Ok(limit),
        limit => Err(Problem::bad_request(format!(
            "`limit` must be at most {MAX_LIMIT}, not {limit}; page with `offset`"
        ))),
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// Only the jobs of this slide, which need not exist any more
    slide: Option<String>,
    #[param(inline)]
    status: Option<JobStatus>,
    #[param(default = 1000, maximum = 10_000)]
    limit: Option<u32>,
    #[param(maximum = 4_294_967_295u32)]
    offset: Option<u32>,
}

/// List jobs, newest first
#[utoipa::path(get, path = "/v1/jobs", tag = "jobs", params(ListQuery), responses((status = 200, description = "The jobs", body = [Job]), Problems))]
pub async fn list_jobs(
    State(state): State<AppState>,
    Query(query): Query<ListQuery>,
) -> Result<Response, Problem> {
    let check_versions = query.slide.is_some();
    let filter = JobFilter { slide: query.slide, status: query.status, ..JobFilter::default() };
    let mut ids = state
        .jobs
        .list_job_ids(filter, check_limit(query.limit)?, query.offset.unwrap_or(0))
        .await?;
    ids.reverse();
    // Streamed, because each summary can be megabytes.
    let writer = ListWriter { service: state.jobs, ids, check_versions, has_started: false };
    let chunks = stream::try_unfold(Some(writer), |writer| async {
        match writer {
            Some(writer) => writer.write_chunk().await.map(Some),
            None => Ok(None),
        }
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], Body::from_stream(chunks)).into_response())
}

struct ListWriter {
    service: Arc<JobService>,
    /// The remaining ones, in reverse order.
    ids: Vec<Uuid>,
    check_versions: bool,
    has_started: bool,
}

impl ListWriter {
    /// Also returns itself, unless the chunk ends the array.
    async fn write_chunk(mut self) -> Result<(Vec<u8>, Option<Self>), Error> {
        let (jobs, remaining_ids) = self.service.take_jobs(self.ids, LIST_CHUNK_BYTES).await?;
        self.ids = remaining_ids;
        let mut chunk = Vec::new();
        for mut job in jobs {
            if self.check_versions {
                self.check_versions = self.service.check_slide_version(&mut job).await;
            }
            chunk.push(if std::mem::replace(&mut self.has_started, true) { b',' } else { b'[' });
            serde_json::to_writer(&mut chunk, &job)?;
        }
        if self.ids.is_empty() {
            chunk.extend(if self.has_started { "]" } else { "[]" }.bytes());
            return Ok((chunk, None));
        }
        Ok((chunk, Some(self)))
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeleteQuery {
    /// Only the jobs of this slide
    slide: Option<String>,
    /// Without it, only jobs that have ended
    #[param(inline)]
    status: Option<JobStatus>,
    /// Only jobs that have had their status for at least this many days
    #[param(minimum = 0)]
    older_than_days: Option<f64>,
}

#[derive(Serialize, ToSchema)]
pub struct DeletedJobs {
    deleted_count: usize,
}

/// Delete the jobs that match every parameter
///
/// At least one parameter is required.
#[utoipa::path(delete, path = "/v1/jobs", tag = "jobs", params(DeleteQuery), responses((status = 200, description = "Deleted", body = DeletedJobs), Problems))]
pub async fn delete_jobs(
    State(state): State<AppState>,
    Query(query): Query<DeleteQuery>,
) -> Result<Json<DeletedJobs>, Problem> {
    let DeleteQuery { slide, status, older_than_days } = query;
    if slide.is_none() && status.is_none() && older_than_days.is_none() {
        return Err(Problem::bad_request(
            "give `slide`, `status` or `older_than_days`; `older_than_days=0` deletes every job that has ended",
        ));
    }
    if let Some(days) = older_than_days.filter(|days| !(0.0..f64::INFINITY).contains(days)) {
        return Err(Problem::bad_request(format!(
            "`older_than_days` must be 0 or more, not {days}"
        )));
    }
    let min_age_seconds = older_than_days.map(|days| days * 86_400.0);
    let filter = JobFilter { slide, status, is_terminal: status.is_none(), min_age_seconds };
    let ids = state.jobs.list_job_ids(filter, u32::MAX, 0).await?;
    Ok(Json(DeletedJobs { deleted_count: state.jobs.delete_jobs(&ids).await? }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct JobId {
    #[param(format = Uuid)]
    id: String,
}

impl JobId {
    /// A malformed id is a 404, like an unknown one.
    pub fn parse(&self) -> Result<Uuid, Problem> {
        self.id.parse().map_err(|_| self.create_not_found_problem())
    }

    fn create_not_found_problem(&self) -> Problem {
        Error::new(ErrorKind::NotFound, format!("there is no job {}", self.id)).into()
    }
}

/// Get a job's status, progress and summary
#[utoipa::path(get, path = "/v1/jobs/{id}", tag = "jobs", params(JobId), responses((status = 200, description = "The job", body = Job), Problems))]
pub async fn get_job(
    State(state): State<AppState>,
    Path(id): Path<JobId>,
) -> Result<Json<Job>, Problem> {
    let mut job = state.jobs.get_job(id.parse()?).await?;
    state.jobs.check_slide_version(&mut job).await;
    Ok(Json(job))
}

/// Cancel a job
#[utoipa::path(post, path = "/v1/jobs/{id}/cancel", tag = "jobs", params(JobId), responses((status = 200, description = "The cancelled job", body = Job), Problems))]
pub async fn cancel_job(
    State(state): State<AppState>,
    Path(id): Path<JobId>,
) -> Result<Json<Job>, Problem> {
    Ok(Json(state.jobs.cancel_job(id.parse()?).await?))
}

/// Delete a job, and its result unless another job shares it
#[utoipa::path(delete, path = "/v1/jobs/{id}", tag = "jobs", params(JobId), responses((status = 204, description = "Deleted"), Problems))]
pub async fn delete_job(
    State(state): State<AppState>,
    Path(id): Path<JobId>,
) -> Result<StatusCode, Problem> {
    match state.jobs.delete_jobs(&[id.parse()?]).await? {
        0 => Err(id.create_not_found_problem()),
        _ => Ok(StatusCode::NO_CONTENT),
    }
}

/// Watch a job
///
/// Each event's data is the job. The stream ends when the job does.
#[utoipa::path(get, path = "/v1/jobs/{id}/events", tag = "jobs", params(JobId), responses(
    (status = 200, description = "Server-sent events", content_type = "text/event-stream"),
    Problems,
))]
pub async fn watch_job(
    State(state): State<AppState>,
    Path(id): Path<JobId>,
) -> Result<Response, Problem> {
    stream_events(&state, Topic::Job(id.parse()?)).await
}
