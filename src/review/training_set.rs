//! Packs a slide's reviewed cells as a dataset directory in a tar archive.

use std::{collections::BTreeMap, io::Write, time::SystemTime};

use euclid::{Size2D, vec2};
use image::{ImageFormat, Rgb, codecs::jpeg::JpegEncoder};
use serde_json::json;

use super::{SlideReview, correction::ReviewedCell};
use crate::{
    annotation::FeatureWriter,
    error::{Error, ErrorKind, Result},
    geometry::{Grid, GridBox, Mpp, Shape, SlideBox, split_into_blocks},
    results::{ResultQuery, SideColumns, SlideResult},
    util::round_to,
};

/// The scale of the detector recipes' images.
const IMAGE_MPP: Mpp = Mpp(0.25);
const MAX_REVIEWED_IMAGE_SIDE: i32 = 1024;
const SPARSE_IMAGE_SIDE: i32 = 512;
const SIZE_SAMPLE_CELL_COUNT: usize = 2000;
const ROOT_DIRECTORY: &str = "dataset";
/// A dataset directory of its own, because calibration and scoring need complete labels.
const REVIEWED_DIRECTORY: &str = "reviewed";
const JPEG_QUALITY: u8 = 95;
const DEFAULT_GLASS_COLOR: [u8; 3] = [243; 3];

struct LabelledImage {
    /// The part of a reviewed region that it shows. Without one, its labels are sparse.
    reviewed_shape: Option<Shape>,
    area: GridBox,
    labels: Vec<(SlideBox, String)>,
}

pub struct TrainingSet {
    grid: Grid,
    glass_color: [u8; 3],
    images: Vec<LabelledImage>,
}

impl TrainingSet {
    /// Has the fully reviewed regions, and a tile for each other cell that the user gave a class.
    pub fn collect(review: &SlideReview, result: &SlideResult) -> Result<Self> {
        let grid = Grid::with_mpp(result.header.size(), result.header.pixel_size(), IMAGE_MPP);
        let median_side = compute_median_cell_side(result)?;
        let to_label = |cell: &ReviewedCell| {
            let bounds = match (&cell.model_class, median_side) {
                (None, Some(side)) => {
                    SlideBox::new(cell.centre(), cell.centre()).inflate(side / 2.0, side / 2.0)
                }
                _ => cell.bounding_box(),
            };
            Some((bounds, cell.class.clone()?))
        };
        let (mut images, mut reviewed_areas) = (Vec::new(), Vec::new());
        for (region, cells) in review.get_reviewed_regions(result) {
            let labels: Vec<_> = cells.iter().filter_map(to_label).collect();
            let extent = grid.get_covering_pixels(region.shape.bounds()).unwrap_or_default();
            let origin = extent.min.to_vector();
            let local_extent = extent.translate(-origin);
            for block in split_into_blocks(local_extent, Size2D::splat(MAX_REVIEWED_IMAGE_SIDE)) {
                let area = block.intersection_unchecked(&local_extent).translate(origin);
                let bounds = grid.to_slide(area.to_f64());
                let labels = labels.iter().filter(|label| label.0.intersects(&bounds)).cloned();
                let shape = region.shape.intersection(&Shape::from_box(bounds));
                if !shape.is_empty() {
                    images.push(LabelledImage {
                        reviewed_shape: Some(shape),
                        area,
                        labels: labels.collect(),
                    });
                }
            }
            reviewed_areas.push(region.shape.index());
        }

        let mut sparse_images = BTreeMap::new();
        for label in review.find_corrected_cells(result)?.iter().filter_map(to_label) {
            if reviewed_areas.iter().any(|area| area.contains(label.0.center())) {
                continue;
            }
            let extent = grid.get_covering_pixels(label.0).unwrap_or_default();
            for tile in split_into_blocks(extent, Size2D::splat(SPARSE_IMAGE_SIDE)) {
                let area = tile.intersection_unchecked(&grid.bounds());
                let image = LabelledImage { reviewed_shape: None, area, labels: Vec::new() };
                sparse_images
                    .entry(area.min.to_tuple())
                    .or_insert(image)
                    .labels
                    .push(label.clone());
            }
        }
        images.extend(sparse_images.into_values());
        if images.is_empty() {
            return Err(Error::new(
                ErrorKind::Conflict,
                "the slide has no fully reviewed region and no cell with a corrected class",
            ));
        }
        Ok(Self {
            grid,
            glass_color: result.header.white_point.unwrap_or(DEFAULT_GLASS_COLOR),
            images,
        })
    }

    /// `group` identifies the slide in `index.csv`, and prefixes its file names.
    pub fn write_tar(
        &self,
        group: &str,
        render_jpeg: impl Fn(Grid, GridBox) -> Result<Vec<u8>>,
        output: impl Write,
    ) -> Result<()> {
        let mut archive = tar::Builder::new(output);
        let modified_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut append_file = |name: &str, content: &[u8]| {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            header.set_mtime(modified_at);
            archive.append_data(&mut header, format!("{ROOT_DIRECTORY}/{name}"), content)
        };
        let (mut all_files, mut reviewed_files) = (Vec::new(), Vec::new());
        for (image, number) in self.images.iter().zip(1..) {
            let (mut stem, mut jpeg) =
                (format!("{group}_{number}"), render_jpeg(self.grid, image.area)?);
            if let Some(shape) = &image.reviewed_shape {
                reviewed_files.push(format!("{stem}.jpg"));
                stem = format!("{REVIEWED_DIRECTORY}/{stem}");
                jpeg = self.mask_image(jpeg, image.area, shape)?;
            }
            append_file(&format!("{stem}.jpg"), &jpeg)?;
            append_file(&format!("{stem}.geojson"), &self.encode_labels(image)?)?;
            all_files.push(format!("{stem}.jpg"));
        }
        append_file("index.csv", &encode_index(&all_files, group)?)?;
        if !reviewed_files.is_empty() {
            let name = format!("{REVIEWED_DIRECTORY}/index.csv");
            append_file(&name, &encode_index(&reviewed_files, group)?)?;
        }
        Ok(archive.finish()?)
    }

    /// Paints glass outside `shape`. The cells there have no labels, and would be learnt as background.
    fn mask_image(&self, jpeg: Vec<u8>, area: GridBox, shape: &Shape) -> Result<Vec<u8>> {
        // Less than a pixel along each edge is the rounding of a rectangle.
        let covered_pixels = shape.area() / (self.grid.step.x * self.grid.step.y);
        if covered_pixels >= f64::from(area.inflate(-1, -1).area()) {
            return Ok(jpeg);
        }
        let image = image::load_from_memory_with_format(&jpeg, ImageFormat::Jpeg);
        let (mut pixels, index) = (image.map_err(Error::internal)?.into_rgb8(), shape.index());
        for (x, y, pixel) in pixels.enumerate_pixels_mut() {
            let centre = area.min.to_f64() + vec2(f64::from(x) + 0.5, f64::from(y) + 0.5);
            if !index.contains(self.grid.point_to_slide(centre)) {
                *pixel = Rgb(self.glass_color);
            }
        }
        let mut bytes = Vec::new();
        let encoder = JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY);
        pixels.write_with_encoder(encoder).map_err(Error::internal)?;
        Ok(bytes)
    }

    fn encode_labels(&self, image: &LabelledImage) -> Result<Vec<u8>> {
        let area = image.area.to_f64();
        let mut writer = FeatureWriter::new(Vec::new())?;
        for (bounds, class) in &image.labels {
            let Some(clipped) = self.grid.from_slide(*bounds).intersection(&area) else { continue };
            let (min, max) = (clipped.min - area.min, clipped.max - area.min);
            let [x0, y0, x1, y1] = [min.x, min.y, max.x, max.y].map(|value| round_to(value, 2));
            if x0 < x1 && y0 < y1 {
                let properties = json!({"classification": {"name": class}}).to_string();
                let ring = [(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)];
                writer.write_polygon(&[ring], properties.as_bytes())?;
            }
        }
        Ok(writer.finish()?)
    }
}

fn encode_index(file_names: &[String], group: &str) -> Result<Vec<u8>> {
    let mut index = csv::Writer::from_writer(Vec::new());
    index.write_record(["file", "split", "mpp", "group"])?;
    for file_name in file_names {
        index.serialize((file_name, "train", IMAGE_MPP.0, group))?;
    }
    index.into_inner().map_err(Error::internal)
}

/// In slide pixels. An added cell has no box of its own, and is exported with this size.
fn compute_median_cell_side(result: &SlideResult) -> Result<Option<f64>> {
    let mut sides = Vec::new();
    result.sample_cells(
        &ResultQuery::default(),
        SideColumns::NONE,
        SIZE_SAMPLE_CELL_COUNT,
        |row, _| {
            sides.push(row.cell.bounding_box().area().sqrt());
        },
    )?;
    sides.sort_unstable_by(f64::total_cmp);
    Ok(sides.get(sides.len() / 2).copied())
}
