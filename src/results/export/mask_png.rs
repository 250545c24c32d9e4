//! Masks as PNG label images that carry their scale.

use std::io::{self, Write};

use png::{BitDepth, ColorType, Compression, Encoder, PixelDimensions, Unit};

use crate::{
    error::Result,
    results::{Layer, ResultQuery, SlideResult},
};

/// A pixel is 0, or its class's index plus 1. The palette gives the colours.
pub fn write_masks(
    result: &SlideResult,
    layer: Layer,
    query: &ResultQuery,
    writer: &mut dyn Write,
) -> Result<()> {
    let all_masks = layer.get_masks(result, &ResultQuery::default())?;
    let grid = all_masks.first().map_or(result.masks.tissue.grid, |(.., mask)| mask.grid);
    let region = result.region_shape.as_ref().map(|shape| shape.rasterize(grid));
    let masks: Vec<_> = (layer.get_masks(result, query)?.into_iter())
        .map(|(index, _, mask)| {
            (
                index as u8 + 1,
                region.as_ref().map_or_else(|| mask.clone(), |region| mask.intersection(region)),
            )
        })
        .collect();

    let pixel_size = result.header.pixel_size();
    let (mpp_x, mpp_y) = (grid.step.x * pixel_size.x.0, grid.step.y * pixel_size.y.0);
    let mut encoder = Encoder::new(writer, grid.size.width as u32, grid.size.height as u32);
    encoder.set_color(ColorType::Indexed);
    encoder.set_depth(BitDepth::Eight);
    encoder.set_compression(Compression::Fast);
    encoder.set_palette(
        [[0; 3]]
            .into_iter()
            .chain(all_masks.iter().map(|(_, class, _)| class.color))
            .flatten()
            .collect::<Vec<_>>(),
    );
    encoder.set_pixel_dims(Some(PixelDimensions {
        xppu: (1e6 / mpp_x).round() as u32,
        yppu: (1e6 / mpp_y).round() as u32,
        unit: Unit::Meter,
    }));
    let names: Vec<_> = all_masks.iter().map(|(_, class, _)| &class.name).collect();
    let scale =
        serde_json::json!({"mpp": [mpp_x, mpp_y], "downsample": grid.step, "classes": names});
    encoder.add_itxt_chunk("lamella".to_owned(), scale.to_string()).map_err(io::Error::from)?;

    let mut image = encoder.write_header().map_err(io::Error::from)?;
    let mut rows = image.stream_writer().map_err(io::Error::from)?;
    let mut row = vec![0; grid.size.width as usize];
    for y in 0..grid.size.height {
        row.fill(0);
        for (label, mask) in &masks {
            mask.row(y)
                .iter()
                .for_each(|&(start, end)| row[start as usize..end as usize].fill(*label));
        }
        rows.write_all(&row)?;
    }
    rows.finish().map_err(io::Error::from)?;
    Ok(image.finish().map_err(io::Error::from)?)
}
