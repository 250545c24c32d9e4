//! Routes that combine a slide's corrections with a job's result.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use tokio::runtime::Handle;
use utoipa::IntoParams;
use uuid::Uuid;

use super::ReviewedSlide;
use crate::{
    http::{
        AppState,
        problem::{Problem, Problems},
        routes::jobs::JobId,
        run_blocking,
        streaming::stream_body,
    },
    results::SlideResult,
    review::{ReviewReport, SlideReview, TrainingSet, take_snapshot},
    subprocess::ImageRequest,
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct RegionId {
    region_id: Uuid,
}

pub(super) async fn open_job(
    state: &AppState,
    id: Uuid,
) -> Result<(ReviewedSlide, Arc<SlideResult>), Problem> {
    let mut job = state.jobs.get_job(id).await?;
    let result = state.jobs.get_result(job.id).await?;
    result.header.detector()?;
    state.jobs.check_slide_version(&mut job).await;
    if job.slide_changed {
        return Err(Problem::new(
            StatusCode::CONFLICT,
            format!("the slide's files have changed since job {} ran; analyse it again", job.id),
        ));
    }
    let location = state.jobs.locate_slide(&job.slide).await?;
    let location = location.select_image(job.options.scene, job.options.plane);
    Ok((ReviewedSlide::open(state, location).await?, result))
}

/// Apply the slide's corrections to a result
#[utoipa::path(get, path = "/v1/jobs/{id}/review", tag = "review", params(JobId), responses(
    (status = 200, description = "The corrected cells and counts", body = ReviewReport),
    Problems,
))]
pub async fn get_review(
    State(state): State<AppState>,
    Path(id): Path<JobId>,
) -> Result<Json<ReviewReport>, Problem> {
    let (slide, result) = open_job(&state, id.parse()?).await?;
    run_blocking(move || {
        SlideReview::load(&state.review, &slide.key)?.create_report(&result).map(Json)
    })
    .await
}

/// Mark a saved region as fully reviewed
///
/// The job's cells in the region are copied, so the reviewed count outlives the job.
#[utoipa::path(put, path = "/v1/jobs/{id}/review/regions/{region_id}", tag = "review",
    params(JobId, RegionId),
    responses((status = 204, description = "Marked"), Problems),
)]
pub async fn mark_region_reviewed(
    State(state): State<AppState>,
    Path(id): Path<JobId>,
    Path(RegionId { region_id }): Path<RegionId>,
) -> Result<StatusCode, Problem> {
    let (slide, result) = open_job(&state, id.parse()?).await?;
    run_blocking(move || {
        let cells = take_snapshot(&result, &state.review.get_region(&slide.key, region_id)?)?;
        state.review.set_snapshot(&slide.key, region_id, Some(&cells))
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Clear a saved region's reviewed mark
#[utoipa::path(delete, path = "/v1/jobs/{id}/review/regions/{region_id}", tag = "review",
    params(JobId, RegionId),
    responses((status = 204, description = "Cleared"), Problems),
)]
pub async fn unmark_region_reviewed(
    State(state): State<AppState>,
    Path(id): Path<JobId>,
    Path(RegionId { region_id }): Path<RegionId>,
) -> Result<StatusCode, Problem> {
    let (slide, _) = open_job(&state, id.parse()?).await?;
    run_blocking(move || state.review.set_snapshot(&slide.key, region_id, None)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Download the reviewed cells as a dataset directory
#[utoipa::path(get, path = "/v1/jobs/{id}/review/dataset.tar", tag = "review", params(JobId), responses(
    (status = 200, description = "Images, their labels and `index.csv`", content_type = "application/x-tar"),
    Problems,
))]
pub async fn download_review_dataset(
    State(state): State<AppState>,
    Path(id): Path<JobId>,
) -> Result<Response, Problem> {
    let (ReviewedSlide { location, key, .. }, result) = open_job(&state, id.parse()?).await?;
    let group = format!("slide-{}", key.compute_digest());
    let store = Arc::clone(&state.review);
    let training_set =
        run_blocking(move || TrainingSet::collect(&SlideReview::load(&store, &key)?, &result))
            .await?;
    let render_jpeg = move |grid, area| {
        let request = ImageRequest { grid, area };
        Handle::current().block_on(state.jobs.readers.render_image(location.clone(), request))
    };
    let body = stream_body(move |output| training_set.write_tar(&group, render_jpeg, output)).await;
    Ok(([(header::CONTENT_TYPE, "application/x-tar")], body).into_response())
}
