//! TIFF: Aperio, OME, ImageJ and generic, tiled or in strips.

mod file;
mod header_copy;
mod ome;
mod pixel_size;
#[cfg(test)]
mod reference_tests;

use std::path::{Path, PathBuf};

use euclid::vec2;
use image::ImageFormat;
use tiff::TiffResult;

use self::file::{Page, TiffFile, convert_error, ignore_damage};
pub(in crate::slide) use self::header_copy::HeaderCopy;
use super::{openslide, plain};
use crate::{
    geometry::PixelSize,
    slide::{
        Metadata, Slide, SlideError,
        scenes::{Container, Levels, Scene},
        tiles::{CandidateLevel, GridSource, TileFile, TileGrid, check_tile_size},
    },
    storage::{StoredFile, is_remote},
};

#[derive(Default)]
struct TiffScene {
    /// For each focal plane, the indices of its page, or of its red, green and blue pages.
    planes: Vec<Vec<usize>>,
    /// The number of pages of a complete plane, or `None` if the channels are not RGB.
    channel_count: Option<usize>,
    pixel_size: Option<PixelSize>,
    significant_bits: Option<u8>,
    warning: Option<String>,
}

impl TiffScene {
    fn new(planes: Vec<Vec<usize>>) -> Self {
        Self { channel_count: Some(planes[0].len()), planes, ..Self::default() }
    }

    fn get_first_page(&self) -> usize {
        self.planes[0][0]
    }
}

pub(in crate::slide) struct TiffContainer {
    path: PathBuf,
    file: TiffFile,
    is_ome: bool,
    scenes: Vec<TiffScene>,
}

impl TiffContainer {
    pub fn open(path: &Path) -> Result<Self, SlideError> {
        let file = StoredFile::open(path).map_err(|cause| SlideError::io(path, cause))?;
        let file =
            TiffFile::open(file.into_reader()).map_err(|error| convert_error(path, error))?;
        let is_ome = file.description.contains("<OME") || file.description.contains(":OME ");
        let mut scenes =
            if is_ome { ome::parse_scenes(&file.description, &file.pages) } else { Vec::new() };
        if scenes.is_empty() {
            scenes = infer_scenes(path, &file)?;
        }
        Ok(Self { path: path.to_owned(), file, is_ome, scenes })
    }

    /// Combines `pages`, which are one page, or one page for each of red, green and blue.
    fn read_grid(&self, pages: &[&Page]) -> TiffResult<Result<TileGrid, String>> {
        let grids: Vec<_> =
            pages.iter().map(|page| self.file.read_grid(page)).collect::<Result<_, _>>()?;
        Ok(grids.into_iter().collect::<Result<Vec<_>, _>>().and_then(|mut grids| {
            let mut combined = grids.remove(0);
            for grid in grids {
                if (grid.size, grid.tile_size) != (combined.size, combined.tile_size) {
                    return Err("channels that differ in size".to_owned());
                }
                combined.planes.extend(grid.planes);
            }
            Ok(combined)
        }))
    }

    /// The SubIFDs of `base_pages`, and smaller top-level pages that belong to no scene.
    fn list_levels(&self, base_pages: &[&Page]) -> TiffResult<Vec<CandidateLevel>> {
        let base = base_pages[0];
        let sub_pages: Vec<_> = base_pages
            .iter()
            .map(|page| self.file.read_sub_pages(page))
            .collect::<Result<_, _>>()?;
        let get_sub_level = |index| sub_pages.iter().map(|pages| pages.get(index)).collect();
        let mut levels: Vec<Vec<&Page>> = (0..).map_while(get_sub_level).collect();
        if levels.is_empty() && base_pages.len() == 1 {
            let is_scene = |index: &usize| {
                self.scenes
                    .iter()
                    .any(|scene| scene.planes.iter().flatten().any(|page| page == index))
            };
            let pages = (0..self.file.pages.len())
                .filter(|index| !is_scene(index))
                .map(|index| &self.file.pages[index]);
            // Thumbnails and labels are stored in strips.
            levels.extend(
                pages.filter(|page| page.tile_size.is_some()).take(64).map(|page| vec![page]),
            );
        }
        let has_one_plane = self.scenes.iter().all(|scene| scene.planes.len() == 1);
        let mut candidates = Vec::new();
        for pages in levels {
            let page = pages[0];
            // A top-level page may show another focal plane, which matters unless it is coarse.
            let is_usable = (has_one_plane
                || !sub_pages[0].is_empty()
                || page.size.width <= base.size.width / 8)
                && page.size.width <= base.size.width
                && self.check_size(page).is_ok();
            if is_usable && let Some(Ok(grid)) = ignore_damage(self.read_grid(&pages))? {
                let sizes = page.pixel_size.zip(base.pixel_size);
                let stated_step =
                    sizes.map(|(level, base)| vec2(level.x.0 / base.x.0, level.y.0 / base.y.0));
                candidates.push(CandidateLevel { grid, stated_step });
            }
        }
        Ok(candidates)
    }

    fn check_size(&self, page: &Page) -> Result<(), SlideError> {
        match page.tile_size {
            Some(tile_size) => check_tile_size(tile_size, &self.path),
            None => plain::check_size(page.size.width, page.size.height),
        }
    }

    /// Only the first page can be read by other means. `feature` is why the direct path cannot.
    fn open_with_fallback(
        &self,
        page_indices: &[usize],
        feature: String,
    ) -> Result<Slide, SlideError> {
        let slide = match (page_indices, self.file.pages[0].tile_size) {
            ([0], Some(_)) => openslide::open(&self.path),
            ([0], None) => plain::open(&self.path, ImageFormat::Tiff),
            _ => return Err(SlideError::unsupported(&self.path, feature)),
        };
        slide.map_err(|error| match error {
            SlideError::Open(_) | SlideError::Io(_) => error,
            _ => SlideError::unsupported(&self.path, feature),
        })
    }

    fn open_directly(
        &self,
        pages: &[&Page],
        base: TileGrid,
        levels: Levels,
    ) -> Result<Slide, SlideError> {
        let (path, size) = (&self.path, base.size.cast_unit());
        let mut metadata = Metadata::new(
            if self.file.description.starts_with("Aperio") { "aperio" } else { "tiff" },
            size,
        );
        let mut candidates = Vec::new();
        if levels == Levels::All {
            candidates = self.list_levels(pages).map_err(|error| convert_error(path, error))?;
            // QuPath opens these with OpenSlide, whose bounds then define the coordinates.
            if !self.is_ome && self.scenes.len() == 1 && pages[0].tile_size.is_some() {
                let header =
                    is_remote(path).then(|| HeaderCopy::create(path)).transpose()?.flatten();
                let local_path = header.as_ref().map_or_else(|| path.clone(), HeaderCopy::get_path);
                metadata = openslide::read_metadata(&local_path, size)?.unwrap_or(metadata);
            }
        }
        Slide::new(
            GridSource::new(path, vec![TileFile::open(path, Ok)?], base, candidates)?,
            metadata,
        )
    }
}

/// Without OME-XML, only ImageJ and Aperio state what further pages of the first one's size are.
fn infer_scenes(path: &Path, file: &TiffFile) -> Result<Vec<TiffScene>, SlideError> {
    let first = &file.pages[0];
    let is_full_size = |index: &usize| {
        let page = &file.pages[*index];
        *index == 0
            || ((page.size, page.tile_size) == (first.size, first.tile_size)
                && !page.is_secondary
                && page.channel_count == first.channel_count)
    };
    let indices: Vec<_> = (0..file.pages.len()).filter(is_full_size).collect();
    let get_count =
        |key| pixel_size::get_imagej_value(&file.description, key)?.parse::<usize>().ok();
    let channel_count = get_count("channels").filter(|_| first.channel_count == 1).unwrap_or(1);
    if channel_count > 1 {
        let planes = indices.chunks(channel_count).map(<[_]>::to_vec).collect();
        return Ok(vec![TiffScene {
            channel_count: (channel_count == 3).then_some(3),
            ..TiffScene::new(planes)
        }]);
    }
    let pages = indices.iter().map(|index| vec![*index]);
    if get_count("slices").is_some() || file.description.starts_with("Aperio") {
        return Ok(vec![TiffScene::new(pages.collect())]);
    }
    if indices.len() > 1 && first.channel_count == 1 {
        return Err(SlideError::AmbiguousPages { path: path.to_owned(), count: indices.len() });
    }
    Ok(pages.map(|page| TiffScene::new(vec![page])).collect())
}

impl Container for TiffContainer {
    fn list_scenes(&self) -> Vec<Scene> {
        let describe = |scene: &TiffScene| Scene {
            size: self
                .file
                .pages
                .get(scene.get_first_page())
                .map(|page| page.size.cast_unit())
                .unwrap_or_default(),
            plane_count: scene.planes.len() as u32,
        };
        self.scenes.iter().map(describe).collect()
    }

    fn open_plane(&self, scene: usize, plane: usize, levels: Levels) -> Result<Slide, SlideError> {
        let (path, scene) = (&self.path, &self.scenes[scene]);
        let pages: Option<Vec<_>> =
            scene.planes[plane].iter().map(|index| self.file.pages.get(*index)).collect();
        let mut pages = pages
            .ok_or_else(|| SlideError::damaged(path, "its OME-XML names a page that it lacks"))?;
        match (scene.channel_count, pages[0].channel_count) {
            // The XML may describe the samples of one RGB page as three channels.
            (_, 3..) => pages.truncate(1),
            (None, _) => return Err(SlideError::NotRgb),
            (Some(count), _) if count == pages.len() => {}
            _ => {
                return Err(SlideError::unsupported_vendor_format(
                    path,
                    "its channels are in several files",
                ));
            }
        }
        self.check_size(pages[0])?;
        let is_rotated =
            pages[0].is_rotated && pages[0].tile_size.is_none() && self.file.pages.len() == 1;
        let mut slide = match self.read_grid(&pages).map_err(|error| convert_error(path, error))? {
            Ok(_) if is_rotated => {
                self.open_with_fallback(&[0], "an Orientation tag".to_owned())?
            }
            Ok(mut base) => {
                let bits = &mut base.format.significant_bits;
                *bits = bits.map(|bits| scene.significant_bits.unwrap_or(bits));
                self.open_directly(&pages, base, levels)?
            }
            Err(feature) => self.open_with_fallback(&scene.planes[plane], feature)?,
        };
        let metadata = &mut slide.metadata;
        let sources = [
            scene.pixel_size,
            metadata.pixel_size,
            pixel_size::parse_aperio(&self.file.description),
            pages[0].pixel_size,
        ];
        metadata.pixel_size = sources.into_iter().flatten().next();
        metadata.warnings.extend(scene.warning.clone());
        if self.is_ome {
            // QuPath opens it with Bio-Formats, which does not crop empty tiles.
            (metadata.format, metadata.origin) = ("ome-tiff".to_owned(), Default::default());
            metadata.size = slide.source.levels()[0].size.cast_unit();
        }
        Ok(slide)
    }
}
