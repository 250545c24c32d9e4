//! Routes that fit, list, download and delete cell classifiers.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json,
    body::Bytes,
    extract::{Path, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::reports::open_job;
use crate::{
    error::Error,
    http::{
        AppState,
        problem::{Problem, Problems},
        request_body::parse_json,
        run_blocking,
    },
    review::{ClassifierDescription, ExampleSet, SlideReview},
};

const MAX_JOB_COUNT: usize = 1000;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"name": "tumour-stroma", "jobs": ["5f1d7c1e-8a54-4c0b-9d43-2b7e6a90c3f1"]})))]
pub struct FitRequest {
    /// Finished jobs with one detector. The labelled cells of their slides are the examples.
    #[schema(min_items = 1, max_items = 1000)]
    jobs: Vec<Uuid>,
    /// Saves it under this name. Without one it is a draft, which only the query parameter `classifier` takes.
    name: Option<String>,
    /// A saved classifier, whose examples from other slides are used too. If it is `name`, it is replaced.
    base: Option<String>,
    /// The RGB colour of each class, by name.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Vec<u8>>)]
    colors: BTreeMap<String, [u8; 3]>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct ClassifierName {
    name: String,
}

/// List the cell classifiers that jobs can use
#[utoipa::path(get, path = "/v1/classifiers", tag = "review", responses(
    (status = 200, description = "In name order", body = [ClassifierDescription]),
    Problems,
))]
pub async fn list_classifiers(
    State(state): State<AppState>,
) -> Result<Json<Vec<ClassifierDescription>>, Problem> {
    run_blocking(move || Ok(Json(state.classifiers.list_classifiers()))).await
}

/// Fit a cell classifier on labelled cells
#[utoipa::path(post, path = "/v1/classifiers", tag = "review", request_body = FitRequest, responses(
    (status = 200, description = "With its cross-validated accuracy", body = ClassifierDescription),
    Problems,
))]
pub async fn fit_classifier(
    State(state): State<AppState>,
    body: Bytes,
) -> Result<Json<ClassifierDescription>, Problem> {
    let FitRequest { jobs, name, base, colors } = parse_request(&parse_json(body).await?)?;
    let (store, base_name) = (Arc::clone(&state.classifiers), base.clone());
    let mut examples = run_blocking(move || {
        Ok(ExampleSet::new(
            base_name.map(|name| store.load_saved_classifier(&name)).transpose()?,
            colors,
        ))
    })
    .await?;
    for id in jobs {
        let ((slide, result), store) = (open_job(&state, id).await?, Arc::clone(&state.review));
        examples = run_blocking(move || {
            examples.add_slide(&slide.key, &SlideReview::load(&store, &slide.key)?, &result)?;
            Ok(examples)
        })
        .await?;
    }
    run_blocking(move || {
        let (store, classifier) = (&state.classifiers, examples.fit_classifier()?);
        Ok(Json(match name {
            Some(name) => store.save_classifier(name, base.as_deref(), classifier)?,
            None => store.save_draft(classifier)?,
        }))
    })
    .await
}

fn parse_request(document: &serde_json::Value) -> Result<FitRequest, Error> {
    let fields =
        document.as_object().ok_or_else(|| Error::invalid("the body must be a JSON object"))?;
    let request: FitRequest = serde_path_to_error::deserialize(fields)
        .map_err(|error| Error::invalid(format!("`{}`: {}", error.path(), error.inner())))?;
    match request.jobs.len() {
        1..=MAX_JOB_COUNT => Ok(request),
        count => {
            Err(Error::invalid(format!("`jobs` must have 1 to {MAX_JOB_COUNT} ids, not {count}")))
        }
    }
}

/// Download a cell classifier
///
/// As `NAME.classifier.json` in the `--models` directory, it works on the command line and on another server.
#[utoipa::path(get, path = "/v1/classifiers/{name}", tag = "review", params(ClassifierName), responses(
    (status = 200, description = "The file", content_type = "application/json"),
    Problems,
))]
pub async fn download_classifier(
    State(state): State<AppState>,
    Path(ClassifierName { name }): Path<ClassifierName>,
) -> Result<Response, Problem> {
    let bytes = run_blocking(move || state.classifiers.read_file(&name)).await?;
    Ok(([(header::CONTENT_TYPE, "application/json")], bytes).into_response())
}

/// Delete a saved cell classifier
///
/// Finished results keep its classes, and slides keep their labels.
#[utoipa::path(delete, path = "/v1/classifiers/{name}", tag = "review", params(ClassifierName),
    responses((status = 204, description = "Deleted"), Problems),
)]
pub async fn delete_classifier(
    State(state): State<AppState>,
    Path(ClassifierName { name }): Path<ClassifierName>,
) -> Result<StatusCode, Problem> {
    run_blocking(move || state.classifiers.delete_classifier(&name)).await?;
    Ok(StatusCode::NO_CONTENT)
}
