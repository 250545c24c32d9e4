//! Routes for a slide's saved regions.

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
    review::{RegionCollection, SavedRegion},
};

fn create_example() -> serde_json::Value {
    let ring = [[100, 100], [400, 100], [400, 300], [100, 300], [100, 100]];
    let geometry = serde_json::json!({"type": "Polygon", "coordinates": [ring]});
    serde_json::json!({"type": "Feature", "geometry": geometry, "properties": {"name": "Tumour"}})
}

/// List a slide's saved regions
#[utoipa::path(get, path = "/v1/slides/regions", tag = "review", params(SlideQuery), responses(
    (status = 200, description = "In the order of creation", body = RegionCollection),
    Problems,
))]
pub async fn list_regions(
    State(state): State<AppState>,
    Query(query): Query<SlideQuery>,
) -> Result<Json<RegionCollection>, Problem> {
    let slide = query.open(&state).await?;
    run_blocking(move || Ok(Json(state.review.list_regions(&slide.key)?.into()))).await
}

/// Import regions
///
/// The body is GeoJSON, as for a job's `region`. Each feature becomes a new saved region.
#[utoipa::path(post, path = "/v1/slides/regions", tag = "review", params(SlideQuery),
    request_body(content = Value, example = json!(create_example())),
    responses((status = 200, description = "The new regions", body = RegionCollection), Problems),
)]
pub async fn import_regions(
    State(state): State<AppState>,
    Query(query): Query<SlideQuery>,
    body: Bytes,
) -> Result<Json<RegionCollection>, Problem> {
    let slide = query.open(&state).await?;
    let document = parse_json(body).await?;
    run_blocking(move || {
        let regions = SavedRegion::parse_all(&document, slide.size)?;
        state.review.put_regions(&slide.key, &regions)?;
        Ok(Json(regions.into()))
    })
    .await
}

/// Create or replace a saved region
///
/// The client chooses the id, so the request can be retried.
#[utoipa::path(put, path = "/v1/slides/regions/{region_id}", tag = "review",
    params(("region_id" = Uuid, Path), SlideQuery),
    request_body(content = Value, example = json!(create_example())),
    responses((status = 200, description = "The region as stored", body = RegionCollection), Problems),
)]
pub async fn put_region(
    State(state): State<AppState>,
    Path(id): Path<Uuid>,
    Query(query): Query<SlideQuery>,
    body: Bytes,
) -> Result<Json<RegionCollection>, Problem> {
    let slide = query.open(&state).await?;
    let document = parse_json(body).await?;
    run_blocking(move || {
        let [region] = SavedRegion::parse_all(&document, slide.size)?.try_into().map_err(
            |regions: Vec<_>| {
                Error::invalid(format!(
                    "the body has {} polygon features; expected 1",
                    regions.len()
                ))
            },
        )?;
        state.review.put_regions(&slide.key, &[SavedRegion { id, ..region }])?;
        Ok(Json(vec![state.review.get_region(&slide.key, id)?].into()))
    })
    .await
}

/// Delete a saved region
#[utoipa::path(delete, path = "/v1/slides/regions/{region_id}", tag = "review",
    params(("region_id" = Uuid, Path), SlideQuery),
    responses((status = 204, description = "Deleted"), Problems),
)]
pub async fn delete_region(
    State(state): State<AppState>,
    Path(id): Path<Uuid>,
    Query(query): Query<SlideQuery>,
) -> Result<StatusCode, Problem> {
    let slide = query.open(&state).await?;
    run_blocking(move || state.review.delete_region(&slide.key, id)).await?;
    Ok(StatusCode::NO_CONTENT)
}
