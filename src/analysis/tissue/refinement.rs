//! Decides the band along the tissue's boundary at 2 µm/px.

use euclid::point2;

use super::coarse::CoarseTissue;
use crate::{
    analysis::{AnalysisError, Context},
    geometry::{Grid, GridBox, GridPx, Mask, Run, encode_runs},
    slide::{Canvas, Damage},
    util::parallel,
};

/// Fine pixels along a side of an overview pixel, if the slide has that resolution.
const MAX_FACTOR: i32 = 4;
/// Of a read, in overview pixels.
const WINDOW_HEIGHT: i32 = 32;
const MAX_WINDOW_WIDTH: i32 = 128;
/// In film, the density above the overview pixel's from which a fine pixel is a nucleus or fibre.
const MIN_FILM_CONTRAST: u8 = 20;
/// In overview pixels: 0.05 mm². A smaller component without a saturated pixel is dust.
const MAX_DUST_PIXELS: u64 = 780;

/// The tissue on a subdivision of the overview's grid, and what could not be decoded.
///
/// Outside `region` and in damaged tiles, the overview's estimate is used.
pub fn refine_boundary(
    context: Context<'_>,
    coarse: &CoarseTissue,
    region: Option<&Mask>,
) -> Result<(Mask, Damage), AnalysisError> {
    let coarse_grid = coarse.estimate.grid;
    let slide_pixels = coarse_grid.step.x.min(coarse_grid.step.y);
    let factor = ((slide_pixels * 1.1) as i32).clamp(1, MAX_FACTOR);
    if factor == 1 {
        return Ok((
            postprocess(&coarse.estimate, &coarse.saturated, coarse, 1),
            Damage::default(),
        ));
    }
    let grid = coarse_grid.subdivide(factor);
    let mut band = coarse.candidates.union(&coarse.film).difference(&coarse.interior);
    if let Some(region) = region {
        band = band.intersection(&region.dilate(WINDOW_HEIGHT));
    }

    let reader = context.slide.create_reader(grid);
    let (mut runs, mut damage) = (FineRuns::default(), Damage::default());
    let classify_window = |window: &GridBox| {
        let (canvas, damage) = reader.read(*window * factor)?;
        (context.send_heartbeat)();
        Ok::<_, AnalysisError>((classify_pixels(&canvas, &band, coarse, factor), damage))
    };
    let windows = plan_windows(&band);
    reader.plan_reads(windows.iter().map(|window| *window * factor));
    parallel::for_each(&windows, context.thread_count, classify_window, |_, output| {
        runs.stained.extend(output.0.stained);
        runs.saturated.extend(output.0.saturated);
        damage.extend(output.1);
        Ok(())
    })?;

    let undecided = band.inverse().union(&Mask::from_boxes(coarse_grid, damage.areas.clone()));
    let stained = Mask::from_row_runs(grid, runs.stained)
        .union(&coarse.interior.union(&coarse.estimate.intersection(&undecided)))
        .remove_small_components((factor * factor / 2) as u64);
    // Pale stroma looks like film in the overview, but has nuclei at this scale.
    let stroma = stained.intersection(&coarse.film).close(4 * factor).intersection(&coarse.film);
    let saturated = Mask::from_row_runs(grid, runs.saturated).union(&coarse.saturated);
    let tissue = stained.union(&stroma).close(factor / 2);
    Ok((postprocess(&tissue, &saturated, coarse, factor), damage))
}

/// Fills holes and removes dust.
pub fn postprocess(tissue: &Mask, saturated: &Mask, coarse: &CoarseTissue, factor: i32) -> Mask {
    let scale = (factor * factor) as u64;
    // In a small image, the whole of the tissue may be smaller than the limit.
    let max_dust_pixels = (MAX_DUST_PIXELS * scale).min(count_pixels(tissue.grid) / 20);
    tissue.fill_small_holes(coarse.max_hole_pixels * scale).filter_components(|component| {
        component.pixel_count >= max_dust_pixels || component.measure_overlap(saturated) > 0.0
    })
}

fn count_pixels(grid: Grid) -> u64 {
    grid.size.cast::<u64>().area()
}

#[derive(Default)]
struct FineRuns {
    stained: Vec<(i32, Run)>,
    /// The stained runs that have a saturated pixel.
    saturated: Vec<(i32, Run)>,
}

fn classify_pixels(
    canvas: &Canvas<GridPx>,
    band: &Mask,
    coarse: &CoarseTissue,
    factor: i32,
) -> FineRuns {
    let (area, mut runs) = (canvas.area, FineRuns::default());
    let columns = area.min.x / factor..area.max.x / factor;
    let rows = canvas.pixels.as_chunks::<3>().0.chunks_exact(area.width() as usize);
    let mut thresholds = Vec::new();
    for (y, pixels) in area.y_range().zip(rows) {
        if y % factor == 0 {
            let get_span = |(start, end): Run| {
                (start * factor - area.min.x) as usize..(end * factor - area.min.x) as usize
            };
            thresholds = vec![u8::MAX; pixels.len()];
            for run in band.runs_within(y / factor, columns.clone()) {
                thresholds[get_span(run)].fill(coarse.threshold);
            }
            let film_runs = coarse.film.runs_within(y / factor, columns.clone());
            for x in film_runs.flat_map(|(start, end)| start..end) {
                let density = coarse.density.get(x, y / factor);
                thresholds[get_span((x, x + 1))].fill(density.saturating_add(MIN_FILM_CONTRAST));
            }
        }
        let is_stained = pixels.iter().zip(&thresholds).map(|(pixel, threshold)| {
            *threshold < u8::MAX && coarse.glass.measure_stain(*pixel).density >= *threshold
        });
        for (start, end) in encode_runs(is_stained) {
            let run = (y, (area.min.x + start, area.min.x + end));
            runs.stained.push(run);
            let mut run_pixels = pixels[start as usize..end as usize].iter();
            if run_pixels.any(|pixel| coarse.glass.measure_stain(*pixel).is_saturated) {
                runs.saturated.push(run);
            }
        }
    }
    runs
}

/// Disjoint boxes that cover `band` with little else.
fn plan_windows(band: &Mask) -> Vec<GridBox> {
    let strip_count = (band.grid.size.height + WINDOW_HEIGHT - 1) / WINDOW_HEIGHT;
    let strip_grid = Grid { size: euclid::size2(band.grid.size.width, strip_count), ..band.grid };
    let strips =
        Mask::from_row_runs(strip_grid, band.iter_runs().map(|(y, run)| (y / WINDOW_HEIGHT, run)));
    let spans = strips.iter_runs().flat_map(|(strip, (start, end))| {
        let starts = (start..end).step_by(MAX_WINDOW_WIDTH as usize);
        starts.map(move |x| (strip, x..end.min(x + MAX_WINDOW_WIDTH)))
    });
    let windows = spans.filter_map(|(strip, columns)| {
        let mut rows = (strip * WINDOW_HEIGHT..(strip + 1) * WINDOW_HEIGHT)
            .filter(|y| band.runs_within(*y, columns.clone()).next().is_some());
        let first = rows.next()?;
        let last = rows.next_back().unwrap_or(first);
        Some(GridBox::new(point2(columns.start, first), point2(columns.end, last + 1)))
    });
    windows.collect()
}
