//! The error type that crosses module, process and network boundaries.

use std::{fmt::Display, io};

use rusqlite::{
    Error::{FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType, Utf8Error},
    ErrorCode,
};
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    /// For the user. It may contain a slide's path, so it must not be logged.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    NotFound,
    Forbidden,
    /// A slide, an option or another input is unusable.
    InvalidInput,
    /// The operation is not allowed in the current state.
    Conflict,
    QueueFull,
    /// A subprocess exited during a request.
    Crashed,
    /// A subprocess sent no heartbeat within the stall timeout.
    Timeout,
    /// The slide's storage returned an I/O error.
    Unavailable,
    /// A stored result is truncated or fails its checksum.
    Corrupt,
    DiskFull,
    Internal,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// Whether the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        matches!(self.kind, ErrorKind::Crashed | ErrorKind::Timeout | ErrorKind::Unavailable)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::new(ErrorKind::DiskFull, format!("the disk is full: {error}"))
            }
            _ => Self::internal(error),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let kind = match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => ErrorKind::DiskFull,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => ErrorKind::Corrupt,
            None if matches!(
                error,
                InvalidColumnType(..)
                    | FromSqlConversionFailure(..)
                    | IntegralValueOutOfRange(..)
                    | Utf8Error(..)
            ) =>
            {
                ErrorKind::Corrupt
            }
            // The file is shorter than its header says.
            _ if error.sqlite_error().is_some_and(|error| {
                error.extended_code == rusqlite::ffi::SQLITE_IOERR_SHORT_READ
            }) =>
            {
                ErrorKind::Corrupt
            }
            _ => ErrorKind::Internal,
        };
        Self::new(kind, error)
    }
}

macro_rules! impl_from_as_internal {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::internal(error)
            }
        }
    )*};
}

impl_from_as_internal!(
    serde_json::Error,
    csv::Error,
    postcard::SerializerError<!, !>,
    postcard::DeserializerError<postcard::UnexpectedEnd, !>,
    tokio::task::JoinError
);
