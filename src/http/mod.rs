//! The HTTP interface. Handlers parse a request, call the library and create a response.

mod access;
mod auth;
mod connection;
mod deep_zoom;
mod events;
mod metrics;
mod openapi;
mod problem;
mod proxy;
mod request_body;
mod routes;
mod server;
mod streaming;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::DefaultBodyLimit,
    http::{HeaderValue, header},
    middleware,
    routing::get,
};
use tokio_util::sync::CancellationToken;
use tower::ServiceBuilder;
use tower_http::{
    CompressionLevel,
    catch_panic::CatchPanicLayer,
    compression::{CompressionLayer, DefaultPredicate, Predicate, predicate::NotForContentType},
    request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer},
    set_header::SetResponseHeaderLayer,
    trace::TraceLayer,
};
use utoipa_axum::{router::OpenApiRouter, routes};

use self::routes::{batches, jobs, models, overview, pages, results, slides};
pub use self::{
    access::{AccessPolicy, parse_origin},
    proxy::PublicUrl,
    server::{ConnectionLimits, serve_connections},
};
use crate::{
    error::Error,
    jobs::JobService,
    review::{ClassifierStore, ReviewStore},
};

#[derive(Clone)]
struct AppState {
    jobs: Arc<JobService>,
    review: Arc<ReviewStore>,
    classifiers: Arc<ClassifierStore>,
    access: Arc<AccessPolicy>,
    metrics: Arc<metrics::Metrics>,
    /// Ends event streams and waiting requests.
    shutdown: CancellationToken,
}

fn create_api_routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::with_openapi(openapi::create_document())
        .routes(routes!(jobs::submit_job, jobs::list_jobs, jobs::delete_jobs))
        .routes(routes!(jobs::get_job, jobs::delete_job))
        .routes(routes!(jobs::cancel_job))
        .routes(routes!(jobs::watch_job))
        .routes(routes!(results::count_in_polygons))
        .routes(routes!(results::get_summary))
        .routes(routes!(results::get_job_region))
        .routes(routes!(results::list_layers))
        .routes(routes!(overview::get_overview))
        .routes(routes!(results::download_export))
        .routes(routes!(results::get_overlay_descriptor))
        .routes(routes!(results::get_overlay_tile))
        .routes(routes!(batches::submit_batch, batches::list_batches))
        .routes(routes!(batches::get_batch, batches::delete_batch))
        .routes(routes!(batches::cancel_batch))
        .routes(routes!(batches::retry_batch))
        .routes(routes!(batches::watch_batch))
        .routes(routes!(batches::export_table))
        .routes(routes!(slides::list_slides))
        .routes(routes!(slides::describe_slide))
        .routes(routes!(slides::get_thumbnail))
        .routes(routes!(slides::get_descriptor))
        .routes(routes!(slides::get_tile))
        .routes(routes!(models::list_models))
        .routes(routes!(auth::create_session))
        .routes(routes!(metrics::check_health))
        .routes(routes!(metrics::check_readiness))
        .routes(routes!(metrics::get_metrics))
        .merge(routes::review::create_router())
}

pub fn create_router(
    jobs: Arc<JobService>,
    review: ReviewStore,
    access: AccessPolicy,
    shutdown: CancellationToken,
) -> Router {
    let (api, mut document) = create_api_routes().split_for_parts();
    openapi::complete_document(&mut document);
    let metrics = Arc::new(metrics::Metrics::new(&jobs));
    let classifiers = Arc::new(ClassifierStore::new(
        jobs.settings.engine.catalog(),
        &jobs.settings.data_directory,
    ));
    let state = AppState {
        jobs,
        review: Arc::new(review),
        classifiers,
        access: Arc::new(access),
        metrics,
        shutdown,
    };

    let tracing_layers = ServiceBuilder::new()
        .layer(SetRequestIdLayer::x_request_id(MakeRequestUuid))
        .layer(PropagateRequestIdLayer::x_request_id())
        .layer(
            TraceLayer::new_for_http()
                .make_span_with(metrics::create_request_span)
                .on_request(())
                .on_response(())
                .on_eos(())
                .on_failure(()),
        )
        .layer(middleware::from_fn_with_state(state.clone(), metrics::record_request));
    let set_default = |name, value| SetResponseHeaderLayer::if_not_present(name, value);
    let is_compressible =
        DefaultPredicate::new().and(NotForContentType::const_new("application/vnd.apache.parquet"));
    let header_layers = ServiceBuilder::new()
        .layer(state.access.create_cors_layer())
        .layer(set_default(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")))
        .layer(set_default(header::CACHE_CONTROL, HeaderValue::from_static("no-store")))
        .layer(set_default(
            header::CONTENT_SECURITY_POLICY,
            pages::create_security_policy(&state.access.allowed_origins),
        ))
        .layer(
            CompressionLayer::new()
                .quality(CompressionLevel::Fastest)
                .compress_when(is_compressible),
        );
    let guard_layers = ServiceBuilder::new()
        .layer(middleware::map_response(problem::ensure_problem))
        .layer(middleware::from_fn_with_state(state.clone(), auth::authorize_request))
        .layer(middleware::from_fn(request_body::buffer_body))
        .layer(DefaultBodyLimit::disable());
    api.route("/openapi.json", get(Json(document)))
        .merge(pages::create_router())
        .layer(CatchPanicLayer::new())
        .layer(guard_layers)
        .layer(header_layers)
        .layer(tracing_layers)
        .with_state(state)
}

/// Runs disk I/O or long computation off the threads that serve connections.
async fn run_blocking<T: Send + 'static>(
    task: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, problem::Problem> {
    Ok(tokio::task::spawn_blocking(task).await.map_err(Error::from)??)
}
