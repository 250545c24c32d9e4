//! Follows a job or a batch until it ends: as server-sent events, or by waiting.

use std::time::Duration;

use axum::{
    body::{Body, Bytes},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::IntoParams;

use super::{AppState, problem::Problem};
use crate::jobs::Topic;

const MAX_WAIT_SECONDS: f64 = 86_400.0;
/// Under the read timeout of proxies.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// Seconds to wait for it to end
    #[param(minimum = 0, maximum = 86_400)]
    wait: Option<f64>,
}

impl WaitQuery {
    pub fn to_duration(&self) -> Result<Option<Duration>, Problem> {
        match self.wait {
            Some(seconds) if !(0.0..=MAX_WAIT_SECONDS).contains(&seconds) => {
                Err(Problem::bad_request(format!(
                    "`wait` must be from 0 to {MAX_WAIT_SECONDS} seconds, not {seconds}"
                )))
            }
            seconds => Ok(seconds.map(Duration::from_secs_f64)),
        }
    }
}

pub async fn wait_until_terminal(
    state: &AppState,
    topic: Topic,
    max_duration: Duration,
) -> Result<(), Problem> {
    let mut receiver = state.jobs.subscribe(topic).await?;
    let wait = async { drop(receiver.wait_for(|snapshot| snapshot.is_terminal).await) };
    state.shutdown.run_until_cancelled(timeout(max_duration, wait)).await;
    Ok(())
}

/// Not `axum::response::Sse`, which copies an event for each subscriber; a summary can be megabytes.
pub async fn stream_events(state: &AppState, topic: Topic) -> Result<Response, Problem> {
    let mut receiver = state.jobs.subscribe(topic).await?;
    receiver.mark_changed();
    let events = stream::unfold(Some(receiver), |receiver| async {
        let mut receiver = receiver?;
        let Ok(change) = timeout(KEEP_ALIVE_INTERVAL, receiver.changed()).await else {
            return Some((vec![Bytes::from_static(b":\n\n")], Some(receiver)));
        };
        change.ok()?;
        let snapshot = receiver.borrow_and_update().clone();
        let chunks =
            vec![Bytes::from_static(b"data: "), snapshot.json, Bytes::from_static(b"\n\n")];
        Some((chunks, (!snapshot.is_terminal).then_some(receiver)))
    });
    let chunks = events.take_until(state.shutdown.clone().cancelled_owned()).flat_map(stream::iter);
    let headers = [
        ("content-type", "text/event-stream"),
        // Otherwise nginx buffers the events.
        ("x-accel-buffering", "no"),
    ];
    Ok((headers, Body::from_stream(chunks.map(Ok::<_, !>))).into_response())
}
