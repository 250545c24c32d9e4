//! Drawing primitives on a part of a grid.

use euclid::{Box2D, Size2D, point2};

use crate::geometry::{Grid, GridBox, Mask, SlideBox, SlidePoint};

const MASK_LINE_WIDTH: i32 = 2;

pub(super) struct Painter<'a> {
    pub grid: Grid,
    pub area: GridBox,
    /// The pixels of `area`, in RGB or RGBA.
    pub samples: &'a mut [u8],
    pub channel_count: usize,
}

impl Painter<'_> {
    /// RGB is blended. RGBA takes the colour and `alpha` unchanged, for the viewer to blend.
    pub fn fill(&mut self, area: GridBox, color: [u8; 3], alpha: u8) {
        let Some(visible) = area.intersection(&self.area) else { return };
        let visible = visible.translate(-self.area.min.to_vector()).to_usize();
        for y in visible.y_range() {
            let start = (y * self.area.width() as usize + visible.min.x) * self.channel_count;
            let row = &mut self.samples[start..][..visible.width() * self.channel_count];
            if self.channel_count == 4 {
                row.as_chunks_mut().0.fill([color[0], color[1], color[2], alpha]);
                continue;
            }
            for (sample, value) in row.iter_mut().zip(color.into_iter().cycle()) {
                *sample = ((u16::from(value) * u16::from(alpha)
                    + u16::from(*sample) * u16::from(!alpha))
                    / 255) as u8;
            }
        }
    }

    pub fn draw_rectangle(&mut self, bounds: SlideBox, line_width: i32, color: [u8; 3]) {
        let Box2D { min, max } = self.grid.from_slide(bounds).round().to_i32();
        let sides = [
            (min, point2(max.x, min.y + line_width)),
            (min, point2(min.x + line_width, max.y)),
            (point2(min.x, max.y - line_width), max),
            (point2(max.x - line_width, min.y), max),
        ];
        sides.into_iter().for_each(|(min, max)| self.fill(GridBox::new(min, max), color, u8::MAX));
    }

    pub fn draw_polygon(&mut self, vertices: &[SlidePoint], color: [u8; 3]) {
        for (start, end) in vertices.iter().zip(vertices.iter().cycle().skip(1)) {
            let [start, end] = [start, end].map(|vertex| self.grid.point_from_slide(*vertex));
            let step_count = (end.x - start.x).abs().max((end.y - start.y).abs()).ceil().max(1.0);
            for step in 0..step_count as u32 {
                let pixel = start.lerp(end, f64::from(step) / step_count).floor().to_i32();
                self.fill(GridBox::from_origin_and_size(pixel, Size2D::splat(1)), color, u8::MAX);
            }
        }
    }

    /// Draws the boundary of `mask` within `clip`, and fills its interior with `fill_alpha`.
    pub fn draw_mask(&mut self, mask: &Mask, clip: Option<&Mask>, color: [u8; 3], fill_alpha: u8) {
        // With this margin, the image's own edge is not drawn as a boundary.
        let window = self.area.inflate(MASK_LINE_WIDTH, MASK_LINE_WIDTH);
        let visible = clip.into_iter().fold(self.crop_mask(mask, window), |visible, clip| {
            visible.intersection(&self.crop_mask(clip, window))
        });
        let interior = visible.erode(MASK_LINE_WIDTH);
        for (part, alpha) in [(visible.difference(&interior), u8::MAX), (interior, fill_alpha)]
            .into_iter()
            .filter(|(_, alpha)| *alpha > 0)
        {
            for y in 0..window.height() {
                for &(start, end) in part.row(y) {
                    self.fill(
                        GridBox::new(point2(start, y), point2(end, y + 1))
                            .translate(window.min.to_vector()),
                        color,
                        alpha,
                    );
                }
            }
        }
    }

    /// The part of `mask` in `window`, on a grid whose origin is the window's corner.
    fn crop_mask(&self, mask: &Mask, window: GridBox) -> Mask {
        let ratio = mask.grid.step.component_div(self.grid.step);
        let columns = mask
            .grid
            .get_covering_pixels(self.grid.to_slide(window.to_f64()))
            .unwrap_or_default()
            .x_range();
        let to_window_x = |x: i32| (f64::from(x) * ratio.x).round() as i32 - window.min.x;
        Mask::from_runs(Grid { size: window.size(), step: self.grid.step }, |y| {
            let mask_y = ((f64::from(y + window.min.y) + 0.5) / ratio.y).floor() as i32;
            mask.runs_within(mask_y, columns.clone())
                .map(|(start, end)| (to_window_x(start), to_window_x(end)))
        })
    }
}
