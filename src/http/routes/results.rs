//! Routes that serve views of a job's result.

use std::{str::FromStr, sync::Arc};

use axum::{
    Json,
    body::Bytes,
    extract::{Path, Query, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use strum::VariantNames;
use utoipa::IntoParams;

use crate::{
    annotation::Region,
    error::{Error, ErrorKind},
    http::{
        AppState,
        deep_zoom::{TileAddress, create_descriptor_response, create_image_response},
        problem::{Problem, Problems},
        request_body::parse_json,
        routes::jobs::JobId,
        run_blocking,
        streaming::stream_body,
    },
    results::{
        Export, Layer, LayerDescription, QueryParameters, RegionStatistics, ResultQuery,
        SlideResult, StatisticsCalculator, Summary, encode_png,
    },
    util::files::decode_text,
};

const TILE_MAX_AGE_SECONDS: u32 = 86_400;

/// Parsing may read a sample of the cells. Without `layer`, `class` names the cells' classes.
async fn parse_query(
    state: &AppState,
    parameters: QueryParameters,
    layer: Option<Layer>,
    result: &Arc<SlideResult>,
) -> Result<ResultQuery, Problem> {
    let (result, classifiers) = (Arc::clone(result), Arc::clone(&state.classifiers));
    let default_layer = if result.header.detector().is_ok() { Layer::Cells } else { Layer::Tissue };
    let load_classifier = move |name: &str| classifiers.load_classifier(name);
    let outcome = run_blocking(move || {
        Ok(parameters.parse(layer.unwrap_or(default_layer), &result, load_classifier))
    })
    .await?;
    outcome.map_err(|error| match error.kind {
        ErrorKind::InvalidInput => Problem::bad_request(error),
        _ => error.into(),
    })
}

/// Areas do not follow `bbox`, so counts within it would give wrong densities.
fn reject_bbox(query: &ResultQuery) -> Result<(), Problem> {
    query.bbox.is_none().ok_or_else(|| {
        Problem::bad_request(
            "`bbox` has no meaning here; POST polygons to the job's /counts instead",
        )
    })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct FilePath {
    #[param(value_type = Export)]
    file: String,
}

/// Download cells, artefacts, tissue or hotspots
#[utoipa::path(get, path = "/v1/jobs/{id}/{file}", operation_id = "export", tag = "results", params(JobId, FilePath, QueryParameters), responses(
    (status = 200, description = "The file, streamed", content(("application/geo+json"), ("text/csv"), ("application/vnd.apache.parquet"), ("image/png"))),
    Problems,
))]
pub async fn download_export(
    State(state): State<AppState>,
    Path(id): Path<JobId>,
    Path(FilePath { file }): Path<FilePath>,
    Query(parameters): Query<QueryParameters>,
) -> Result<Response, Problem> {
    let export = Export::from_str(&file).map_err(|_| {
        Problem::new(
            StatusCode::NOT_FOUND,
            format!("a job has no file {file:?}; there are: {}", Export::VARIANTS.join(", ")),
        )
    })?;
    let result = state.jobs.get_result(id.parse()?).await?;
    let query = parse_query(&state, parameters, Some(export.layer()), &result).await?;
    let body = stream_body(move |writer| export.write(&result, &query, writer)).await;
    Ok(([(header::CONTENT_TYPE, export.media_type())], body).into_response())
}

/// The summary, for other thresholds, stain vectors or filters
///
/// It is derived from the stored cells, without analysing the slide again.
#[utoipa::path(get, path = "/v1/jobs/{id}/summary.json", tag = "results", params(JobId, QueryParameters), responses(
    (status = 200, description = "The summary of the selected cells", body = Summary),
    Problems,
))]
pub async fn get_summary(
    State(state): State<AppState>,
    Path(id): Path<JobId>,
    Query(parameters): Query<QueryParameters>,
) -> Result<Json<Summary>, Problem> {
    let result = state.jobs.get_result(id.parse()?).await?;
    let query = parse_query(&state, parameters, None, &result).await?;
    reject_bbox(&query)?;
    run_blocking(move || {
        let mut summary =
            result.summary.clone().ok_or_else(|| Error::internal("the result has no summary"))?;
        summary.update_statistics(&result, &query)?;
        Ok(Json(summary))
    })
    .await
}

/// The polygons of the job's `region` option
#[utoipa::path(get, path = "/v1/jobs/{id}/region.geojson", tag = "results", params(JobId), responses(
    (status = 200, description = "The region", content_type = "application/geo+json"),
    Problems,
))]
pub async fn get_job_region(
    State(state): State<AppState>,
    Path(id): Path<JobId>,
) -> Result<Response, Problem> {
    let result = state.jobs.get_partial_result(id.parse()?).await?;
    let geojson = run_blocking(move || {
        let region = result.header.region.as_ref();
        Ok(region
            .ok_or_else(|| Error::new(ErrorKind::NotFound, "this job has no `region`"))?
            .write_geojson(Vec::new())?)
    });
    Ok(([(header::CONTENT_TYPE, "application/geo+json")], geojson.await?).into_response())
}

/// A result's layers, with their classes, exports and columns
#[utoipa::path(get, path = "/v1/jobs/{id}/layers", tag = "results", params(JobId, QueryParameters), responses(
    (status = 200, description = "The layers that are available so far", body = [LayerDescription]),
    Problems,
))]
pub async fn list_layers(
    State(state): State<AppState>,
    Path(id): Path<JobId>,
    Query(parameters): Query<QueryParameters>,
) -> Result<Json<Vec<LayerDescription>>, Problem> {
    let result = state.jobs.get_partial_result(id.parse()?).await?;
    let query = parse_query(&state, parameters, None, &result).await?;
    run_blocking(move || Ok(Json(Layer::describe_available(&result, &query)))).await
}

/// Count within polygons
///
/// The body is GeoJSON or annotation XML, as for a job's `region`. Each polygon is measured on its own, from the stored result.
#[utoipa::path(post, path = "/v1/jobs/{id}/counts", operation_id = "counts", tag = "results", params(JobId, QueryParameters),
    request_body(content = Value, example = json!({"type": "Polygon", "coordinates": [[[900, 900], [1400, 900], [1400, 1500], [900, 1500], [900, 900]]]})),
    responses((status = 200, description = "One entry for each polygon", body = [RegionStatistics]), Problems),
)]
pub async fn count_in_polygons(
    State(state): State<AppState>,
    Path(id): Path<JobId>,
    Query(parameters): Query<QueryParameters>,
    body: Bytes,
) -> Result<Json<Vec<RegionStatistics>>, Problem> {
    let result = state.jobs.get_result(id.parse()?).await?;
    let query = parse_query(&state, parameters, None, &result).await?;
    reject_bbox(&query)?;
    let document = match decode_text(&body) {
        Ok(text) if text.trim_start().starts_with('<') => text.into(),
        _ => parse_json(body).await?,
    };
    run_blocking(move || {
        let region = Region::from_geojson(&document)
            .map_err(|reason| Error::invalid(format!("the region cannot be used: {reason}")))?
            .align_to(result.header.slide.origin);
        region
            .check_within(result.header.size())
            .map_err(|reason| Error::invalid(format!("the region {reason}")))?;
        Ok(Json(StatisticsCalculator::new(&result, &query).calculate_for_region(&region)?))
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct LayerPath {
    layer: Layer,
}

/// A layer as a Deep Zoom image
///
/// It has the slide's size, so a viewer can draw it over the slide unchanged. A running job shows what it has stored.
#[utoipa::path(get, path = "/v1/jobs/{id}/overlays/{layer}/image.dzi", operation_id = "overlay_descriptor", tag = "results", params(JobId, LayerPath, QueryParameters), responses(
    (status = 200, description = "The descriptor", content_type = "application/xml"),
    Problems,
))]
pub async fn get_overlay_descriptor(
    State(state): State<AppState>,
    Path(id): Path<JobId>,
    Path(LayerPath { layer }): Path<LayerPath>,
    Query(parameters): Query<QueryParameters>,
) -> Result<Response, Problem> {
    let result = state.jobs.get_partial_result(id.parse()?).await?;
    parse_query(&state, parameters, Some(layer), &result).await?;
    Ok(create_descriptor_response(result.header.size(), "png"))
}

/// One Deep Zoom tile of a layer
///
/// Cells are drawn where they are large enough to see, and as a heat map elsewhere. An empty tile is transparent.
#[utoipa::path(get, path = "/v1/jobs/{id}/overlays/{layer}/image_files/{level}/{tile}", operation_id = "overlay_tile", tag = "results", params(JobId, LayerPath, TileAddress, QueryParameters), responses(
    (status = 200, description = "The tile", content_type = "image/png"),
    Problems,
))]
pub async fn get_overlay_tile(
    State(state): State<AppState>,
    Path(id): Path<JobId>,
    Path(LayerPath { layer }): Path<LayerPath>,
    Path(address): Path<TileAddress>,
    Query(parameters): Query<QueryParameters>,
) -> Result<Response, Problem> {
    let result = state.jobs.get_partial_result(id.parse()?).await?;
    let query = parse_query(&state, parameters, Some(layer), &result).await?;
    let tile = address.to_image_request(result.header.size(), "png")?;
    // A classifier can be replaced under its name.
    let is_final = result.summary.is_some() && query.classifier.is_none();
    let max_age_seconds = if is_final { TILE_MAX_AGE_SECONDS } else { 0 };
    let png =
        run_blocking(move || Ok(encode_png(&layer.draw(&result, &query, tile.grid, tile.area)?)?))
            .await?;
    Ok(create_image_response(png, "image/png", max_age_seconds))
}
