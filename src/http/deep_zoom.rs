//! The Deep Zoom pyramid that slides and overlays share.

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use euclid::{Size2D, Vector2D, size2};
use serde::Deserialize;
use utoipa::IntoParams;

use super::problem::Problem;
use crate::{
    geometry::{Grid, GridBox, GridPoint, SlideSize},
    subprocess::ImageRequest,
};

const TILE_SIDE: i32 = 256;

pub fn create_descriptor_response(size: SlideSize, format: &str) -> Response {
    let xml = format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<Image xmlns="http://schemas.microsoft.com/deepzoom/2008" Format="{format}" Overlap="0" TileSize="{TILE_SIDE}"><Size Width="{}" Height="{}"/></Image>"#,
        size.width, size.height
    );
    ([(header::CONTENT_TYPE, "application/xml")], xml).into_response()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct TileAddress {
    /// 0 is one pixel, and each level doubles the one before
    level: u32,
    /// `COLUMN_ROW.FORMAT`
    #[param(pattern = r"^[0-9]+_[0-9]+\.(jpeg|png)$")]
    tile: String,
}

impl TileAddress {
    pub fn to_image_request(
        &self,
        slide: SlideSize,
        format: &str,
    ) -> Result<ImageRequest, Problem> {
        let parse_address = || {
            let (column, row) =
                self.tile.strip_suffix(format)?.strip_suffix('.')?.split_once('_')?;
            let origin =
                GridPoint::new(column.parse::<u16>().ok()?.into(), row.parse::<u16>().ok()?.into())
                    * TILE_SIDE;
            let downsample = slide
                .width
                .max(slide.height)
                .next_power_of_two()
                .checked_shr(self.level)
                .filter(|downsample| *downsample > 0)?;
            let size =
                size2(slide.width.div_ceil(downsample), slide.height.div_ceil(downsample)).to_i32();
            let grid = Grid { size, step: Vector2D::splat(downsample.into()) };
            let area = GridBox::from_origin_and_size(origin, Size2D::splat(TILE_SIDE))
                .intersection(&grid.bounds())?;
            Some(ImageRequest { grid, area })
        };
        parse_address().ok_or_else(|| {
            Problem::new(
                StatusCode::NOT_FOUND,
                format!("level {} has no tile {}", self.level, self.tile),
            )
        })
    }
}

/// `private`, because a shared cache must not store patient data.
pub fn create_image_response(
    bytes: Vec<u8>,
    media_type: &'static str,
    max_age_seconds: u32,
) -> Response {
    (
        [
            (header::CONTENT_TYPE, media_type.to_owned()),
            (header::CACHE_CONTROL, format!("private, max-age={max_age_seconds}")),
        ],
        bytes,
    )
        .into_response()
}
