//! Probes, Prometheus metrics and the request log.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request, State},
    http::{Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use prometheus_client::{
    metrics::{
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

use super::{
    AppState,
    problem::{Problem, Problems},
};
use crate::jobs::JobService;

pub struct Metrics {
    registry: Registry,
    request_durations: Family<[(&'static str, String); 2], Histogram>,
}

impl Metrics {
    pub fn new(jobs: &JobService) -> Self {
        let create_histogram: fn() -> Histogram =
            || Histogram::new(exponential_buckets(0.001, 3.0, 10));
        let request_durations = Family::new_with_constructor(create_histogram);
        let mut registry = Registry::with_prefix("lamella");
        registry.register_with_unit(
            "http_request_duration",
            "Time until the response starts",
            Unit::Seconds,
            request_durations.clone(),
        );
        jobs.metrics.register(&mut registry);
        Self { registry, request_durations }
    }
}

/// The URL itself may contain a slide's name, which may identify a patient.
fn get_route_pattern(request: &Request) -> &str {
    request.extensions().get::<MatchedPath>().map_or("unknown", MatchedPath::as_str)
}

pub fn create_request_span(request: &Request) -> tracing::Span {
    let request_id = request.headers().get("x-request-id").and_then(|id| id.to_str().ok());
    tracing::info_span!("request", request_id, method = %request.method(), route = get_route_pattern(request))
}

pub async fn record_request(
    State(state): State<AppState>,
    request: Request,
    next: Next,
) -> Response {
    let (route, is_read, start_time) =
        (get_route_pattern(&request).to_owned(), request.method() == Method::GET, Instant::now());
    let response = next.run(request).await;
    let (status, seconds) = (response.status().as_u16(), start_time.elapsed().as_secs_f64());
    state
        .metrics
        .request_durations
        .get_or_create(&[("route", route), ("status", status.to_string())])
        .observe(seconds);
    // A viewer requests thousands of tiles.
    match status {
        ..400 if is_read => tracing::debug!(status, seconds, "responded"),
        500 => tracing::error!(status, seconds, "responded"),
        _ => tracing::info!(status, seconds, "responded"),
    }
    response
}

/// Liveness probe
#[utoipa::path(get, path = "/healthz", operation_id = "healthz", tag = "service", security(), responses((status = 200, description = "The server is running", body = String), Problems))]
pub async fn check_health() -> &'static str {
    "ok\n"
}

/// Readiness probe
#[utoipa::path(get, path = "/readyz", operation_id = "readyz", tag = "service", security(), responses(
    (status = 200, description = "A new job would start", body = String),
    (status = 503, description = "The models are loading, or the disk is full", body = Problem, content_type = "application/problem+json"),
    Problems,
))]
pub async fn check_readiness(State(state): State<AppState>) -> Result<&'static str, Problem> {
    state
        .jobs
        .check_ready()
        .map(|()| "ready\n")
        .map_err(|error| Problem::new(StatusCode::SERVICE_UNAVAILABLE, error))
}

/// Prometheus metrics
#[utoipa::path(get, path = "/metrics", operation_id = "scrape", tag = "service", responses((status = 200, description = "The metrics", content_type = "application/openmetrics-text"), Problems))]
pub async fn get_metrics(State(state): State<AppState>) -> Result<Response, Problem> {
    state.jobs.update_gauges().await?;
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &state.metrics.registry)
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        text,
    )
        .into_response())
}
