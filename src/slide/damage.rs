//! Separates tiles that cannot be decoded, which are a property of the file, from I/O errors,
//! which are not.

use std::{error::Error, io, iter, path::Path, thread, time::Duration};

use serde::{Deserialize, Serialize};

use super::SlideError;
use crate::{
    geometry::{LevelBox, SlideBox},
    storage::find_remote_error,
};

/// Long enough for a network file system to reconnect, and short against the stall timeout.
const RETRY_DELAYS: [Duration; 3] =
    [Duration::from_millis(20), Duration::from_millis(200), Duration::from_secs(1)];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TileError {
    /// The storage failed, with this `errno`.
    Io(i32),
    /// S3 failed, after its client's own retries.
    Remote(crate::error::Error),
    /// The bytes were read, and the decoder rejected them with this message.
    Decode(String),
}

impl TileError {
    /// The storage error that `errno` stands for. An offset that is out of range is not one.
    pub fn from_errno(errno: i32) -> Option<Self> {
        (![0, libc::EINVAL, libc::EOVERFLOW].contains(&errno)).then_some(Self::Io(errno))
    }

    pub fn classify(error: &(dyn Error + 'static)) -> Self {
        let mut causes = iter::successors(Some(error), |&error| error.source());
        let storage_error = causes.find_map(|cause| {
            let cause = match cause.downcast_ref() {
                Some(tiff::TiffError::IoError(cause)) => cause,
                _ => cause.downcast_ref::<io::Error>()?,
            };
            let remote_error = find_remote_error(cause).map(Self::Remote);
            remote_error.or_else(|| Self::from_errno(cause.raw_os_error()?))
        });
        storage_error.unwrap_or_else(|| Self::Decode(error.to_string()))
    }

    /// Fails for an error of the storage, which says nothing about the file.
    pub fn into_decoder_message(self) -> io::Result<String> {
        match self {
            Self::Io(errno) => Err(io::Error::from_raw_os_error(errno)),
            Self::Remote(error) => Err(io::Error::other(error)),
            Self::Decode(message) => Ok(message),
        }
    }

    /// For an error in the headers of `path`.
    pub fn into_slide_error(self, path: &Path) -> SlideError {
        match self.into_decoder_message() {
            Ok(message) => SlideError::damaged(path, message),
            Err(cause) => SlideError::io(path, cause),
        }
    }
}

pub fn retry_io_errors<T>(mut read: impl FnMut() -> Result<T, TileError>) -> Result<T, TileError> {
    for delay in RETRY_DELAYS {
        match read() {
            Err(TileError::Io(_)) => thread::sleep(delay),
            outcome => return outcome,
        }
    }
    read()
}

pub struct DamagedTile {
    pub bounds: LevelBox,
    pub decoder_message: String,
}

impl DamagedTile {
    /// Fails if `error` is an I/O error, which says nothing about the tile.
    pub fn new(bounds: LevelBox, error: TileError) -> io::Result<Self> {
        Ok(Self { bounds, decoder_message: error.into_decoder_message()? })
    }
}

/// The areas of a read that could not be decoded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Damage {
    pub areas: Vec<SlideBox>,
    /// The first in sort order, so that it does not depend on the order of reads.
    pub decoder_message: Option<String>,
}

impl Damage {
    pub fn is_empty(&self) -> bool {
        self.areas.is_empty()
    }

    pub fn extend(&mut self, other: Self) {
        self.areas.extend(other.areas);
        self.decoder_message =
            self.decoder_message.take().into_iter().chain(other.decoder_message).min();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_operating_system_error_is_an_io_error() {
        let stale = tiff::TiffError::IoError(io::Error::from_raw_os_error(libc::ESTALE));
        assert_eq!(TileError::classify(&stale), TileError::Io(libc::ESTALE));
        let truncated = io::Error::new(io::ErrorKind::UnexpectedEof, "truncated");
        assert_eq!(TileError::classify(&truncated), TileError::Decode("truncated".to_owned()));
    }

    #[test]
    fn an_io_error_is_retried_and_a_decode_error_is_not() {
        let decode_error = Err(TileError::Decode("bad marker".to_owned()));
        let mut outcomes =
            [Err(TileError::Io(libc::EIO)), decode_error.clone(), Ok(())].into_iter();
        assert_eq!(retry_io_errors(|| outcomes.next().unwrap()), decode_error);
    }
}
