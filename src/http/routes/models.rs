//! The route that lists models.

use axum::{Json, extract::State};

use crate::http::{
    AppState,
    problem::{Problem, Problems},
    run_blocking,
};
use crate::model::ListedModel;

/// List the models that jobs can use
#[utoipa::path(get, path = "/v1/models", tag = "service", responses((status = 200, description = "In name order", body = [ListedModel]), Problems))]
pub async fn list_models(State(state): State<AppState>) -> Result<Json<Vec<ListedModel>>, Problem> {
    run_blocking(move || Ok(Json(state.jobs.settings.engine.catalog().list()?))).await
}
