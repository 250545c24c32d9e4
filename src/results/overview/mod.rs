//! `overview.png`: one page with the slide, its overlays, the main figures and the verdict.

mod page;
mod sidebar;

use image::{RgbImage, imageops};

use self::{
    page::{BLACK, Page, WHITE},
    sidebar::Sidebar,
};
use super::{Layer, ResultQuery, SlideResult, Summary, encode_png};
use crate::{
    error::{Error, Result},
    geometry::{Grid, SlideSize},
};

/// A4 in landscape, at 150 dpi.
const PAGE_SIZE: (i32, i32) = (1754, 1240);
const MARGIN: i32 = 44;
const HEADER_HEIGHT: i32 = 130;
const PANEL_GAP: i32 = 20;
/// Below each panel, for its caption and scale bar.
const CAPTION_HEIGHT: i32 = 44;
const MAX_FRAGMENT_LABELS: usize = 200;

/// Where the slide goes on the page: once with the masks, and once with the cells or unmarked.
pub struct OverviewLayout {
    /// The slide's image must be on this grid.
    pub grid: Grid,
    is_side_by_side: bool,
}

impl OverviewLayout {
    pub fn new(slide: SlideSize) -> Self {
        let width = PAGE_SIZE.0 - 3 * MARGIN - sidebar::WIDTH;
        let height = PAGE_SIZE.1 - HEADER_HEIGHT - MARGIN;
        let size = slide.to_f64();
        let fit = |width: i32, height: i32| {
            (f64::from(width) / size.width).min(f64::from(height - CAPTION_HEIGHT) / size.height)
        };
        let (side_by_side, stacked) =
            (fit((width - PANEL_GAP) / 2, height), fit(width, (height - PANEL_GAP) / 2));
        let scale = side_by_side.max(stacked);
        let size = (size * scale.min(1.0)).to_i32();
        Self {
            grid: Grid::with_size(slide, size.width, size.height),
            is_side_by_side: side_by_side >= stacked,
        }
    }

    /// The PNG file of a complete `result`. `slide_jpeg` shows the slide on `self.grid`.
    pub fn render(&self, result: &SlideResult, title: &str, slide_jpeg: &[u8]) -> Result<Vec<u8>> {
        let summary =
            result.summary.as_ref().ok_or_else(|| Error::internal("the result has no summary"))?;
        let slide = image::load_from_memory(slide_jpeg).map_err(Error::internal)?.into_rgb8();
        let mut page = Page::new(PAGE_SIZE.0 as u32, PAGE_SIZE.1 as u32)?;
        draw_header(&mut page, title, summary);

        let origin = (MARGIN, HEADER_HEIGHT);
        let panel = self.draw_layers(slide.clone(), result, &[Layer::Tissue, Layer::Artefacts])?;
        self.place_panel(&mut page, origin, &panel, "Masks", summary);
        self.label_fragments(&mut page, origin, summary);
        let origin = match self.is_side_by_side {
            true => (origin.0 + self.grid.size.width + PANEL_GAP, origin.1),
            false => (origin.0, origin.1 + self.grid.size.height + CAPTION_HEIGHT + PANEL_GAP),
        };
        let caption = if summary.measures.cells.is_some() { "Cells" } else { "Slide" };
        let mut panel = self.draw_layers(slide.clone(), result, &[Layer::Cells])?;
        // The density map's square bins would hide the tissue's shape.
        let glass = result.masks.tissue.resample_to(self.grid).dilate(1).inverse();
        for (y, (start, end)) in glass.iter_runs() {
            for (x, y) in (start..end).map(|x| (x as u32, y as u32)) {
                panel.put_pixel(x, y, *slide.get_pixel(x, y));
            }
        }
        let panel = self.draw_layers(panel, result, &[Layer::Hotspots])?;
        self.place_panel(&mut page, origin, &panel, caption, summary);
        let x = PAGE_SIZE.0 - MARGIN - sidebar::WIDTH;
        Sidebar { page: &mut page, x, y: HEADER_HEIGHT }.draw(result, summary)?;
        Ok(encode_png(&page.pixels)?)
    }

    fn draw_layers(
        &self,
        mut panel: RgbImage,
        result: &SlideResult,
        layers: &[Layer],
    ) -> Result<RgbImage> {
        let (query, available) =
            (ResultQuery::default(), Layer::list_for_options(&result.header.options));
        for layer in layers.iter().filter(|layer| available.contains(layer)) {
            layer.draw_onto(&mut panel, result, &query, self.grid, self.grid.bounds())?;
        }
        Ok(panel)
    }

    fn place_panel(
        &self,
        page: &mut Page,
        (x, y): (i32, i32),
        panel: &RgbImage,
        caption: &str,
        summary: &Summary,
    ) {
        let (width, height) = self.grid.size.to_tuple();
        page.fill((x - 1, y - 1), (width + 2, height + 2), [150; 3]);
        imageops::replace(&mut page.pixels, panel, x.into(), y.into());

        let mpp = self.grid.step.x * summary.slide.mpp_x;
        let microns = select_scale_length(f64::from(width.clamp(40, 600)) / 3.0 * mpp);
        let label = match microns {
            1000.0.. => format!("{} mm", microns / 1000.0),
            _ => format!("{microns} µm"),
        };
        let (bar_width, baseline) = ((microns / mpp).round() as i32, y + height + 28);
        page.fill((x, baseline - 10), (bar_width, 6), BLACK);
        page.draw_text((x + bar_width + 10, baseline), 100, &label, 22.0, BLACK);
        if width > bar_width + 200 {
            let caption_width = page.measure_text(caption, 22.0);
            page.draw_text((x + width - caption_width, baseline), width, caption, 22.0, BLACK);
        }
    }

    fn label_fragments(&self, page: &mut Page, (x, y): (i32, i32), summary: &Summary) {
        let fragments = summary.fragments.as_deref().unwrap_or_default();
        if !(2..=MAX_FRAGMENT_LABELS).contains(&fragments.len()) {
            return;
        }
        for fragment in fragments {
            let [x0, y0, x1, y1] = fragment.bounds;
            let centre =
                self.grid.point_from_slide(((x0 + x1) / 2.0, (y0 + y1) / 2.0).into()).to_i32();
            let label = fragment.id.to_string();
            let width = page.measure_text(&label, 17.0);
            let (x, y) = (x + centre.x - width / 2, y + centre.y);
            page.fill((x - 3, y - 9), (width + 6, 17), WHITE);
            page.draw_text((x, y + 5), width, &label, 17.0, BLACK);
        }
    }
}

fn draw_header(page: &mut Page, title: &str, summary: &Summary) {
    let width = PAGE_SIZE.0 - 2 * MARGIN;
    page.draw_text((MARGIN, 72), width, title, 42.0, BLACK);
    let models: Vec<_> =
        summary.models.values().map(|model| format!("{} · ", model.name)).collect();
    let details = format!(
        "{} x {} px at {:.3} µm/px · {}Lamella {} · For research, not diagnosis",
        summary.slide.width,
        summary.slide.height,
        summary.slide.mpp,
        models.concat(),
        summary.lamella_version,
    );
    page.draw_text((MARGIN, 106), width, &details, 22.0, [90; 3]);
}

/// The largest of 1, 2 and 5 times a power of ten that is at most `max_microns`, and at least 1.
fn select_scale_length(max_microns: f64) -> f64 {
    let power = 10f64.powi(max_microns.max(1.0).log10() as i32);
    [5.0, 2.0]
        .map(|factor| factor * power)
        .into_iter()
        .find(|length| *length <= max_microns)
        .unwrap_or(power)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scale_bar_has_a_round_length() {
        assert_eq!(
            [0.3, 19.0, 20.0, 740.0, 1999.0].map(select_scale_length),
            [1.0, 10.0, 20.0, 500.0, 1000.0]
        );
    }
}
