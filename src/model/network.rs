//! Runs one model on tiles, in batches of a fixed shape.

use std::sync::Arc;

use euclid::Size2D;

use super::{
    Card, ModelError, ModelFile, Output,
    backend::{InferenceBackend, InputTensor, WindowSelection, ort::OrtBackend},
    decoders::compute_min_logit,
};
use crate::{
    geometry::{GridBox, GridPoint, GridPx},
    slide::{Canvas, WHITE},
    util::parallel,
};

pub struct Network {
    pub file: Arc<ModelFile>,
    /// Each new input shape stalls a GPU.
    pub needs_fixed_shapes: bool,
    pub(super) batch_size: usize,
    /// The output's row count for a white tile, which is `max_det` if the graph pads its boxes.
    pub(super) max_row_count: Option<usize>,
    pub(super) backend: Arc<dyn InferenceBackend>,
}

impl Network {
    /// Uses the CPU if `gpus` is empty. Halves `batch_size` until a batch fits in memory.
    pub(super) fn load(
        file: ModelFile,
        gpus: &[u8],
        batch_size: usize,
    ) -> Result<Self, ModelError> {
        let file = Arc::new(file);
        let backend = OrtBackend::load(Arc::clone(&file), gpus)?;
        let (fixed_batch_size, session_count) = (backend.fixed_batch_size, backend.session_count);
        // A window is as large as a batch of tiles.
        let batch_size =
            fixed_batch_size.unwrap_or(if file.card.halo.is_some() { 1 } else { batch_size });
        let mut network = Self {
            file,
            needs_fixed_shapes: !gpus.is_empty(),
            batch_size,
            max_row_count: None,
            backend: Arc::new(backend),
        };
        loop {
            match network.warm_up(session_count) {
                Err(ModelError::Inference { reason, .. })
                    if network.batch_size > 1
                        && fixed_batch_size.is_none()
                        && is_out_of_memory(&reason) =>
                {
                    network.batch_size /= 2
                }
                outcome => {
                    network.max_row_count = Some(outcome?).filter(|count| *count > 0);
                    return network.check_halo().map(|()| network);
                }
            }
        }
    }

    pub fn card(&self) -> &Card {
        &self.file.card
    }

    /// A shorter batch is padded to this many tiles, because each new shape stalls CUDA.
    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    /// Runs the tiles of `canvas` at `corners`, and passes each corner and its output to `read_output`.
    pub fn run_tiles(
        &self,
        canvas: &Canvas<GridPx>,
        corners: &[GridPoint],
        mut read_output: impl FnMut(GridPoint, Output<'_>),
    ) -> Result<(), ModelError> {
        corners
            .chunks(self.batch_size)
            .try_for_each(|corners| self.run_batch(canvas, corners, &mut read_output))
    }

    /// Runs one window of `canvas`, of any size, and passes the corner of the output's area and the
    /// output to `read_output`. The card must state `halo`. The output may lack the positions that
    /// are outside `core` or reach none of `thresholds`.
    pub fn run_window(
        &self,
        canvas: &Canvas<GridPx>,
        (window, core): (GridBox, GridBox),
        thresholds: &[f32],
        mut read_output: impl FnMut(GridPoint, Output<'_>),
    ) -> Result<(), ModelError> {
        let area =
            if self.backend.can_crop() { core.intersection_unchecked(&window) } else { window };
        let (before, after) = (area.min - window.min, window.max - area.max);
        let selection = WindowSelection {
            min_logit: compute_min_logit(thresholds),
            margins: [before.y, before.x, after.y, after.x],
        };
        let input = self.create_input(canvas, &[window.min], window.size().to_usize());
        // The warm-up has checked the channels, and the halo check that any size is accepted.
        self.backend.infer_window(input, selection, &mut |tensors| {
            let output = Output::new(self.card(), area.width() as usize, tensors, 0);
            let outcome = output.check_values(thresholds, None);
            outcome.map_err(|reason| self.file.create_mismatch_error(reason))?;
            read_output(area.min, output);
            Ok(())
        })
    }

    fn get_tile_size(&self) -> Size2D<usize, GridPx> {
        Size2D::splat(self.card().tile as usize)
    }

    /// The same loaded network, for one slide: `low` to `high` of each RGB channel becomes 0 to 1.
    pub fn with_input_range(self: &Arc<Self>, ranges: [[f32; 2]; 3]) -> Self {
        let mut card = self.card().clone();
        let ranges = card.input.channel_order.get_rgb_indices().map(|channel| ranges[channel]);
        card.input.mean = ranges.map(|[low, _]| low / 255.0);
        card.input.std = ranges.map(|[low, high]| (high - low).max(1.0) / 255.0);
        let file = ModelFile {
            name: self.file.name.clone(),
            card,
            precision: self.file.precision,
            thresholds: self.file.thresholds.clone(),
            bytes: Vec::new().into(),
            directory: None,
            sha256: self.file.sha256.clone(),
        };
        Self {
            file: Arc::new(file),
            needs_fixed_shapes: self.needs_fixed_shapes,
            batch_size: self.batch_size,
            max_row_count: self.max_row_count,
            backend: Arc::clone(&self.backend),
        }
    }

    /// Checks the output for a white tile, and allocates all the memory that later batches need.
    /// Returns the output's row count.
    fn warm_up(&self, session_count: usize) -> Result<usize, ModelError> {
        let canvas = Canvas::filled(GridBox::from_size(self.get_tile_size().to_i32()), WHITE);
        let run_white_tile = |_: &()| {
            let mut outcome = Ok(0);
            self.run_batch(&canvas, &[GridPoint::zero()], |_, output| {
                outcome = output.check_background().map(|()| output.get_row_count())
            })?;
            outcome.map_err(|reason| self.file.create_mismatch_error(reason))
        };
        let mut row_count = 0;
        parallel::for_each(&vec![(); session_count], session_count, run_white_tile, |_, count| {
            row_count = count;
            Ok(())
        })?;
        Ok(row_count)
    }

    fn run_batch(
        &self,
        canvas: &Canvas<GridPx>,
        corners: &[GridPoint],
        mut read_output: impl FnMut(GridPoint, Output<'_>),
    ) -> Result<(), ModelError> {
        let size = self.get_tile_size();
        let input = self.create_input(canvas, corners, size);
        let create_error = |reason: String| self.file.create_mismatch_error(reason);
        self.backend.infer(input, &mut |tensors| {
            Output::check_shapes(self.card(), tensors, self.batch_size).map_err(create_error)?;
            for (index, corner) in corners.iter().enumerate() {
                let output = Output::new(self.card(), size.width, tensors, index);
                output
                    .check_values(&self.file.thresholds, self.max_row_count)
                    .map_err(create_error)?;
                read_output(*corner, output);
            }
            Ok(())
        })
    }

    pub(super) fn create_input(
        &self,
        canvas: &Canvas<GridPx>,
        corners: &[GridPoint],
        size: Size2D<usize, GridPx>,
    ) -> InputTensor {
        InputTensor::from_tiles(&self.card().input, canvas, corners, size, self.batch_size)
    }
}

fn is_out_of_memory(message: &str) -> bool {
    ["Failed to allocate memory", "out of memory", "ALLOC_FAILED"]
        .iter()
        .any(|pattern| message.contains(pattern))
}
