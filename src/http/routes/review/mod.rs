//! Routes for the user's own data on a slide: saved regions, corrections and classifiers.

mod classifiers;
mod corrections;
mod regions;
mod reports;

use std::sync::Arc;

use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    error::ErrorKind,
    geometry::SlideSize,
    http::{AppState, problem::Problem, run_blocking},
    review::SlideKey,
    storage::SlideLocation,
};

pub fn create_router() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(regions::list_regions, regions::import_regions))
        .routes(routes!(regions::put_region, regions::delete_region))
        .routes(routes!(corrections::list_corrections))
        .routes(routes!(corrections::migrate_corrections))
        .routes(routes!(corrections::put_correction, corrections::delete_correction))
        .routes(routes!(reports::get_review))
        .routes(routes!(reports::mark_region_reviewed, reports::unmark_region_reviewed))
        .routes(routes!(reports::download_review_dataset))
        .routes(routes!(classifiers::list_classifiers, classifiers::fit_classifier))
        .routes(routes!(classifiers::download_classifier, classifiers::delete_classifier))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct SlideQuery {
    /// Absolute, or relative to a slide root
    #[param(min_length = 1, example = "sample.svs")]
    path: String,
    /// The scene of a file that has several, from 0
    scene: Option<u16>,
}

impl SlideQuery {
    async fn open(&self, state: &AppState) -> Result<ReviewedSlide, Problem> {
        let location = state.jobs.locate_slide(&self.path).await?;
        ReviewedSlide::open(state, location.select_image(self.scene.map(u32::from), None)).await
    }
}

struct ReviewedSlide {
    location: SlideLocation,
    key: SlideKey,
    size: SlideSize,
}

impl ReviewedSlide {
    /// If the slide has moved, its regions and corrections move too. A copy starts without any.
    async fn open(state: &AppState, location: SlideLocation) -> Result<Self, Problem> {
        let description = state.jobs.readers.describe_slide_cached(location.clone()).await?;
        let path = location.path.to_string_lossy();
        let key = SlideKey::new(&path, location.scene.unwrap_or(0), &description.version);
        let (store, slide) = (Arc::clone(&state.review), key.clone());
        let mut former_paths = Vec::new();
        for path in run_blocking(move || store.list_other_paths(&slide)).await? {
            if has_moved_from(state, &path, &description.version).await {
                former_paths.push(path);
            }
        }
        let (store, slide) = (Arc::clone(&state.review), key.clone());
        run_blocking(move || store.adopt_rows(&slide, &former_paths)).await?;
        Ok(Self { location, key, size: description.size })
    }
}

/// Whether `path` no longer is the canonical path of the content `version`. A storage failure is no evidence.
async fn has_moved_from(state: &AppState, path: &str, version: &str) -> bool {
    match state.jobs.locate_slide(path).await {
        Ok(location) if location.path.to_string_lossy() != path => true,
        Ok(location) => match state.jobs.readers.get_version(location).await {
            Ok(current) => current != version,
            // Locating a URL sends no request, so a missing object is noticed only here.
            Err(error) => error.kind == ErrorKind::NotFound,
        },
        Err(error) => matches!(error.kind, ErrorKind::NotFound | ErrorKind::Forbidden),
    }
}
