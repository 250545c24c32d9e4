//! Measures how much context a fully convolutional network needs.

use euclid::Size2D;
use image::{Rgb, RgbImage};

use super::{ModelError, Network, Precision};
use crate::{
    geometry::{GridBox, GridPoint, GridPx},
    slide::Canvas,
};

/// The side of the area whose outputs are compared.
const CORE_SIDE: i32 = 64;
const HALO_STEP: usize = 16;
const MAX_HALO: u32 = 512;

impl Network {
    /// Refuses a card whose `halo` would give other cells than literal tiles do.
    pub(super) fn check_halo(&self) -> Result<(), ModelError> {
        let Some(halo) = self.card().halo else { return Ok(()) };
        let reason = match self.is_halo_sufficient(halo) {
            Ok(true) => return Ok(()),
            Err(error) => format!("`halo` needs an input of any height and width ({error})"),
            Ok(false) => match self.measure_halo()? {
                Some(minimum) => format!("`halo` is {halo}, and the network needs {minimum}"),
                None => {
                    format!("`halo` is {halo}, and no value up to {MAX_HALO} is enough; remove it")
                }
            },
        };
        Err(self.file.create_mismatch_error(reason))
    }

    /// The smallest sufficient `halo`, or `None` if the output depends on the whole input.
    pub(super) fn measure_halo(&self) -> Result<Option<u32>, ModelError> {
        if self.is_halo_sufficient(MAX_HALO)? {
            for halo in (0..=MAX_HALO).step_by(HALO_STEP) {
                if self.is_halo_sufficient(halo)? {
                    return Ok(Some(halo));
                }
            }
        }
        Ok(None)
    }

    /// Compares the output for a core with only `halo` around it, and with more. The crop's corner
    /// has the least alignment that a window's corner can have.
    fn is_halo_sufficient(&self, halo: u32) -> Result<bool, ModelError> {
        let halo = halo as i32;
        let crop = GridBox::from_origin_and_size(
            GridPoint::splat(32 + halo % 32),
            Size2D::splat(CORE_SIDE + 2 * halo),
        );
        let (canvas, core) = (create_noise(crop.width() + 96), crop.inflate(-halo, -halo));
        let expected = self.infer_core(&canvas, canvas.area, core)?;
        let actual = self.infer_core(&canvas, crop, core)?;
        // Floating-point kernels round differently for different shapes.
        let tolerance = if self.file.precision == Precision::Fp16 { 0.05 } else { 1e-4 };
        let is_close = |(actual, expected): (&f32, &f32)| {
            (actual - expected).abs() <= tolerance * expected.abs().max(1.0)
        };
        Ok(actual.len() == expected.len() && actual.iter().zip(&expected).all(is_close))
    }

    /// All channels of the grid positions in `core`, computed from `window`.
    fn infer_core(
        &self,
        canvas: &Canvas<GridPx>,
        window: GridBox,
        core: GridBox,
    ) -> Result<Vec<f32>, ModelError> {
        let mut values = Vec::new();
        let input = self.create_input(canvas, &[window.min], window.size().to_usize());
        self.backend.infer(input, &mut |outputs| {
            let output = &outputs[0];
            let [_, _, row_count, column_count] = output.shape[..] else { return Ok(()) };
            let positions = core.translate(-window.min.to_vector()).to_usize() * column_count
                / window.width() as usize;
            for plane in output.values.chunks_exact(row_count * column_count) {
                values.extend(
                    positions
                        .y_range()
                        .flat_map(|y| &plane[y * column_count..][positions.x_range()]),
                );
            }
            Ok(())
        })?;
        Ok(values)
    }
}

/// Contrast at the scale of nuclei and of pixels, so that distant input has a visible effect.
pub(super) fn create_noise(side: i32) -> Canvas<GridPx> {
    let hash = |x: u32, y: u32| {
        crc32fast::hash(
            &(u64::from(x) << 32 | u64::from(y)).wrapping_mul(0x9E37_79B9_7F4A_7C15).to_le_bytes(),
        )
        .to_le_bytes()
    };
    let pixels = RgbImage::from_fn(side as u32, side as u32, |x, y| {
        let (coarse, fine) = (hash(x / 12, y / 12), hash(x, y));
        Rgb([0, 1, 2].map(|channel| coarse[3] / 2 + coarse[channel] / 4 + fine[channel] / 4))
    });
    Canvas { area: GridBox::from_size(Size2D::splat(side)), pixels }
}

#[cfg(test)]
mod tests {
    use crate::model::fake::create_detector;

    #[test]
    fn halo_is_measured_and_one_that_is_too_small_is_refused() {
        assert_eq!(create_detector(None).measure_halo().unwrap(), Some(32));
        create_detector(Some(32)).check_halo().unwrap();
        let message = create_detector(Some(16)).check_halo().unwrap_err().to_string();
        assert!(message.contains("`halo` is 16, and the network needs 32"), "{message}");
    }
}
