//! Routes that submit, watch and control batches, and export their tables.

use axum::{
    Json,
    body::Bytes,
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;
use uuid::Uuid;

use super::{
    jobs::{check_limit, create_submission_response},
    requests::BatchRequest,
};
use crate::{
    batch::TableFile,
    error::Error,
    http::{
        AppState,
        access::get_header,
        events::{WaitQuery, stream_events, wait_until_terminal},
        problem::{Problem, Problems},
        proxy::create_location,
        request_body::parse_json,
        run_blocking,
        streaming::stream_body,
    },
    jobs::{Batch, Topic},
    util::files::decode_text,
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct BatchId {
    #[param(format = Uuid)]
    id: String,
}

impl BatchId {
    fn parse(&self) -> Result<Uuid, Problem> {
        self.id.parse().map_err(|_| {
            Problem::new(StatusCode::NOT_FOUND, format!("there is no batch {}", self.id))
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    #[param(default = 1000, maximum = 10_000)]
    limit: Option<u32>,
    #[param(maximum = 4_294_967_295u32)]
    offset: Option<u32>,
}

async fn get_first_page(state: &AppState, id: Uuid) -> Result<Batch, Problem> {
    Ok(state.jobs.get_batch(id, check_limit(None)?, 0).await?)
}

/// Analyse many slides
///
/// A slide that cannot be analysed fails only its own row. With `Content-Type: text/csv`, the body is the sample sheet itself.
#[utoipa::path(post, path = "/v1/batches", tag = "batches", params(WaitQuery), request_body = BatchRequest, responses(
    (status = 202, description = "Stored, and queued or running", body = Batch, headers(("Location" = String))),
    (status = 200, description = "It ended within `wait`; see its `counts`", body = Batch),
    Problems,
))]
pub async fn submit_batch(
    State(state): State<AppState>,
    Query(query): Query<WaitQuery>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Problem> {
    let wait = query.to_duration()?;
    let document = match get_header(&headers, "content-type") {
        Some(media_type) if media_type.starts_with("text/csv") => {
            let sheet = decode_text(&body).map_err(|error| {
                Error::invalid(format!("the sample sheet cannot be read: {error}"))
            })?;
            json!({"slides": sheet})
        }
        _ => parse_json(body).await?,
    };
    let BatchRequest { rows, options, webhook } =
        run_blocking(|| BatchRequest::from_json(document)).await?;
    let id = state.jobs.submit_batch(rows, options, webhook).await?;
    tracing::info!(batch_id = %id, "queued");
    if let Some(duration) = wait {
        wait_until_terminal(&state, Topic::Batch(id), duration).await?;
    }
    let batch = get_first_page(&state, id).await?;
    Ok(create_submission_response(
        batch.status,
        create_location(&state, &headers, &format!("/v1/batches/{id}")),
        batch,
    ))
}

/// List batches, newest first
#[utoipa::path(get, path = "/v1/batches", tag = "batches", params(PageQuery), responses((status = 200, description = "The batches, without `slides`", body = [Batch]), Problems))]
pub async fn list_batches(
    State(state): State<AppState>,
    Query(page): Query<PageQuery>,
) -> Result<Json<Vec<Batch>>, Problem> {
    Ok(Json(state.jobs.list_batches(check_limit(page.limit)?, page.offset.unwrap_or(0)).await?))
}

/// Get a batch's progress, and a page of its slides
#[utoipa::path(get, path = "/v1/batches/{id}", tag = "batches", params(BatchId, PageQuery), responses((status = 200, description = "The batch", body = Batch), Problems))]
pub async fn get_batch(
    State(state): State<AppState>,
    Path(id): Path<BatchId>,
    Query(page): Query<PageQuery>,
) -> Result<Json<Batch>, Problem> {
    Ok(Json(
        state
            .jobs
            .get_batch(id.parse()?, check_limit(page.limit)?, page.offset.unwrap_or(0))
            .await?,
    ))
}

/// Cancel a batch's queued and running slides
#[utoipa::path(post, path = "/v1/batches/{id}/cancel", tag = "batches", params(BatchId), responses((status = 200, description = "The cancelled batch", body = Batch), Problems))]
pub async fn cancel_batch(
    State(state): State<AppState>,
    Path(id): Path<BatchId>,
) -> Result<Json<Batch>, Problem> {
    state.jobs.cancel_batch(id.parse()?).await?;
    get_first_page(&state, id.parse()?).await.map(Json)
}

/// Queue a batch's failed and cancelled slides again
#[utoipa::path(post, path = "/v1/batches/{id}/retry", tag = "batches", params(BatchId), responses((status = 200, description = "The batch", body = Batch), Problems))]
pub async fn retry_batch(
    State(state): State<AppState>,
    Path(id): Path<BatchId>,
) -> Result<Json<Batch>, Problem> {
    state.jobs.retry_batch(id.parse()?).await?;
    get_first_page(&state, id.parse()?).await.map(Json)
}

/// Delete a batch and its jobs
#[utoipa::path(delete, path = "/v1/batches/{id}", tag = "batches", params(BatchId), responses((status = 204, description = "Deleted"), Problems))]
pub async fn delete_batch(
    State(state): State<AppState>,
    Path(id): Path<BatchId>,
) -> Result<StatusCode, Problem> {
    state.jobs.delete_batch(id.parse()?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Watch a batch
///
/// Each event's data is the batch, without `slides`. The stream ends when the batch does.
#[utoipa::path(get, path = "/v1/batches/{id}/events", tag = "batches", params(BatchId), responses(
    (status = 200, description = "Server-sent events", content_type = "text/event-stream"),
    Problems,
))]
pub async fn watch_batch(
    State(state): State<AppState>,
    Path(id): Path<BatchId>,
) -> Result<Response, Problem> {
    stream_events(&state, Topic::Batch(id.parse()?)).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct TablePath {
    #[param(pattern = r"^(counts|regions)\.(csv|parquet)$", example = "counts.csv")]
    file: String,
}

/// Download the table of slides, or of regions and compartments
///
/// While the batch runs, the rows of unfinished slides have their status and no figures.
#[utoipa::path(get, path = "/v1/batches/{id}/{file}", tag = "batches", params(BatchId, TablePath), responses(
    (status = 200, description = "The table, streamed", content(("text/csv"), ("application/vnd.apache.parquet"))),
    Problems,
))]
pub async fn export_table(
    State(state): State<AppState>,
    Path(id): Path<BatchId>,
    Path(TablePath { file }): Path<TablePath>,
) -> Result<Response, Problem> {
    let table =
        TableFile::ALL.into_iter().find(|table| table.get_name() == file).ok_or_else(|| {
            let names = TableFile::ALL.map(TableFile::get_name).join(", ");
            Problem::new(
                StatusCode::NOT_FOUND,
                format!("a batch has no file {file:?}; there are: {names}"),
            )
        })?;
    let id = state.jobs.get_batch(id.parse()?, 0, 0).await?.id;
    let body =
        stream_body(move |writer| table.write_outcomes(state.jobs.read_row_outcomes(id)?, writer))
            .await;
    Ok(([(header::CONTENT_TYPE, table.get_media_type())], body).into_response())
}
