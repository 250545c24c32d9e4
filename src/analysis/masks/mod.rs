//! The first stage: the tissue mask, the artefact masks and the image's quality.

mod focus;
mod foreign;
mod limits;
mod verification;

use std::slice;

use image::RgbImage;
use serde::{Deserialize, Serialize};

use self::focus::FocusSample;
pub use self::limits::{QualityCheck, QualityLimits};
use super::{
    AnalysisError, Context, TissueRule,
    segmentation::segment,
    tissue::{self, CoarseTissue, Glass},
};
use crate::{
    geometry::{Grid, Mask, Mpp, PixelSize, Shape, SlideBox},
    model::Network,
    slide::{Damage, RegionReader, Slide, read_in_parallel},
};

/// 1.25x.
const OVERVIEW_MPP: Mpp = Mpp(8.0);
/// In grey levels.
const MIN_GLASS_CONTRAST: u8 = 8;
const MAX_UNREAD_FRACTION: f64 = 0.05;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlideMasks {
    /// A cell counts if its centre is in this mask.
    pub tissue: Mask,
    /// One for each of the segmenter's classes, not clipped to tissue, then the block analyzers'.
    pub artefacts: Vec<Mask>,
    /// One for each class of the `compartments` model, within the tissue.
    #[serde(default)]
    pub compartments: Vec<Mask>,
    /// What could not be decoded and is, or may be, tissue. It is not in `tissue`.
    pub unread: Mask,
    /// Why one of the `unread` tiles could not be decoded.
    #[serde(default)]
    pub decoder_message: Option<String>,
    /// Whether the pixels of `tissue` follow its boundary closely enough for a smooth outline.
    #[serde(default)]
    pub is_refined: bool,
    /// None in a job without artefacts.
    #[serde(default)]
    pub image_quality: Option<ImageQuality>,
}

/// What the quality verdict needs from the slide's pixels.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ImageQuality {
    /// None if the slide is too coarse, or no field has contrast.
    pub focus: Option<FocusSample>,
    /// The optical density of the darkest stain.
    pub stain_od: f64,
    /// The length of tissue along the border of the scanned area.
    pub cut_off_mm: f64,
}

/// The overview and what is derived from it before the segmenter runs.
struct OverviewAnalysis {
    /// With the colour of the glass in place of `black_fill`.
    pixels: Slide,
    black_fill: Mask,
    coarse: CoarseTissue,
    /// The job's region, on the overview's grid.
    region: Option<Mask>,
}

/// The part of the masks that needs no network.
pub struct TissueStage(SlideMasks, OverviewAnalysis);

impl TissueStage {
    pub fn compute(context: Context<'_>) -> Result<Self, AnalysisError> {
        compute_tissue(context, |_| (context.send_heartbeat)())
    }

    /// In slide pixels, within the job's region.
    pub fn get_area(&self) -> f64 {
        let Self(masks, overview) = self;
        let region_area = overview.region.as_ref().map_or(f64::INFINITY, Mask::area);
        masks.tissue.area().min(region_area)
    }
}

/// Computes `tissue` first, if it is `None`.
pub fn compute_masks(
    context: Context<'_>,
    tissue: Option<TissueStage>,
    segmenter: Option<&Network>,
    mut report_progress: impl FnMut(f64),
) -> Result<SlideMasks, AnalysisError> {
    let TissueStage(mut masks, overview) = match tissue {
        Some(tissue) => tissue,
        None => compute_tissue(context, |fraction| report_progress(fraction / 2.0))?,
    };
    let Some(segmenter) = segmenter else { return Ok(masks) };
    let thresholds = slice::from_ref(&segmenter.file.thresholds);
    let report_progress = |fraction: f64| report_progress(0.5 + fraction / 2.0);
    let mask_sets =
        compute_artefacts(context, &overview, segmenter, thresholds, &mut masks, report_progress)?;
    masks.artefacts = mask_sets.into_iter().flatten().collect();

    let classes = || segmenter.card().classes.iter().zip(&masks.artefacts);
    let marks = foreign::find_foreign_pixels(classes(), &overview.read_pixels()?, &overview.coarse);
    if context.options.tissue != TissueRule::None {
        let coarse_tissue = masks.tissue.resample_to(marks.grid);
        masks.tissue =
            masks.tissue.difference(&foreign::find_marks_on_glass(&coarse_tissue, &marks));
    }
    let (quality, damage) = assess_image(context, &overview, &masks, &marks)?;
    masks.image_quality = Some(quality);
    masks.mark_unread(damage);
    Ok(masks)
}

/// The tissue with pen and dirt still in it, and the segmenter's masks at each set of thresholds.
pub fn compute_masks_at_thresholds(
    context: Context<'_>,
    segmenter: Option<(&Network, &[Vec<f32>])>,
    report_progress: impl FnMut(f64),
) -> Result<(SlideMasks, Vec<Vec<Mask>>), AnalysisError> {
    let TissueStage(mut masks, overview) = TissueStage::compute(context)?;
    let mask_sets = segmenter.map(|(segmenter, thresholds)| {
        compute_artefacts(context, &overview, segmenter, thresholds, &mut masks, report_progress)
    });
    let mask_sets = mask_sets.transpose()?.unwrap_or_default();
    Ok((masks, mask_sets))
}

fn compute_tissue(
    context: Context<'_>,
    report_progress: impl FnMut(f64),
) -> Result<TissueStage, AnalysisError> {
    let Context { slide, pixel_size, options, thread_count, .. } = context;
    let grid = Grid::with_mpp(slide.metadata.size, pixel_size, OVERVIEW_MPP);
    let (mut pixels, overview_damage) =
        read_in_parallel(&slide.create_reader(grid), grid.bounds(), thread_count, report_progress)?;
    if tissue::is_fluorescence(&pixels, slide.metadata.background) {
        return Err(AnalysisError::Fluorescence);
    }
    let (glass, black_fill) = (Glass::estimate(&pixels), tissue::find_black_fill(&pixels, grid));
    for (y, (start, end)) in black_fill.iter_runs() {
        (start..end).for_each(|x| pixels.put_pixel(x as u32, y as u32, glass.colour));
    }
    let texture_scale = (OVERVIEW_MPP.0 / pixel_size.mean().0).min(1.0) as f32;
    let coarse = CoarseTissue::classify(&pixels, grid, glass, texture_scale);
    let region = (options.region.as_ref())
        .map(|region| region.get_union(slide.metadata.size).rasterize_touched(grid));
    let (tissue, damage) = match options.tissue {
        TissueRule::Adaptive => tissue::refine_boundary(context, &coarse, region.as_ref())?,
        TissueRule::Fixed => (tissue::apply_fixed_rule(&pixels, grid), Damage::default()),
        TissueRule::None => (Mask::full(grid), Damage::default()),
    };
    let unread = Mask::from_boxes(grid, overview_damage.areas);
    let mut masks = SlideMasks {
        tissue: tissue.difference(&unread),
        artefacts: Vec::new(),
        compartments: Vec::new(),
        unread,
        decoder_message: overview_damage.decoder_message,
        is_refined: options.tissue == TissueRule::Adaptive,
        image_quality: None,
    };
    masks.mark_unread(damage);
    Ok(TissueStage(
        masks,
        OverviewAnalysis { pixels: Slide::from_pixels(pixels)?, black_fill, coarse, region },
    ))
}

fn compute_artefacts(
    context: Context<'_>,
    overview: &OverviewAnalysis,
    segmenter: &Network,
    threshold_sets: &[Vec<f32>],
    masks: &mut SlideMasks,
    report_progress: impl FnMut(f64),
) -> Result<Vec<Vec<Mask>>, AnalysisError> {
    // Under any tissue rule, the segmenter must see pen, dirt and edges, but not clear glass.
    let coarse = &overview.coarse;
    let mut search_area = coarse.estimate.union(&coarse.edges).union(&masks.tissue);
    if let Some(region) = &overview.region {
        search_area = search_area.intersection(region);
    }
    let grid = context.create_tiling(segmenter).grid;
    let reader = match grid == search_area.grid {
        true => overview.create_reader(),
        false => context.slide.create_reader(grid),
    };
    let (mut mask_sets, damage) =
        segment(context, &reader, segmenter, threshold_sets, &search_area, report_progress)?;
    masks.mark_unread(damage);
    let pixels = overview.read_pixels()?;
    // The whole slide's, so that a region's candidates are treated as in a job without one.
    let tissue_area = coarse.solid.area();
    for (index, mask) in mask_sets.iter_mut().flat_map(|masks| masks.iter_mut().enumerate()) {
        let class = &segmenter.card().classes[index];
        let false_marks = foreign::find_false_marks(class, mask, &pixels, &coarse.solid);
        let candidates = mask.difference(&false_marks.union(&overview.black_fill));
        *mask = verification::verify_candidates(
            context,
            &reader,
            segmenter,
            index,
            candidates,
            tissue_area,
        )?;
    }
    Ok(mask_sets)
}

fn assess_image(
    context: Context<'_>,
    overview: &OverviewAnalysis,
    masks: &SlideMasks,
    marks: &Mask,
) -> Result<(ImageQuality, Damage), AnalysisError> {
    let mut tissue = overview.coarse.solid.intersection(&masks.tissue).difference(marks);
    if let Some(region) = &overview.region {
        tissue = tissue.intersection(region);
    }
    let outside_artefacts = tissue.difference(&Mask::union_of(tissue.grid, &masks.artefacts));
    let (focus, damage) = focus::sample_focus(context, &outside_artefacts)?;
    let grid = tissue.grid;
    let (width, height) = grid.size.to_tuple();
    let scanned = Mask::from_runs(grid, |y| (1..height - 1).contains(&y).then_some((1, width - 1)))
        .difference(&overview.black_fill.dilate(1))
        .difference(&overview.find_unscanned_border(context)?);
    let cut_off_pixels = tissue.difference(&scanned).pixel_count();
    let quality = ImageQuality {
        focus,
        stain_od: overview.coarse.measure_optical_density(&tissue),
        cut_off_mm: cut_off_pixels as f64 * OVERVIEW_MPP.0 / 1e3,
    };
    Ok((quality, damage))
}

impl OverviewAnalysis {
    /// A line of one pixel around the unscanned area, just beyond its mixed pixels. A reader draws
    /// that area in the background colour, which can be told from glass only if the glass is darker.
    fn find_unscanned_border(&self, context: Context<'_>) -> Result<Mask, AnalysisError> {
        let (grid, background) = (self.black_fill.grid, context.slide.metadata.background);
        let mut channels = self.coarse.glass.colour.0.into_iter().zip(background.0);
        if channels.all(|(glass, background)| glass.saturating_add(MIN_GLASS_CONTRAST) > background)
        {
            return Ok(Mask::empty(grid));
        }
        let (pixels, interior) = (self.read_pixels()?, grid.bounds().inflate(-1, -1));
        let unscanned =
            Mask::from_fn(grid, |x, y| *pixels.get_pixel(x as u32, y as u32) == background);
        let unscanned =
            unscanned.open(1).filter_components(|area| !interior.contains_box(&area.bounds));
        Ok(unscanned.dilate(2).difference(&unscanned.dilate(1)))
    }

    fn create_reader(&self) -> RegionReader<'_> {
        let (width, height) = self.black_fill.grid.size.to_tuple();
        self.pixels.create_reader(Grid::with_size(self.pixels.metadata.size, width, height))
    }

    fn read_pixels(&self) -> Result<RgbImage, AnalysisError> {
        Ok(self.create_reader().read(self.black_fill.grid.bounds())?.0.pixels)
    }
}

impl SlideMasks {
    /// The grid of about 8 µm/px. That of `tissue` is this one or a subdivision of it.
    pub fn get_overview_grid(&self) -> Grid {
        self.unread.grid
    }

    /// The tissue's outline for export: all of it that intersects `within`, and possibly more.
    pub fn trace_tissue(&self, within: SlideBox) -> Shape {
        match self.is_refined {
            true => Shape::from_mask_smoothed(&self.tissue),
            false => Shape::from_mask(&self.tissue, within),
        }
    }

    /// Moves what could not be decoded out of the tissue, and so out of the densities.
    pub fn mark_unread(&mut self, damage: Damage) {
        if damage.is_empty() {
            return;
        }
        self.decoder_message = self.decoder_message.take().or(damage.decoder_message);
        let damaged = Mask::from_boxes(self.get_overview_grid(), damage.areas);
        self.unread = self.unread.union(&damaged.intersection(&self.tissue));
        self.tissue = self.tissue.difference(&damaged);
    }

    /// Fails if too much of the tissue `within` the job's region is unread.
    pub fn check_damage(
        &self,
        within: Option<&Mask>,
        pixel_size: PixelSize,
    ) -> Result<(), AnalysisError> {
        let measure_area = |mask: &Mask| {
            within.map_or_else(|| mask.area(), |within| mask.intersection(within).area())
        };
        let unread_area = measure_area(&self.unread);
        if unread_area > MAX_UNREAD_FRACTION * (unread_area + measure_area(&self.tissue)) {
            return Err(AnalysisError::TooDamaged {
                unread_mm2: pixel_size.square_millimetres(unread_area),
                limit_percent: MAX_UNREAD_FRACTION * 100.0,
                decoder_message: self.decoder_message.clone().unwrap_or_default(),
            });
        }
        Ok(())
    }
}
