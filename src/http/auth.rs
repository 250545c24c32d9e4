//! Applies the access rules to each request, and issues session cookies.

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{
    AppState,
    access::{ROLE_HEADER, Role, SESSION_COOKIE},
    problem::{Problem, Problems},
    proxy::is_https,
};

pub async fn authorize_request(
    State(state): State<AppState>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    state.access.check_request(request.method(), request.uri().path(), request.headers())?;
    Ok(next.run(request).await)
}

/// Exchange the token for a cookie
///
/// Images and downloads cannot carry a header, so the viewer signs in here.
#[utoipa::path(post, path = "/v1/session", operation_id = "session", tag = "service", responses(
    (status = 204, description = "Signed in", headers(("X-Lamella-Role" = String, description = "`admin` or `reader`"))),
    Problems,
))]
pub async fn create_session(State(state): State<AppState>, headers: HeaderMap) -> Response {
    let session = state.access.find_session(&headers);
    // A viewer in another site's frame needs `SameSite=None`. The origin check prevents CSRF.
    let attributes = match (is_https(&state, &headers), state.access.allowed_origins.is_empty()) {
        (false, _) => "SameSite=Strict",
        (true, true) => "SameSite=Strict; Secure",
        (true, false) => "SameSite=None; Secure; Partitioned",
    };
    let cookie = session.map(|(_, value)| {
        [(header::SET_COOKIE, format!("{SESSION_COOKIE}={value}; HttpOnly; {attributes}"))]
    });
    let role: &str = session.map_or(Role::Admin, |(role, _)| *role).into();
    (StatusCode::NO_CONTENT, cookie, [(ROLE_HEADER, role)], ()).into_response()
}
