//! Receives request bodies, within limits on their size, their delays and their total memory.

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::Request,
    http::StatusCode,
    middleware::Next,
    response::Response,
};
use futures::StreamExt;
use serde_json::Value;
use tokio::{sync::Semaphore, time::timeout};

use super::{connection::CONNECTION, problem::Problem, run_blocking};
use crate::util::files;

const MAX_BODY_BYTES: usize = 16 << 20;
/// A body of this size is always accepted.
const SMALL_BODY_BYTES: usize = 16 << 10;
/// The bytes of all larger bodies that are still arriving.
static BUFFER_BYTES: Semaphore = Semaphore::const_new(128 << 20);

pub async fn buffer_body(request: Request, next: Next) -> Result<Response, Problem> {
    if request.body().is_end_stream() {
        return Ok(next.run(request).await);
    }
    let (head, body) = request.into_parts();
    let body = Body::from(receive_body(body).await?);
    Ok(next.run(Request::from_parts(head, body)).await)
}

async fn receive_body(body: Body) -> Result<Vec<u8>, Problem> {
    let client_timeout = CONNECTION.get().client_timeout;
    let create_timeout_problem = |_| {
        let detail = format!(
            "no part of the body arrived for {} s (--client-timeout)",
            client_timeout.as_secs()
        );
        Problem::new(StatusCode::REQUEST_TIMEOUT, detail)
    };
    let create_busy_problem = |_| {
        Problem::new(
            StatusCode::TOO_MANY_REQUESTS,
            "too many large bodies are being received; try again later",
        )
    };
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    let mut permits = BUFFER_BYTES.try_acquire_many(0).map_err(create_busy_problem)?;
    while let Some(chunk) =
        timeout(client_timeout, chunks.next()).await.map_err(create_timeout_problem)?
    {
        let chunk = chunk
            .map_err(|error| Problem::bad_request(format!("the body cannot be read: {error}")))?;
        let byte_count = bytes.len() + chunk.len();
        if byte_count > MAX_BODY_BYTES {
            let detail = format!("the body is over the limit of {} MiB", MAX_BODY_BYTES >> 20);
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
        }
        if byte_count > SMALL_BODY_BYTES {
            permits.merge(
                BUFFER_BYTES.try_acquire_many(chunk.len() as u32).map_err(create_busy_problem)?,
            );
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// Any content type is accepted: the origin check, not a preflight, prevents CSRF.
pub async fn parse_json(body: Bytes) -> Result<Value, Problem> {
    let parsed = run_blocking(move || {
        Ok(files::decode_text(&body).and_then(|text| Ok(serde_json::from_str(&text)?)))
    });
    parsed.await?.map_err(|error| Problem::bad_request(format!("the body is not JSON: {error}")))
}
