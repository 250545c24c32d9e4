//! Routes for a slide's corrections.

use axum::{
    Json,
    body::Bytes,
    extract::{Path, Query, State},
    http::StatusCode,
};
use uuid::Uuid;

use super::SlideQuery;
use crate::{
    error::Error,
    http::{
        AppState,
        problem::{Problem, Problems},
        request_body::parse_json,
        run_blocking,
    },
    review::{Correction, CorrectionFields},
};

/// List a slide's corrections
#[utoipa::path(get, path = "/v1/slides/corrections", tag = "review", params(SlideQuery), responses(
    (status = 200, description = "In the order in which they apply", body = [Correction]),
    Problems,
))]
pub async fn list_corrections(
    State(state): State<AppState>,
    Query(query): Query<SlideQuery>,
) -> Result<Json<Vec<Correction>>, Problem> {
    let slide = query.open(&state).await?;
    run_blocking(move || state.review.list_corrections(&slide.key).map(Json)).await
}

/// Add, reclassify or remove a cell
///
/// The client chooses the id, so the request can be retried.
#[utoipa::path(put, path = "/v1/slides/corrections/{correction_id}", tag = "review",
    params(("correction_id" = Uuid, Path), SlideQuery),
    request_body = CorrectionFields,
    responses((status = 204, description = "Stored"), Problems),
)]
pub async fn put_correction(
    State(state): State<AppState>,
    Path(id): Path<Uuid>,
    Query(query): Query<SlideQuery>,
    body: Bytes,
) -> Result<StatusCode, Problem> {
    let slide = query.open(&state).await?;
    let document = parse_json(body).await?;
    run_blocking(move || {
        let document =
            document.as_object().ok_or_else(|| Error::invalid("the body must be a JSON object"))?;
        let fields: CorrectionFields = serde_path_to_error::deserialize(document)
            .map_err(|error| Error::invalid(format!("the correction cannot be used: {error}")))?;
        fields.validate(slide.size)?;
        state.review.put_correction(&slide.key, id, &fields)
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Undo a correction
#[utoipa::path(delete, path = "/v1/slides/corrections/{correction_id}", tag = "review",
    params(("correction_id" = Uuid, Path), SlideQuery),
    responses((status = 204, description = "Deleted"), Problems),
)]
pub async fn delete_correction(
    State(state): State<AppState>,
    Path(id): Path<Uuid>,
    Query(query): Query<SlideQuery>,
) -> Result<StatusCode, Problem> {
    let slide = query.open(&state).await?;
    run_blocking(move || state.review.delete_correction(&slide.key, id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Apply earlier corrections to the slide's current files
///
/// For a slide whose files were copied or restored, so that their version changed but not their image.
#[utoipa::path(post, path = "/v1/slides/migrate-corrections", tag = "review", params(SlideQuery),
    responses((status = 204, description = "No correction is outdated now"), Problems),
)]
pub async fn migrate_corrections(
    State(state): State<AppState>,
    Query(query): Query<SlideQuery>,
) -> Result<StatusCode, Problem> {
    let slide = query.open(&state).await?;
    run_blocking(move || state.review.migrate_to_version(&slide.key)).await?;
    Ok(StatusCode::NO_CONTENT)
}
