//! Accepts connections, up to a limit, and closes those whose clients have stalled.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::Router;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{net::TcpListener, sync::Semaphore, time::sleep};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::connection::{CONNECTION, Connection, TimedStream};
use crate::util::lock;

/// For databases, subprocesses and slides.
const RESERVED_DESCRIPTORS: u64 = 256;
const MAX_DESCRIPTORS: u64 = 1 << 16;
/// Also the limit of a request's headers.
const MAX_BUFFER_BYTES: usize = 64 << 10;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

pub struct ConnectionLimits {
    pub max_count: usize,
    /// For the next bytes of a request's body, or for the client to read a response.
    /// A request's headers must arrive within a quarter of it.
    pub client_timeout: Duration,
}

/// Returns after `shutdown`, when the open connections have finished their responses.
pub async fn serve_connections(
    listener: TcpListener,
    router: Router,
    limits: ConnectionLimits,
    shutdown: CancellationToken,
) {
    let ConnectionLimits { max_count, client_timeout } = limits;
    let slots = Arc::new(Semaphore::new(fit_descriptor_limit(max_count)));
    // The connections that have not sent a whole request yet, oldest first.
    let silent_connections = Arc::new(Mutex::new(BTreeMap::<u64, CancellationToken>::new()));
    let graceful = GracefulShutdown::new();
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(client_timeout / 4)
        .max_buf_size(MAX_BUFFER_BYTES);

    let accept_connections = async {
        for id in 0u64.. {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            };
            if slots.available_permits() == 0 {
                let oldest = lock(&silent_connections).pop_first();
                // If there is none, the new connection is closed.
                let Some((_, close)) = oldest else { continue };
                close.cancel();
            }
            let Ok(slot) = Arc::clone(&slots).acquire_owned().await else { break };
            let close = CancellationToken::new();
            lock(&silent_connections).insert(id, close.clone());
            let (router, silent) = (router.clone(), Arc::clone(&silent_connections));
            let service = service_fn(move |request| {
                lock(&silent).remove(&id);
                Box::pin(router.clone().oneshot(request))
            });
            let io = TokioIo::new(TimedStream::new(stream, client_timeout));
            let serve = graceful.watch(builder.serve_connection(io, service));
            let (connection, silent) = (
                Connection { close: close.clone(), client_timeout },
                Arc::clone(&silent_connections),
            );
            tokio::spawn(CONNECTION.scope(connection, async move {
                close.run_until_cancelled(serve).await;
                lock(&silent).remove(&id);
                drop(slot);
            }));
        }
    };
    shutdown.run_until_cancelled(accept_connections).await;
    drop(listener);
    graceful.shutdown().await;
}

/// Raises the limit of open files, and returns how many of `max_count` connections fit under it.
fn fit_descriptor_limit(max_count: usize) -> usize {
    let limit = getrlimit(Resource::Nofile);
    let target = limit.maximum.unwrap_or(u64::MAX).min(MAX_DESCRIPTORS);
    if limit.current.is_some_and(|current| current < target) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(target), ..limit });
    }
    let descriptor_count = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    max_count.min((descriptor_count - RESERVED_DESCRIPTORS.min(descriptor_count / 2)) as usize)
}
