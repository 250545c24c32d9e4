//! One client's socket, with a timeout on writes.

use std::{
    io::{self, IoSlice},
    os::fd::AsRawFd,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Sleep, sleep},
};
use tokio_util::sync::CancellationToken;

const MAX_UNSENT_BYTES: libc::c_int = 128 << 10;

tokio::task_local! {
    /// Handlers run in their connection's task.
    pub static CONNECTION: Connection;
}

#[derive(Clone)]
pub struct Connection {
    /// Cancelling it closes the socket.
    pub close: CancellationToken,
    pub client_timeout: Duration,
}

pub struct TimedStream {
    stream: TcpStream,
    write_timeout: Duration,
    /// Set while a write is pending.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl TimedStream {
    pub fn new(stream: TcpStream, write_timeout: Duration) -> Self {
        // Streamed responses end with a small packet, which would otherwise wait 40 ms.
        let _ = stream.set_nodelay(true);
        limit_unsent_bytes(&stream);
        Self { stream, write_timeout, deadline: None }
    }
}

/// Otherwise the kernel buffers megabytes for a stalled client, and a slow one appears stalled.
#[allow(unsafe_code)]
fn limit_unsent_bytes(stream: &TcpStream) {
    let value = MAX_UNSENT_BYTES;
    // SAFETY: the descriptor is open, and the pointer and the length describe `value`.
    unsafe {
        libc::setsockopt(
            stream.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_NOTSENT_LOWAT,
            (&raw const value).cast(),
            size_of_val(&value) as libc::socklen_t,
        );
    }
}

impl AsyncRead for TimedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for TimedStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, write_timeout, deadline } = &mut *self;
        if let Poll::Ready(outcome) = Pin::new(stream).poll_write_vectored(context, slices) {
            *deadline = None;
            return Poll::Ready(outcome);
        }
        let deadline = deadline.get_or_insert_with(|| Box::pin(sleep(*write_timeout)));
        deadline.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
