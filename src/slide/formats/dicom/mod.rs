//! DICOM whole-slide images: a directory of instances, or one file with the rest of its series.

mod fragments;
mod frames;
mod instance;
mod parser;

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
};

use euclid::vec2;

use self::{
    frames::{arrange_in_grid, count_planes, list_tiles},
    instance::{Instance, select_codec},
    parser::{Attributes, ROOT, TRANSFER_SYNTAX, Tag},
};
use crate::{
    slide::{
        Metadata, Slide, SlideError,
        damage::TileError,
        discovery::{get_parent, is_dicom_file, list_dicom_candidates},
        scenes::{Container, Levels, Scene},
        source::Level,
        tiles::{CandidateLevel, GridSource, MosaicSource},
    },
    storage::{self, StoredFile},
    util::files::has_extension,
};

const STORAGE_CLASS: Tag = 0x0002_0002;
const IMAGE_TYPE: Tag = 0x0008_0008;
const INSTANCE_UID: Tag = 0x0008_0018;
const SERIES_UID: Tag = 0x0020_000E;
const WHOLE_SLIDE_CLASS: &str = "1.2.840.10008.5.1.4.1.1.77.1.6";

#[derive(Default)]
struct Series {
    /// The instances of each image, which is one level of one scene. The finest comes first.
    images: Vec<Vec<Instance>>,
    /// An unreadable instance may be the base level, so it fails the whole series.
    failure: Option<Failure>,
}

enum Failure {
    Damaged(PathBuf, String),
    Unsupported(PathBuf, String),
}

pub(in crate::slide) struct DicomContainer {
    path: PathBuf,
    series: Vec<Series>,
    /// The indices of the series and of the base image of each scene.
    scenes: Vec<(usize, usize)>,
    warning: Option<String>,
}

impl DicomContainer {
    pub fn open(path: &Path) -> Result<Self, SlideError> {
        let is_directory = storage::is_directory(path);
        let mut files: Vec<_> =
            list_dicom_candidates(if is_directory { path } else { get_parent(path) })
                .filter(|file| {
                    storage::is_file(file) && (has_extension(file, "dcm") || is_dicom_file(file))
                })
                .collect();
        if !is_directory {
            files.retain(|file| file.file_name() != path.file_name());
            files.insert(0, path.to_owned());
        }
        let (mut by_uid, mut instance_uids) = (BTreeMap::<String, Series>::new(), HashSet::new());
        let mut selected_uid = None;
        for file in files {
            let mut attributes = Attributes::default();
            let stored = StoredFile::open(&file).map_err(|cause| SlideError::io(&file, cause))?;
            let file_size = stored.size;
            let outcome = match attributes.parse(stored.into_reader()) {
                Ok(()) => Ok(file_size),
                Err(error) => match TileError::classify(&error) {
                    TileError::Decode(reason) => Err(reason),
                    error => return Err(error.into_slide_error(&file)),
                },
            };
            let series_uid = attributes.get_text(ROOT, SERIES_UID).to_owned();
            selected_uid.get_or_insert_with(|| series_uid.clone());
            let instance_uid = attributes.get_text(ROOT, INSTANCE_UID).to_owned();
            let is_copy =
                outcome.is_ok() && !instance_uid.is_empty() && !instance_uids.insert(instance_uid);
            if is_volume_image(&attributes) && !is_copy {
                by_uid.entry(series_uid).or_default().add(file, attributes, outcome);
            }
        }
        let mut warning = None;
        if !is_directory {
            if by_uid.get("").is_some_and(|series| series.failure.is_some()) {
                warning = Some(
                    "a DICOM file beside this one is unreadable, and may belong to the slide"
                        .to_owned(),
                );
            }
            by_uid.retain(|uid, _| Some(uid) == selected_uid.as_ref());
        }
        let mut series: Vec<_> = by_uid.into_values().collect();
        let mut scenes = Vec::new();
        for (index, series) in series.iter_mut().enumerate() {
            scenes.extend((0..series.sort_images()).map(|image| (index, image)));
        }
        if scenes.is_empty() {
            return Err(SlideError::NotASlide(path.to_owned()));
        }
        Ok(Self { path: path.to_owned(), series, scenes, warning })
    }
}

/// False for labels, overviews, reports and annotations. True if the file is too damaged to tell.
fn is_volume_image(attributes: &Attributes) -> bool {
    let flavor = attributes.get_text(ROOT, IMAGE_TYPE).split('\\').nth(2);
    ["", WHOLE_SLIDE_CLASS].contains(&attributes.get_text(ROOT, STORAGE_CLASS))
        && !matches!(flavor.map(str::trim), Some("LABEL" | "OVERVIEW" | "THUMBNAIL" | "LOCALIZER"))
}

impl Series {
    /// `outcome` is the file's size, or why it could not be parsed.
    fn add(&mut self, path: PathBuf, attributes: Attributes, outcome: Result<u64, String>) {
        if outcome.is_ok()
            && attributes.pixel_offset.is_none()
            && let Err(feature) =
                select_codec(attributes.get_text(ROOT, TRANSFER_SYNTAX), Default::default())
        {
            self.failure = Some(Failure::Unsupported(path, format!("DICOM with {feature}")));
            return;
        }
        let instance = match outcome.and_then(|size| Instance::new(path.clone(), size, attributes))
        {
            Ok(instance) => instance,
            Err(reason) => return self.failure = Some(Failure::Damaged(path, reason)),
        };
        // Focal planes and the parts of a concatenation may each have a file.
        let is_same_image = |other: &Instance| {
            let is_near =
                (0..2).all(|axis| (other.origin[axis] - instance.origin[axis]).abs() < 0.01);
            is_near
                && (other.size, other.tile_size, other.pixel_size)
                    == (instance.size, instance.tile_size, instance.pixel_size)
        };
        match self.images.iter_mut().find(|image| is_same_image(&image[0])) {
            Some(image) => image.push(instance),
            None => self.images.push(vec![instance]),
        }
    }

    /// Returns the number of scenes, which are the images with the finest pixels.
    fn sort_images(&mut self) -> usize {
        let get_mpp =
            |image: &[Instance]| image[0].pixel_size.map_or(f64::INFINITY, |size| size.mean().0);
        self.images.sort_by(|a, b| {
            let order = get_mpp(a).total_cmp(&get_mpp(b));
            order.then(b[0].size.to_u64().area().cmp(&a[0].size.to_u64().area()))
        });
        let is_base = |image: &&Vec<Instance>| {
            let first = &self.images[0];
            // A writer may give every level the base's spacing, so a whole reduction is a level.
            let step = Level::new(image[0].size, first[0].size.cast_unit()).step;
            let is_level =
                image[0].origin == first[0].origin && step.x > 1.0 && step == step.round();
            get_mpp(image) < get_mpp(first) * 1.05 && !is_level
        };
        if self.failure.is_some() {
            return 1;
        }
        let is_scene: Vec<_> = self
            .images
            .iter()
            .enumerate()
            .map(|(index, image)| index == 0 || is_base(&image))
            .collect();
        let mut images: Vec<_> = is_scene.iter().zip(self.images.drain(..)).collect();
        images.sort_by_key(|(is_scene, _)| !**is_scene);
        self.images = images.into_iter().map(|(_, image)| image).collect();
        is_scene.iter().filter(|is_scene| **is_scene).count()
    }
}

impl Container for DicomContainer {
    fn list_scenes(&self) -> Vec<Scene> {
        let describe = |&(series, image): &(usize, usize)| match &self.series[series] {
            Series { failure: Some(_), .. } => Scene { size: Default::default(), plane_count: 1 },
            Series { images, .. } => Scene {
                size: images[image][0].size.cast_unit(),
                plane_count: count_planes(&images[image]) as u32,
            },
        };
        self.scenes.iter().map(describe).collect()
    }

    fn open_plane(&self, scene: usize, plane: usize, levels: Levels) -> Result<Slide, SlideError> {
        let (series_index, image_index) = self.scenes[scene];
        let series = &self.series[series_index];
        match &series.failure {
            Some(Failure::Damaged(path, reason)) => return Err(SlideError::damaged(path, reason)),
            Some(Failure::Unsupported(path, reason)) => {
                return Err(SlideError::unsupported_vendor_format(path, reason));
            }
            None => {}
        }
        let (base, mut files) = (&series.images[image_index], Vec::new());
        let mut metadata = Metadata::new("dicom", base[0].size.cast_unit());
        (metadata.pixel_size, metadata.warnings) =
            (base[0].pixel_size, Vec::from_iter(self.warning.clone()));
        let mut tiles = list_tiles(base, plane, &mut files)?;
        let Some(grid) = arrange_in_grid(&base[0], &tiles) else {
            tiles.retain(|tile| tile.extent.length > 0);
            return Slide::new(
                MosaicSource::new(&self.path, files, metadata.size, tiles)?,
                metadata,
            );
        };

        let (mut candidates, plane_count) = (Vec::new(), count_planes(base));
        for (index, image) in series.images.iter().enumerate() {
            if levels == Levels::BaseOnly || self.scenes.contains(&(series_index, index)) {
                continue;
            }
            // A level with fewer planes may show another one, which matters unless it is coarse.
            if plane_count > 1
                && count_planes(image) != plane_count
                && image[0].size.width > base[0].size.width / 8
            {
                continue;
            }
            let grid = match list_tiles(image, plane, &mut files) {
                Err(error @ SlideError::Open(_)) => return Err(error),
                tiles => tiles.ok().and_then(|tiles| arrange_in_grid(&image[0], &tiles)),
            };
            let sizes = image[0].pixel_size.zip(base[0].pixel_size);
            let stated_step =
                sizes.map(|(level, base)| vec2(level.x.0 / base.x.0, level.y.0 / base.y.0));
            candidates.extend(grid.map(|grid| CandidateLevel { grid, stated_step }));
        }
        Slide::new(GridSource::new(&self.path, files, grid, candidates)?, metadata)
    }
}
