//! What identifies a slide's regions and corrections.

use sha2::{Digest, Sha256};

const SCENE_SEPARATOR: &str = "#scene=";

/// The focal planes of a scene share their coordinates, and so their key.
#[derive(Clone, Debug)]
pub struct SlideKey {
    /// The canonical path, followed by the scene unless that is 0.
    pub(super) location: String,
    /// The fingerprint of the slide's files.
    pub(super) version: String,
    scene: u32,
}

impl SlideKey {
    pub fn new(path: &str, scene: u32, version: &str) -> Self {
        let location = match scene {
            0 => path.to_owned(),
            _ => format!("{path}{SCENE_SEPARATOR}{scene}"),
        };
        Self { location, version: version.to_owned(), scene }
    }

    /// Unlike the slide's name, it is unique across directories, survives a move, and names no patient.
    pub fn compute_digest(&self) -> String {
        hex::encode(&Sha256::digest(format!("{} {}", self.version, self.scene))[..6])
    }

    pub(super) fn with_path(&self, path: &str) -> Self {
        Self::new(path, self.scene, &self.version)
    }

    /// The path in `location`, if that is the same scene at another path.
    pub(super) fn find_other_path<'a>(&self, location: &'a str) -> Option<&'a str> {
        let (path, scene) = location
            .rsplit_once(SCENE_SEPARATOR)
            .and_then(|(path, scene)| Some((path, scene.parse().ok()?)))
            .unwrap_or((location, 0));
        (scene == self.scene && location != self.location).then_some(path)
    }
}
