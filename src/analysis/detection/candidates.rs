//! Converts a network's detections from input pixels to rows of a cell table.

use std::time::{Duration, Instant};

use euclid::Box2D;

use crate::{
    analysis::{AnalysisError, Cell, CellTable, Context, OutlineCodec},
    geometry::{Grid, GridBox, GridPoint, GridPx},
    model::{Detection, ModelError, Network, Output, StarPolygon},
};

pub(super) struct CandidateBuilder<'a> {
    pub context: Context<'a>,
    pub detector: &'a Network,
    pub grid: Grid,
    pub thresholds: Vec<f32>,
    codec: OutlineCodec,
}

impl<'a> CandidateBuilder<'a> {
    pub fn new(context: Context<'a>, detector: &'a Network) -> Self {
        Self {
            grid: context.select_grid(detector),
            thresholds: context.options.get_thresholds(detector),
            codec: OutlineCodec::new(context.pixel_size, detector.card().output.rays),
            context,
            detector,
        }
    }

    /// The detection's box on the grid, clipped to `limit`. `origin` is the input's corner.
    pub fn clip_box(
        detection: &Detection,
        origin: GridPoint,
        limit: GridBox,
    ) -> Option<Box2D<f64, GridPx>> {
        let bounds = detection.bounds.translate(origin.to_f32().to_vector());
        Some(
            Some(bounds)
                .filter(|bounds| !bounds.is_empty())?
                .intersection(&limit.to_f32())?
                .to_f64(),
        )
    }

    pub fn create_cell(
        &self,
        detection: &Detection,
        bounds: Box2D<f64, GridPx>,
        is_truncated: bool,
    ) -> Option<Cell> {
        // Rounded here, so that every export and query has the same numbers.
        let bounds = (self.grid.to_slide(bounds) * 10.0).round() / 10.0;
        (!bounds.is_empty()).then(|| Cell {
            bounds: bounds.to_f32(),
            score: (detection.score * 1e4).round() / 1e4,
            class: detection.class as u16,
            is_truncated: is_truncated.into(),
            tile_id: 0,
        })
    }

    pub fn push_row(
        &self,
        table: &mut CellTable,
        cell: Cell,
        output: &Output<'_>,
        detection: &Detection,
        origin: GridPoint,
    ) {
        table.cells.push(cell);
        let quantize = |value: f32| (value * CellTable::FEATURE_SCALE).round() as i8;
        table.features.extend(output.iter_features(detection).map(quantize));
        if let Some(StarPolygon { centre, ray_lengths }) = output.decode_outline(detection) {
            let centre = self.grid.point_to_slide(centre.to_f64() + origin.to_f64().to_vector());
            let mpp = (self.grid.step.x * self.context.pixel_size.x.0) as f32;
            let lengths = ray_lengths.into_iter().map(|length| length * mpp);
            self.codec.encode(
                &cell,
                centre,
                lengths,
                self.context.slide.bounds(),
                &mut table.outlines,
            );
        }
    }

    /// Passes each output of `run_network` to `decode`, and returns the time spent in the network.
    pub fn measure_network_time(
        &self,
        run_network: impl FnOnce(&mut dyn FnMut(GridPoint, Output<'_>)) -> Result<(), ModelError>,
        mut decode: impl FnMut(GridPoint, Output<'_>),
    ) -> Result<Duration, AnalysisError> {
        let (start_time, mut decode_time) = (Instant::now(), Duration::ZERO);
        run_network(&mut |origin, output| {
            let start_time = Instant::now();
            decode(origin, output);
            (self.context.send_heartbeat)();
            decode_time += start_time.elapsed();
        })?;
        Ok(start_time.elapsed().saturating_sub(decode_time))
    }
}
