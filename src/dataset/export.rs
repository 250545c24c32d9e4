//! Exports annotated slides as the images and labels of a dataset directory.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use clap::builder::RangedU64ValueParser;
use euclid::Size2D;

use super::{
    index::{create_unusable_error, read_annotations},
    labels::{Label, LabelGeometry, write_labels},
    table::{self, IndexRow},
};
use crate::{
    error::{Error, Result},
    geometry::{Grid, GridBox, Mpp, split_into_blocks},
    slide::{Slide, resolve_pixel_size},
    util::files,
};

const ANNOTATION_EXTENSIONS: [&str; 4] = ["geojson", "geojson.gz", "json", "xml"];
const MAX_FRAME_SIDE: i32 = 8192;
const HELD_OUT_SPLIT: &str = "test";

#[derive(Debug, clap::Args)]
pub struct DatasetExporter {
    /// The dataset directory to create or add to
    #[arg(long = "out", value_name = "DIR")]
    output_directory: PathBuf,

    /// An annotation file, or a directory of files named like their slides [default: beside each slide]
    #[arg(long, value_name = "PATH")]
    annotations: Option<PathBuf>,

    /// Keep only these classes; annotations without one are `unclassified` [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    class: Vec<String>,

    /// Export the rectangles of this class, within which everything is annotated, instead of tiles
    #[arg(long, value_name = "CLASS")]
    frames: Option<String>,

    /// The slides' microns per pixel [default: from each slide]
    #[arg(long)]
    mpp: Option<f64>,

    /// The microns per pixel of the exported images; use 8 for artefacts
    #[arg(long, value_name = "MPP", default_value_t = 0.25)]
    scale: f64,

    /// The side of a tile, in pixels
    #[arg(long, default_value_t = 512, value_parser = RangedU64ValueParser::<i32>::new().range(64..=8192))]
    tile: i32,

    /// The split of the exported images
    #[arg(long, default_value = "train")]
    split: String,

    /// The fraction of the slides, or of a single slide's images, to put in the split `test`
    #[arg(long, value_name = "FRACTION", default_value_t = 0.0, allow_negative_numbers = true)]
    holdout: f64,
}

/// What was exported from one slide.
pub struct ExportReport {
    pub image_count: usize,
    pub held_out_count: usize,
    pub class_counts: BTreeMap<String, usize>,
    /// The features that are neither areas nor points.
    pub has_lines: bool,
}

/// An area of the slide to export, with the labels that intersect it.
type Crop<'a> = (GridBox, Vec<&'a Label>);

impl DatasetExporter {
    pub fn validate(&self, slide_count: usize) -> Result<()> {
        let reason = if !Mpp(self.scale).is_plausible() {
            format!("--scale must be from 0.05 to 40, not {}", self.scale)
        } else if !(0.0..1.0).contains(&self.holdout) {
            format!("--holdout must be at least 0 and below 1, not {}", self.holdout)
        } else if !table::is_valid_split(&self.split) {
            format!("--split must have only letters, digits, - and _, not {:?}", self.split)
        } else if let Some(path) =
            self.annotations.as_ref().filter(|path| slide_count > 1 && !path.is_dir())
        {
            format!(
                "with several slides, --annotations must be a directory, not {}",
                path.display()
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid(reason))
    }

    /// Replaces the index's rows for the slide at `path`, which is number `slide_index` of `slide_count`.
    pub fn export_slide(
        &self,
        path: &Path,
        slide_index: usize,
        slide_count: usize,
    ) -> Result<ExportReport> {
        let slide = Slide::open(path)?;
        let pixel_size = resolve_pixel_size(self.mpp.map(Mpp), slide.metadata.pixel_size)?;
        let annotation_path = self.find_annotation_file(path)?;
        let create_error = |reason: String| create_unusable_error(&annotation_path, reason);
        let annotations =
            read_annotations(&annotation_path, slide.metadata.origin.to_f64().to_vector())?;
        annotations.check_crossings().map_err(create_error)?;
        let (frames, mut labels): (Vec<_>, Vec<_>) = Label::collect_from(&annotations)
            .into_iter()
            .partition(|label| Some(&label.class) == self.frames.as_ref());
        labels.retain(|label| self.class.is_empty() || self.class.contains(&label.class));
        let outside_count = labels
            .iter()
            .chain(&frames)
            .filter(|label| !label.get_bounds().intersects(&slide.bounds()))
            .count();
        if outside_count > 0 {
            return Err(create_error(format!(
                "{outside_count} of its annotations lie outside the slide, so it may belong to another"
            )));
        }

        let reader =
            slide.create_reader(Grid::with_mpp(slide.metadata.size, pixel_size, Mpp(self.scale)));
        let crops = self.plan_crops(reader.grid, &frames, &labels).map_err(create_error)?;
        if self.holdout > 0.0 && slide_count.max(crops.len()) < 2 {
            return Err(create_error(
                "it gives one image, and --holdout needs two; use a smaller --tile".to_owned(),
            ));
        }
        let group = files::get_unique_name(path)?.to_string_lossy().into_owned();
        let (mut rows, mut held_out_count) = (Vec::new(), 0);
        fs::create_dir_all(&self.output_directory)?;
        for (crop_index, (area, crop_labels)) in crops.iter().enumerate() {
            let (canvas, damage) = reader.read(*area)?;
            if !damage.is_empty() {
                return Err(create_unusable_error(path, "an annotated part of it is damaged"));
            }
            let name =
                format!("{group}_{}_{}_{}x{}", area.min.x, area.min.y, area.width(), area.height());
            canvas
                .pixels
                .save(self.output_directory.join(format!("{name}.png")))
                .map_err(io::Error::other)?;
            write_labels(
                &self.output_directory.join(format!("{name}.geojson.gz")),
                reader.grid,
                *area,
                crop_labels,
            )?;
            // Images of one slide are correlated, so whole slides are held out where possible.
            let is_test = match slide_count {
                1 => is_held_out(crop_index, crops.len(), self.holdout),
                _ => is_held_out(slide_index, slide_count, self.holdout),
            };
            held_out_count += usize::from(is_test);
            let split = if is_test { HELD_OUT_SPLIT } else { self.split.as_str() }.to_owned();
            rows.push(IndexRow {
                file: format!("{name}.png"),
                split,
                mpp: Some(self.scale),
                group: group.clone(),
            });
        }
        table::replace_group(&self.output_directory, &group, rows)?;
        let mut class_counts = BTreeMap::new();
        labels.iter().for_each(|label| *class_counts.entry(label.class.clone()).or_default() += 1);
        let has_lines = annotations.skipped_feature_count > annotations.points.len();
        Ok(ExportReport { image_count: crops.len(), held_out_count, class_counts, has_lines })
    }

    fn find_annotation_file(&self, slide: &Path) -> Result<PathBuf> {
        let base_path = match &self.annotations {
            Some(file) if !file.is_dir() => return Ok(file.clone()),
            Some(directory) => directory.join(slide.file_name().unwrap_or_default()),
            None => slide.to_owned(),
        };
        let candidates = ANNOTATION_EXTENSIONS.iter().flat_map(|extension| {
            [base_path.with_extension(extension), base_path.with_added_extension(extension)]
        });
        let mut paths: Vec<_> = candidates.filter(|path| path.exists()).collect();
        paths.dedup();
        match &paths[..] {
            [path] => Ok(path.clone()),
            [] => Err(create_unusable_error(
                slide,
                "no .geojson or .xml file has its name; give one with --annotations",
            )),
            _ => Err(create_unusable_error(
                slide,
                format!(
                    "several annotation files have its name ({paths:?}); choose one with --annotations"
                ),
            )),
        }
    }

    fn plan_crops<'a>(
        &self,
        grid: Grid,
        frames: &[Label],
        labels: &'a [Label],
    ) -> Result<Vec<Crop<'a>>, String> {
        if labels.is_empty() {
            let filter = if self.class.is_empty() {
                String::new()
            } else {
                format!(" of --class {}", self.class.join(","))
            };
            return Err(format!("it has no outline, box or point{filter}"));
        }
        let Some(frame_class) = &self.frames else { return Ok(self.plan_tiles(grid, labels)) };
        if frames.is_empty() {
            return Err(format!("it has no annotation of class {frame_class:?}"));
        }
        let crops = frames.iter().map(|frame| {
            let bounds = frame.get_bounds();
            let area = grid.get_covering_pixels(bounds).unwrap_or_default();
            let is_rectangle = matches!(&frame.geometry, LabelGeometry::Area(shape) if shape.area() >= 0.99 * bounds.area());
            if !is_rectangle || area.width().max(area.height()) > MAX_FRAME_SIDE {
                return Err(format!("each {frame_class:?} must be an upright rectangle of at most {MAX_FRAME_SIDE} pixels a side at --scale"));
            }
            Ok((area, labels.iter().filter(|label| label.intersects(bounds)).collect()))
        });
        crops.collect()
    }

    /// In row-major order.
    fn plan_tiles<'a>(&self, grid: Grid, labels: &'a [Label]) -> Vec<Crop<'a>> {
        let mut tiles: BTreeMap<_, Crop<'a>> = BTreeMap::new();
        for label in labels {
            let area = grid.get_covering_pixels(label.get_bounds()).unwrap_or_default();
            for tile in split_into_blocks(area, Size2D::splat(self.tile)) {
                let tile = tile.intersection_unchecked(&grid.bounds());
                if label.intersects(grid.to_slide(tile.to_f64())) {
                    tiles
                        .entry((tile.min.y, tile.min.x))
                        .or_insert((tile, Vec::new()))
                        .1
                        .push(label);
                }
            }
        }
        tiles.into_values().collect()
    }
}

/// Selects evenly spaced items: `fraction` of `count`, but at least one and never all.
fn is_held_out(index: usize, count: usize, fraction: f64) -> bool {
    let held_out_count = ((count as f64 * fraction).round() as usize).max(1).min(count - 1);
    fraction > 0.0 && (index + 1) * held_out_count / count > index * held_out_count / count
}
