//! Converts tiles of a canvas to a network's input.

use euclid::Size2D;

use super::{
    backend::{InputTensor, InputValues},
    card::{ChannelOrder, InputLayout, InputSpec, InputType},
};
use crate::{
    geometry::{GridPoint, GridPx},
    slide::Canvas,
};

impl InputTensor {
    /// Pads the batch to `batch_size` with white tiles.
    pub fn from_tiles(
        spec: &InputSpec,
        canvas: &Canvas<GridPx>,
        corners: &[GridPoint],
        size: Size2D<usize, GridPx>,
        batch_size: usize,
    ) -> Self {
        let (pixels, pitch): (&[u8], _) = (&canvas.pixels, canvas.area.width() as usize * 3);
        let mut bytes = Vec::with_capacity(batch_size * size.area() * 3);
        for corner in corners {
            let offset = (*corner - canvas.area.min).to_usize();
            let get_rows = || {
                (offset.y..offset.y + size.height)
                    .map(|y| &pixels[y * pitch + offset.x * 3..][..size.width * 3])
            };
            match spec.layout {
                InputLayout::Nhwc => get_rows().for_each(|row| bytes.extend_from_slice(row)),
                InputLayout::Nchw => {
                    for channel in spec.channel_order.get_rgb_indices() {
                        get_rows().for_each(|row| {
                            bytes.extend(row.as_chunks::<3>().0.iter().map(|pixel| pixel[channel]))
                        });
                    }
                }
            }
        }
        if (spec.layout, spec.channel_order) == (InputLayout::Nhwc, ChannelOrder::Bgr) {
            bytes.as_chunks_mut::<3>().0.iter_mut().for_each(|pixel| pixel.reverse());
        }
        bytes.resize(batch_size * size.area() * 3, u8::MAX);
        let values = match spec.element {
            InputType::Uint8 => InputValues::Uint8(bytes),
            InputType::Float32 => InputValues::Float32(normalize(spec, &bytes, size.area())),
        };
        Self { shape: spec.layout.get_shape(batch_size, size), values }
    }
}

fn normalize(spec: &InputSpec, bytes: &[u8], plane_length: usize) -> Vec<f32> {
    let tables: [[f32; 256]; 3] = [0, 1, 2].map(|channel| {
        std::array::from_fn(|byte| (byte as f32 / 255.0 - spec.mean[channel]) / spec.std[channel])
    });
    let mut values = Vec::with_capacity(bytes.len());
    match spec.layout {
        InputLayout::Nhwc => values.extend((bytes.as_chunks::<3>().0.iter()).flat_map(|pixel| {
            [0, 1, 2].map(|channel| tables[channel][usize::from(pixel[channel])])
        })),
        InputLayout::Nchw => {
            for (plane, table) in bytes.chunks(plane_length).zip(tables.iter().cycle()) {
                values.extend(plane.iter().map(|&byte| table[usize::from(byte)]));
            }
        }
    }
    values
}
