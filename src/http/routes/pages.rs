//! The viewer and the API reference, embedded in the binary.

use axum::{
    Router,
    extract::Path,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use rust_embed::Embed;

use crate::http::AppState;

/// Nothing is loaded from another host, no script is inline, and only `allowed_origins` may frame a page.
pub fn create_security_policy(allowed_origins: &[String]) -> HeaderValue {
    let ancestors =
        if allowed_origins.is_empty() { "'none'".to_owned() } else { allowed_origins.join(" ") };
    let policy = format!(
        "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; worker-src 'self' blob:; frame-ancestors {ancestors}; base-uri 'none'"
    );
    policy.parse().unwrap_or(HeaderValue::from_static("default-src 'none'"))
}

#[derive(Embed)]
#[folder = "static"]
#[include = "*.html"]
#[include = "*.css"]
#[include = "*.svg"]
#[include = "js/*.js"]
#[exclude = "node_modules/*"]
#[exclude = "tests/*"]
struct Pages;

/// The pinned browser libraries, which scripts/setup puts beside the native ones.
#[derive(Embed)]
#[folder = "$LAMELLA_NATIVE_DIR/../share/lamella/vendor"]
#[allow_missing = true]
struct Vendor;

pub fn create_router() -> Router<AppState> {
    Router::new()
        .route("/", get(async || serve_file("index.html")))
        .route("/docs", get(async || serve_file("docs.html")))
        .route("/static/{*file}", get(async |Path(name): Path<String>| serve_file(&name)))
}

fn serve_file(name: &str) -> Response {
    let Some(file) = name.strip_prefix("vendor/").map_or_else(|| Pages::get(name), Vendor::get)
    else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let media_type = format!("{}; charset=utf-8", file.metadata.mimetype());
    ([(header::CONTENT_TYPE, media_type)], file.data).into_response()
}
