//! Where slides are stored, and which of them a server may read.

mod file;
mod paths;
mod roots;
mod s3;

use std::{
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

pub use self::{
    file::{FileReader, StoredFile},
    paths::{
        canonicalize, create_local_copy, find_object, is_directory, is_file, is_missing, join_path,
        list_directory, make_absolute, read_text,
    },
    roots::SlideRoots,
    s3::{LocalCopy, Object, is_remote, list_recursively, set_heartbeat, with_snapshot},
};
use crate::error::{Error, ErrorKind, Result};

/// A path, a scene and a plane.
pub type ImageKey = (PathBuf, Option<u32>, Option<u32>);

/// The identity of a slide.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlideLocation {
    /// Canonical, or a normalized `s3://` URL.
    pub path: PathBuf,
    /// The directories that must contain all of the slide's files. The command line has none.
    pub roots: Option<SlideRoots>,
    /// The image to open in a file that has several.
    pub scene: Option<u32>,
    pub plane: Option<u32>,
}

impl SlideLocation {
    /// A path from the command line, which may lead anywhere.
    pub fn resolve_unrestricted(path: &Path) -> Result<Self> {
        Ok(Self { path: canonicalize(path)?, roots: None, scene: None, plane: None })
    }

    pub fn select_image(self, scene: Option<u32>, plane: Option<u32>) -> Self {
        Self { scene, plane, ..self }
    }

    pub fn get_image_key(&self) -> ImageKey {
        (self.path.clone(), self.scene, self.plane)
    }
}

/// The error of S3 that `error` wraps, if it wraps one.
pub fn find_remote_error(error: &io::Error) -> Option<Error> {
    error.get_ref()?.downcast_ref().cloned()
}

/// Separates a missing file and a failure of the storage from a file that may not be opened.
pub fn convert_open_error(path: &Path, cause: &io::Error) -> Error {
    if let Some(error) = find_remote_error(cause) {
        return error;
    }
    let path = path.display();
    let kind = match cause.raw_os_error() {
        Some(libc::ENOENT) => {
            return Error::new(ErrorKind::NotFound, format!("{path} does not exist"));
        }
        Some(libc::EIO | libc::ESTALE | libc::ETIMEDOUT) => ErrorKind::Unavailable,
        _ => ErrorKind::InvalidInput,
    };
    Error::new(kind, format!("{path} cannot be opened: {cause}"))
}
