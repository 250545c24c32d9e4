//! Selects one scene and one focal plane of a file that holds several.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Slide, SlideError, inspection};
use crate::geometry::SlideSize;

/// Both indices count from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ImageSelection {
    /// Required if the file has several scenes.
    pub scene: Option<u32>,
    /// The default is the sharpest.
    pub plane: Option<u32>,
}

/// A separately scanned area. Its name is not read, because it may identify a patient.
#[derive(Clone, Copy, Debug)]
pub struct Scene {
    /// Empty if the scene's header is unreadable.
    pub size: SlideSize,
    pub plane_count: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Levels {
    /// Enough to compare focal planes, and faster to open.
    BaseOnly,
    All,
}

/// A file, or a set of files, whose headers have been parsed.
pub(super) trait Container {
    fn list_scenes(&self) -> Vec<Scene>;

    /// `scene` and `plane` are in range.
    fn open_plane(&self, scene: usize, plane: usize, levels: Levels) -> Result<Slide, SlideError>;
}

pub(super) fn open_selection(
    container: &dyn Container,
    path: &Path,
    selection: ImageSelection,
) -> Result<Slide, SlideError> {
    let scenes = container.list_scenes();
    if scenes.len() > 1 && selection.scene.is_none() {
        return Err(SlideError::SeveralScenes {
            path: path.to_owned(),
            list: describe_scenes(&scenes),
        });
    }
    let scene = check_index("scene", selection.scene, scenes.len())?;
    let plane_count = scenes[scene].plane_count as usize;
    let plane = match selection.plane {
        None if plane_count > 1 => inspection::find_sharpest_plane(plane_count, |plane| {
            container.open_plane(scene, plane, Levels::BaseOnly)
        })?,
        plane => check_index("plane", plane, plane_count)?,
    };
    let mut slide = container.open_plane(scene, plane, Levels::All)?;
    slide.metadata.selection = ImageSelection {
        scene: (scenes.len() > 1).then_some(scene as u32),
        plane: (plane_count > 1).then_some(plane as u32),
    };
    Ok(slide)
}

pub(super) fn check_index(
    option: &'static str,
    index: Option<u32>,
    count: usize,
) -> Result<usize, SlideError> {
    match index.unwrap_or(0) as usize {
        index if index < count => Ok(index),
        index => Err(SlideError::IndexOutOfRange { option, index, count }),
    }
}

fn describe_scenes(scenes: &[Scene]) -> String {
    let descriptions =
        scenes.iter().enumerate().map(|(index, Scene { size, .. })| match size.is_empty() {
            true => format!("{index} (unreadable)"),
            false => format!("{index} ({} x {} px)", size.width, size.height),
        });
    descriptions.collect::<Vec<_>>().join(", ")
}
