//! The route that serves a job's one-page overview.

use axum::{
    extract::{Path, State},
    http::header,
    response::{IntoResponse, Response},
};

use crate::{
    error::{Error, ErrorKind},
    http::{
        AppState,
        problem::{Problem, Problems},
        routes::jobs::JobId,
        run_blocking,
    },
    results::OverviewLayout,
    subprocess::ImageRequest,
};

/// One page with the slide, its overlays, the main figures and the quality verdict
#[utoipa::path(get, path = "/v1/jobs/{id}/overview.png", operation_id = "get_overview", tag = "results", params(JobId), responses(
    (status = 200, description = "The page", content_type = "image/png"),
    Problems,
))]
pub async fn get_overview(
    State(state): State<AppState>,
    Path(id): Path<JobId>,
) -> Result<Response, Problem> {
    let id = id.parse()?;
    let (mut job, result) = (state.jobs.get_job(id).await?, state.jobs.get_result(id).await?);
    let slide = state
        .jobs
        .locate_slide(&job.slide)
        .await?
        .select_image(job.options.scene, job.options.plane);
    let size = result.header.size();
    state.jobs.check_slide_version(&mut job).await;
    if job.slide_changed {
        let message = format!("the slide {:?} has changed since job {id} analysed it", job.slide);
        return Err(Error::new(ErrorKind::Conflict, message).into());
    }
    let layout = OverviewLayout::new(size);
    let request = ImageRequest { grid: layout.grid, area: layout.grid.bounds() };
    let slide_jpeg = state.jobs.readers.render_image(slide, request).await?;
    let png = run_blocking(move || {
        let title = std::path::Path::new(&job.slide).file_name().unwrap_or_default();
        layout.render(&result, &title.to_string_lossy(), &slide_jpeg)
    })
    .await?;
    let headers = [(header::CONTENT_TYPE, "image/png"), (header::CACHE_CONTROL, "private")];
    Ok((headers, png).into_response())
}
