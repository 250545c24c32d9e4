//! Measures how a detector's count changes when the same fields are scanned differently.

use std::{collections::BTreeMap, path::Path};

use euclid::Size2D;
use image::RgbImage;
use serde::Serialize;

use super::{Evaluation, matching::compute_mean, perturbation::Perturbation};
use crate::{
    analysis::{AnalysisTask, compute_masks},
    dataset::{Entry, create_unusable_error},
    error::{Error, Result},
    geometry::{Grid, GridBox, Mask, Mpp, split_into_blocks},
    model::Engine,
    pipeline::Pipeline,
};

const FIELD_SIDE_UM: f64 = 512.0;
/// Limits a field's memory on a slide that is finer than 80x.
const MAX_FIELD_SIDE: f64 = 4096.0;
/// A field needs this fraction of the tissue in the image's fullest field.
const MIN_RELATIVE_TISSUE: f64 = 0.5;

#[derive(Serialize)]
pub struct StabilityScores {
    images: usize,
    detected: usize,
    /// Over all images and perturbations.
    #[serde(flatten)]
    changes: ChangeSummary,
    by_perturbation: BTreeMap<Perturbation, ChangeSummary>,
    by_image: Vec<ImageStability>,
}

/// Of absolute values. Null if no image has a cell.
#[derive(Serialize)]
struct ChangeSummary {
    mean_count_change: Option<f64>,
    worst_count_change: Option<f64>,
    worst_percentage_change: Option<f64>,
}

#[derive(Serialize)]
struct ImageStability {
    file: String,
    fields: usize,
    detected: usize,
    /// Empty if `detected` is 0.
    changes: BTreeMap<Perturbation, Change>,
}

#[derive(Serialize)]
struct Change {
    /// As a signed fraction of the unperturbed count.
    count: f64,
    /// The largest absolute change in a class's percentage of the cells.
    percentage: f64,
}

impl Change {
    /// From the counts of each class.
    fn new(original: &[usize], perturbed: &[usize]) -> Self {
        let [before, after] = [original, perturbed].map(|all| all.iter().sum::<usize>() as f64);
        let differences = (original.iter().zip(perturbed))
            .map(|(&a, &b)| 100.0 * (a as f64 / before - b as f64 / after.max(1.0)).abs());
        Self { count: after / before - 1.0, percentage: differences.fold(0.0, f64::max) }
    }
}

impl ChangeSummary {
    fn new<'a>(changes: impl Iterator<Item = &'a Change> + Clone) -> Self {
        let counts = changes.clone().map(|change| change.count.abs());
        Self {
            mean_count_change: compute_mean(counts.clone()),
            worst_count_change: counts.reduce(f64::max),
            worst_percentage_change: changes.map(|change| change.percentage).reduce(f64::max),
        }
    }
}

impl Evaluation {
    pub(super) fn measure_stability<'a>(
        &self,
        engine: &Engine,
        entries: impl Iterator<Item = &'a Entry>,
        classes: &[&str],
    ) -> Result<StabilityScores> {
        let directory = tempfile::tempdir()?;
        let field_path = directory.path().join("field.tif");
        let images = entries.map(|entry| {
            self.measure_image(engine, entry, classes.len(), &field_path)
                .map_err(|error| create_unusable_error(&entry.file, error))
        });
        let images = images.collect::<Result<Vec<_>>>()?;
        let summarise = |perturbation| {
            let changes = images.iter().filter_map(|image| image.changes.get(&perturbation));
            (perturbation, ChangeSummary::new(changes))
        };
        Ok(StabilityScores {
            images: images.len(),
            detected: images.iter().map(|image| image.detected).sum(),
            changes: ChangeSummary::new(images.iter().flat_map(|image| image.changes.values())),
            by_perturbation: Perturbation::ALL.map(summarise).into(),
            by_image: images,
        })
    }

    fn measure_image(
        &self,
        engine: &Engine,
        entry: &Entry,
        class_count: usize,
        field_path: &Path,
    ) -> Result<ImageStability> {
        let options = self.create_options(entry, AnalysisTask::Tissue);
        let pipeline = Pipeline::prepare(engine, &entry.file, options, &|_| {})?;
        let context = pipeline.get_context();
        let masks = compute_masks(context, None, None, |_| {})?;
        let mpp = context.pixel_size.mean();
        let grid = Grid::with_mpp(context.slide.metadata.size, context.pixel_size, mpp);
        let fields = select_fields(&masks.tissue, grid, mpp, self.fields.get());

        // Each field is a file, so that it passes through the same pipeline as a slide.
        let add_counts = |counts: &mut [usize], pixels: &RgbImage, mpp: Mpp| -> Result<()> {
            pixels.save(field_path).map_err(Error::internal)?;
            let field = Entry { file: field_path.to_owned(), mpp: Some(mpp.0) };
            let result = self.run_detector(engine, &field, self.min_score)?;
            for cell in self.read_cells(&result)? {
                counts[usize::from(cell.class)] += 1;
            }
            Ok(())
        };
        let mut original = vec![0; class_count];
        let mut perturbed = Perturbation::ALL.map(|each| (each, vec![0; class_count]));
        let reader = context.slide.create_reader(grid);
        for &field in &fields {
            let pixels = reader.read(field)?.0.pixels;
            add_counts(&mut original, &pixels, mpp)?;
            for (perturbation, counts) in &mut perturbed {
                let (pixels, mpp) = perturbation.apply(&pixels, mpp)?;
                add_counts(counts, &pixels, mpp)?;
            }
        }
        let detected = original.iter().sum();
        Ok(ImageStability {
            file: entry.file.display().to_string(),
            fields: fields.len(),
            detected,
            changes: (perturbed.iter().filter(|_| detected > 0))
                .map(|(perturbation, counts)| (*perturbation, Change::new(&original, counts)))
                .collect(),
        })
    }
}

/// Up to `max_count` fields, evenly spaced in raster order among those with the most tissue.
fn select_fields(tissue: &Mask, grid: Grid, mpp: Mpp, max_count: usize) -> Vec<GridBox> {
    let side = (FIELD_SIDE_UM / mpp.0).min(MAX_FIELD_SIDE) as i32;
    // With an offset, the simulated JPEG blocks differ from those that the slide is stored in.
    let bounds = grid.bounds();
    let offset = if bounds.size().greater_than(Size2D::splat(side)).all() { 4 } else { 0 };
    let bounds = GridBox::new(bounds.min + euclid::Vector2D::splat(offset), bounds.max);
    let measure_tissue = |field: GridBox| {
        let pixels = tissue.grid.get_covering_pixels(grid.to_slide(field.to_f64()));
        let runs = pixels.into_iter().flat_map(|pixels| {
            pixels.y_range().flat_map(move |y| tissue.runs_within(y, pixels.x_range()))
        });
        f64::from(runs.map(|(start, end)| end - start).sum::<i32>())
    };
    let mut fields: Vec<_> = split_into_blocks(bounds, Size2D::splat(side))
        .map(|field| field.intersection_unchecked(&bounds))
        .map(|field| (field, measure_tissue(field)))
        .collect();
    let max_tissue = fields.iter().map(|(_, area)| *area).fold(0.0, f64::max);
    fields.retain(|(_, area)| *area > MIN_RELATIVE_TISSUE * max_tissue);
    let count = fields.len().min(max_count);
    (0..count).map(|index| fields[(2 * index + 1) * fields.len() / (2 * count)].0).collect()
}
