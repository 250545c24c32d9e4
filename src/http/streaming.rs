//! Streams a blocking writer as a response body, with a bounded number of downloads and buffers.

use std::{
    io::{self, BufWriter, Write},
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use axum::body::{Body, Bytes};
use tokio::{
    runtime::Handle,
    sync::{Semaphore, mpsc},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

use super::connection::CONNECTION;
use crate::error::Error;

const CHUNK_BYTES: usize = 64 << 10;
/// Each holds a thread, and for Parquet a row group. Further downloads wait for a slot.
const MAX_DOWNLOADS: usize = 48;
/// About how long a download waits for a slot, however many stalled clients are ahead of it.
const MAX_SLOT_WAIT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

static SLOTS: Semaphore = Semaphore::const_new(MAX_DOWNLOADS);
static WAITING_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Counts a download in [`WAITING_COUNT`] until it is dropped.
struct Waiter;

impl Waiter {
    fn new() -> Self {
        WAITING_COUNT.fetch_add(1, Ordering::Relaxed);
        Self
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        WAITING_COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}

pub async fn stream_body(
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<(), Error> + Send + 'static,
) -> Body {
    let slot = {
        let _waiter = Waiter::new();
        SLOTS.acquire().await
    };
    let (sender, receiver) = mpsc::channel(2);
    let writer = ChannelWriter { sender: sender.clone(), close_connection: CONNECTION.get().close };
    tokio::spawn(async move {
        let task = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            let mut writer = BufWriter::with_capacity(CHUNK_BYTES, writer);
            write(&mut writer).map_err(io::Error::other)?;
            writer.flush()
        });
        // An error aborts the connection, so that a truncated file is never taken for a complete one.
        if let Err(error) = task.await.map_err(io::Error::other).flatten() {
            tracing::debug!("a download ended early: {error}");
            let _ = sender.send(Err(error)).await;
        }
    });
    Body::from_stream(ReceiverStream::new(receiver))
}

/// Whether a download whose client has read nothing for `stall` gives its slot to a waiting one.
fn must_yield_slot(stall: Duration, waiting_count: usize) -> bool {
    let round_count = waiting_count.div_ceil(MAX_DOWNLOADS) as u32;
    round_count > 0 && stall >= MAX_SLOT_WAIT / round_count
}

struct ChannelWriter {
    sender: mpsc::Sender<io::Result<Bytes>>,
    close_connection: CancellationToken,
}

impl Write for ChannelWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (chunk, start_time) = (&bytes[..bytes.len().min(CHUNK_BYTES)], Instant::now());
        // The connection's write timeout also ends this loop, by dropping the receiver.
        loop {
            match Handle::current()
                .block_on(async { timeout(POLL_INTERVAL, self.sender.reserve()).await })
            {
                Ok(Ok(permit)) => {
                    permit.send(Ok(Bytes::copy_from_slice(chunk)));
                    return Ok(chunk.len());
                }
                Ok(Err(_)) => return Err(io::ErrorKind::BrokenPipe.into()),
                Err(_)
                    if must_yield_slot(
                        start_time.elapsed(),
                        WAITING_COUNT.load(Ordering::Relaxed),
                    ) =>
                {
                    self.close_connection.cancel()
                }
                Err(_) => {}
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalled_download_yields_only_to_waiting_ones_and_sooner_to_many() {
        let cases = [(59, 0), (4, 1), (5, 1), (1, 1000)];
        let outcomes =
            cases.map(|(seconds, count)| must_yield_slot(Duration::from_secs(seconds), count));
        assert_eq!(outcomes, [false, false, true, true]);
    }
}
