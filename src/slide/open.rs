//! Detects a file's format, and opens it with the matching reader.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use image::ImageFormat;

use super::{
    Slide, SlideError,
    discovery::{UNSUPPORTED_FORMATS, find_mirax_file},
    formats::{
        czi::CziContainer,
        dicom::DicomContainer,
        openslide, plain,
        tiff::{HeaderCopy, TiffContainer},
    },
    remote::LocalSlide,
    scenes::{Container, ImageSelection, Scene, check_index, open_selection},
    tiles::has_black_fill,
};
use crate::{
    storage::{self, StoredFile},
    util::files::has_extension,
};

/// Files with these extensions are read as one scene, so a listing need not open them.
const SINGLE_SCENE_EXTENSIONS: [&str; 5] = ["svs", "ndpi", "scn", "bif", "qptiff"];

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Dicom,
    Czi,
    Tiff,
    Image(ImageFormat),
    Unknown,
}

/// Returns the file or directory to open for `path`, and its format by signature.
fn detect_format(path: &Path) -> Result<(PathBuf, Format), SlideError> {
    let path = find_mirax_file(path).unwrap_or_else(|| path.to_owned());
    let convert_error = |cause| SlideError::io(&path, cause);
    if storage::is_directory(&path) {
        return Ok((path, Format::Dicom));
    }
    if !storage::is_remote(&path) && !fs::metadata(&path).map_err(convert_error)?.is_file() {
        return Err(SlideError::NotASlide(path));
    }
    let mut head = Vec::new();
    StoredFile::open(&path)
        .and_then(|file| file.into_reader().take(132).read_to_end(&mut head))
        .map_err(convert_error)?;
    let signatures: [(usize, &[u8], Format); 6] = [
        (128, b"DICM", Format::Dicom),
        (0, b"ZISRAWFILE", Format::Czi),
        (0, b"II*\0", Format::Tiff),
        (0, b"MM\0*", Format::Tiff),
        (0, b"II+\0", Format::Tiff),
        (0, b"MM\0+", Format::Tiff),
    ];
    let format = signatures
        .into_iter()
        .find(|(offset, signature, _)| {
            head.get(*offset..).is_some_and(|bytes| bytes.starts_with(signature))
        })
        .map(|(.., format)| format)
        .or_else(|| image::guess_format(&head).ok().map(Format::Image));
    Ok((path, format.unwrap_or(Format::Unknown)))
}

/// `None` for a format that always has one scene and one focal plane.
fn open_container(path: &Path, format: Format) -> Result<Option<Box<dyn Container>>, SlideError> {
    Ok(Some(match format {
        Format::Dicom => Box::new(DicomContainer::open(path)?),
        Format::Czi => Box::new(CziContainer::open(path)?),
        Format::Tiff => Box::new(TiffContainer::open(path)?),
        Format::Image(_) | Format::Unknown => return Ok(None),
    }))
}

pub(super) fn has_single_scene(path: &Path) -> bool {
    SINGLE_SCENE_EXTENSIONS.iter().any(|extension| has_extension(path, extension))
        && (storage::is_remote(path) || path.is_file())
}

/// Reads only headers, and does not call OpenSlide. It is empty for a format without scenes.
pub(super) fn list_scenes(path: &Path) -> Result<Vec<Scene>, SlideError> {
    let (path, format) = detect_format(path)?;
    let container = open_container(&path, format)?;
    Ok(container.map(|container| container.list_scenes()).unwrap_or_default())
}

/// Whether `path` is in a scanner's format that only OpenSlide reads.
fn needs_openslide(path: &Path, format: Format) -> Result<bool, SlideError> {
    let is_remote = storage::is_remote(path);
    let vendor = match format {
        Format::Dicom | Format::Czi => None,
        Format::Tiff if is_remote && let Some(header) = HeaderCopy::create(path)? => {
            openslide::detect_vendor(&header.get_path())
        }
        Format::Unknown if is_remote && find_unsupported_format(path).is_some() => None,
        _ => {
            let (local, _guard) = LocalSlide::open(path)?;
            openslide::detect_vendor(&local.path)
        }
    };
    Ok(vendor.is_some_and(|vendor| !["aperio", "generic-tiff"].contains(&&*vendor)))
}

fn find_unsupported_format(path: &Path) -> Option<(&'static str, &'static str)> {
    UNSUPPORTED_FORMATS.into_iter().find(|(extension, _)| has_extension(path, extension))
}

impl Slide {
    pub fn open(path: &Path) -> Result<Self, SlideError> {
        Self::open_image(path, ImageSelection::default())
    }

    pub fn open_image(path: &Path, selection: ImageSelection) -> Result<Self, SlideError> {
        storage::with_snapshot(|| Self::open_in_snapshot(path, selection))?
    }

    fn open_in_snapshot(path: &Path, selection: ImageSelection) -> Result<Self, SlideError> {
        let (path, format) = detect_format(path)?;
        let needs_openslide = needs_openslide(&path, format)?;
        let mut slide = if !needs_openslide && let Some(container) = open_container(&path, format)?
        {
            open_selection(&*container, &path, selection)?
        } else {
            check_index("scene", selection.scene, 1)?;
            check_index("plane", selection.plane, 1)?;
            if needs_openslide { openslide::open(&path)? } else { open_plain_image(&path, format)? }
        };
        if !needs_openslide && has_black_fill(&slide)? {
            slide.source.replace_black_fill(slide.metadata.background);
        }
        Ok(slide)
    }
}

fn open_plain_image(path: &Path, format: Format) -> Result<Slide, SlideError> {
    // Without its data directory, a MIRAX file is only a JPEG thumbnail.
    if has_extension(path, "mrxs") {
        return Err(SlideError::damaged(path, "its data directory is missing"));
    }
    match (format, find_unsupported_format(path)) {
        (Format::Image(format @ (ImageFormat::Png | ImageFormat::Jpeg)), _) => {
            plain::open(path, format)
        }
        (Format::Image(format), _) => Err(SlideError::unsupported(path, format!("{format:?}"))),
        (_, Some(("jp2", name))) => Err(SlideError::unsupported(path, name)),
        (_, Some((_, name))) => Err(SlideError::unsupported_vendor_format(path, name)),
        (_, None) => Err(SlideError::NotASlide(path.to_owned())),
    }
}
