//! Why a slide cannot be read.

use std::path::{Path, PathBuf};

use crate::{
    error::{Error, ErrorKind},
    geometry::Mpp,
    storage::{convert_open_error, find_remote_error},
};

/// Lossless, because compressing to JPEG again changes the cell count.
const CONVERSION_COMMAND: &str =
    "vips tiffsave IN OUT.tif --tile --pyramid --bigtiff --compression deflate";

#[derive(Debug, thiserror::Error)]
pub enum SlideError {
    #[error(transparent)]
    Open(#[from] Error),

    #[error(
        "{} is not a slide: Lamella reads OpenSlide's formats, DICOM, CZI, OME-TIFF, TIFF, PNG and JPEG",
        .0.display()
    )]
    NotASlide(PathBuf),

    /// libvips can read it.
    #[error(
        "{} is in an unsupported format ({reason}); convert it with `{CONVERSION_COMMAND}`",
        path.display()
    )]
    Unsupported { path: PathBuf, reason: String },

    #[error(
        "{} is in an unsupported format ({reason}); convert it to a single-file RGB OME-TIFF or SVS with the software that wrote it",
        path.display()
    )]
    UnsupportedVendorFormat { path: PathBuf, reason: String },

    #[error(
        "the slide's storage returned an I/O error: {0}; check it, and analyse the slide again"
    )]
    Io(#[source] std::io::Error),

    #[error("{} is damaged ({reason}); copy or export it again", path.display())]
    Damaged { path: PathBuf, reason: String },

    #[error("{} has several scenes: {list}; select one with the `scene` option", path.display())]
    SeveralScenes { path: PathBuf, list: String },

    #[error(
        "{} has {count} greyscale pages of one size, and does not state whether they are colour channels, focal planes or separate images; save it as one RGB image",
        path.display()
    )]
    AmbiguousPages { path: PathBuf, count: usize },

    #[error("option `{option}` is {index}, but the slide has {count}, numbered from 0")]
    IndexOutOfRange { option: &'static str, index: usize, count: usize },

    #[error(
        "the image has separate channels, as fluorescence scans do; the models need a \
         brightfield RGB image"
    )]
    NotRgb,

    #[error("the image is {width} x {height} pixels, over the limit of {limit}")]
    TooLarge { width: u32, height: u32, limit: &'static str },

    #[error("the slide has no pixel size; give it in µm per pixel with the `mpp` option")]
    NoPixelSize,

    #[error(
        "the slide's pixel size of {0:.5} µm is not believable (expected {min} to {max}); give \
         the true one with the `mpp` option",
        min = Mpp::PLAUSIBLE.start(), max = Mpp::PLAUSIBLE.end()
    )]
    ImplausiblePixelSize(f64),
}

impl From<SlideError> for Error {
    fn from(error: SlideError) -> Self {
        match error {
            SlideError::Open(error) => error,
            SlideError::Io(ref cause) => {
                find_remote_error(cause).unwrap_or_else(|| Self::new(ErrorKind::Unavailable, error))
            }
            _ => Self::invalid(error),
        }
    }
}

impl SlideError {
    pub fn io(path: &Path, cause: std::io::Error) -> Self {
        Self::Open(convert_open_error(path, &cause))
    }

    pub(super) fn damaged(path: &Path, reason: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), reason: reason.to_string() }
    }

    pub(super) fn unsupported(path: &Path, reason: impl ToString) -> Self {
        Self::Unsupported { path: path.to_owned(), reason: reason.to_string() }
    }

    pub(super) fn unsupported_vendor_format(path: &Path, reason: impl ToString) -> Self {
        Self::UnsupportedVendorFormat { path: path.to_owned(), reason: reason.to_string() }
    }
}
