//! Converts errors to RFC 9457 problem documents.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::error::{Error, ErrorKind};

pub const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    /// The cause and the fix.
    detail: String,
}

/// A placeholder in a route's responses, which the OpenAPI document expands to its error statuses.
#[derive(utoipa::IntoResponses)]
#[expect(dead_code, reason = "only its description is used")]
pub enum Problems {
    /// The request failed; `detail` gives the cause.
    #[response(status = "4XX", content_type = "application/problem+json")]
    Rejected(Problem),
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            detail: detail.to_string(),
        }
    }

    pub fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::InvalidInput | ErrorKind::Crashed | ErrorKind::Timeout => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::QueueFull => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            ErrorKind::Corrupt | ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.message)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let extra_header = match status {
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, "10")]),
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            _ => None,
        };
        (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], extra_header, Json(self)).into_response()
    }
}

/// Converts axum's own rejections to problem documents.
pub async fn ensure_problem(response: Response) -> Response {
    let status = response.status();
    if status.as_u16() < 400
        || response
            .headers()
            .get(header::CONTENT_TYPE)
            .is_some_and(|media_type| media_type == MEDIA_TYPE)
    {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let text = axum::body::to_bytes(body, 1 << 20).await.unwrap_or_default();
    let detail = match status {
        StatusCode::NOT_FOUND => "there is no such route; /docs lists them".to_owned(),
        StatusCode::METHOD_NOT_ALLOWED => {
            "this route does not take that method; /docs lists those that it does".to_owned()
        }
        _ => String::from_utf8_lossy(&text).into_owned(),
    };
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
    Response::from_parts(head, Problem::new(status, detail).into_response().into_body())
}
