//! Slide decoders are C code that can crash or hang, so they run only in subprocesses.

mod client;
mod pool;
mod protocol;
mod readers;
mod server;
mod slide_access;

pub use self::{
    client::{SUBPROCESS_COMMAND, SubprocessClient},
    pool::SubprocessPool,
    protocol::{ImageRequest, ResultIdentity, SlideDescription},
    readers::ReaderPool,
    server::serve_requests,
};
