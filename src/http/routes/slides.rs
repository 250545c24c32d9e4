//! Routes that list and render slides. Label and macro images are never served.

use axum::{
    Json,
    extract::{Path, Query, State},
    response::Response,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    geometry::SlideSize,
    http::{
        AppState,
        deep_zoom::{TileAddress, create_descriptor_response, create_image_response},
        problem::{Problem, Problems},
        run_blocking,
    },
    slide::{self, ListedSlide},
    storage::SlideLocation,
    subprocess::{ImageRequest, SlideDescription},
};

const THUMBNAIL_SIDE: u32 = 192;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SearchQuery {
    /// Only paths that contain each of these words, in any order and any case
    q: Option<String>,
    #[param(default = 10_000, maximum = 65_535)]
    limit: Option<u16>,
    #[param(maximum = 4_294_967_295u32)]
    offset: Option<u32>,
}

/// List the slides under the roots
#[utoipa::path(get, path = "/v1/slides", tag = "slides", params(SearchQuery), responses((status = 200, description = "In name order", body = [ListedSlide]), Problems))]
pub async fn list_slides(
    State(state): State<AppState>,
    Query(SearchQuery { q, limit, offset }): Query<SearchQuery>,
) -> Result<Json<Vec<ListedSlide>>, Problem> {
    run_blocking(move || {
        let query = q.unwrap_or_default();
        let matches = slide::list_slides(&state.jobs.settings.roots, &query)?;
        Ok(Json(
            matches
                .skip(offset.unwrap_or(0) as usize)
                .take(limit.unwrap_or(10_000).into())
                .collect(),
        ))
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SlideQuery {
    /// Absolute, or relative to a slide root
    #[param(min_length = 1)]
    path: String,
    /// The scene of a file that has several, from 0
    #[param(maximum = 65_535)]
    scene: Option<u16>,
    /// The focal plane, from 0; by default the sharpest
    #[param(maximum = 65_535)]
    plane: Option<u16>,
    /// The slide's `version`; with it, images may be cached for a day instead of a minute
    v: Option<String>,
}

impl SlideQuery {
    async fn describe(
        &self,
        state: &AppState,
    ) -> Result<(SlideLocation, SlideDescription), Problem> {
        let slide = state
            .jobs
            .locate_slide(&self.path)
            .await?
            .select_image(self.scene.map(u32::from), self.plane.map(u32::from));
        Ok((slide.clone(), state.jobs.readers.describe_slide_cached(slide).await?))
    }

    async fn render(
        &self,
        state: &AppState,
        create_request: impl FnOnce(SlideSize) -> Result<ImageRequest, Problem>,
    ) -> Result<Response, Problem> {
        let (slide, SlideDescription { size, version, .. }) = self.describe(state).await?;
        let max_age_seconds = if self.v.as_ref() == Some(&version) { 86_400 } else { 60 };
        let jpeg = state.jobs.readers.render_image(slide, create_request(size)?).await?;
        Ok(create_image_response(jpeg, "image/jpeg", max_age_seconds))
    }
}

#[derive(Serialize, ToSchema)]
pub struct SlideInfo {
    width: u32,
    height: u32,
    /// Null if the slide states none, or an implausible one; a job then needs the `mpp` option.
    mpp: Option<f64>,
    /// Changes when the slide's content does.
    version: String,
    /// Whether a sample of its pixels is dark throughout, which would fail a job.
    is_fluorescence: bool,
}

/// Get a slide's size and pixel size
#[utoipa::path(get, path = "/v1/slides/info", tag = "slides", params(SlideQuery), responses((status = 200, description = "The slide", body = SlideInfo), Problems))]
pub async fn describe_slide(
    State(state): State<AppState>,
    Query(query): Query<SlideQuery>,
) -> Result<Json<SlideInfo>, Problem> {
    let (slide, SlideDescription { size, pixel_size, version, .. }) =
        query.describe(&state).await?;
    let mpp = pixel_size.filter(|size| size.is_plausible()).map(|size| size.mean().0);
    // Pixels that cannot be read do not invalidate the description.
    let is_fluorescence = state.jobs.readers.detect_fluorescence(slide).await.unwrap_or(false);
    Ok(Json(SlideInfo { width: size.width, height: size.height, mpp, version, is_fluorescence }))
}

/// Get a thumbnail of the scanned area
#[utoipa::path(get, path = "/v1/slides/thumbnail.jpeg", operation_id = "thumbnail", tag = "slides", params(SlideQuery), responses((status = 200, description = "The thumbnail", content_type = "image/jpeg"), Problems))]
pub async fn get_thumbnail(
    State(state): State<AppState>,
    Query(query): Query<SlideQuery>,
) -> Result<Response, Problem> {
    query.render(&state, |size| Ok(ImageRequest::for_whole_slide(size, THUMBNAIL_SIDE))).await
}

/// Get a slide's Deep Zoom descriptor
#[utoipa::path(get, path = "/v1/slides/image.dzi", operation_id = "slide_descriptor", tag = "slides", params(SlideQuery), responses((status = 200, description = "The descriptor", content_type = "application/xml"), Problems))]
pub async fn get_descriptor(
    State(state): State<AppState>,
    Query(query): Query<SlideQuery>,
) -> Result<Response, Problem> {
    Ok(create_descriptor_response(query.describe(&state).await?.1.size, "jpeg"))
}

/// Get one Deep Zoom tile of a slide
#[utoipa::path(get, path = "/v1/slides/image_files/{level}/{tile}", operation_id = "slide_tile", tag = "slides", params(TileAddress, SlideQuery), responses((status = 200, description = "The tile", content_type = "image/jpeg"), Problems))]
pub async fn get_tile(
    State(state): State<AppState>,
    Path(address): Path<TileAddress>,
    Query(query): Query<SlideQuery>,
) -> Result<Response, Problem> {
    query.render(&state, |size| address.to_image_request(size, "jpeg")).await
}
