//! The overview's column of text: the verdict, the main figures and the legend.

use super::page::{BLACK, Color, Page, WHITE};
use crate::{
    error::Result,
    results::{
        Layer, SlideResult, Summary,
        overlay::{COLOR_RAMP, MAX_DENSITY, interpolate_color},
        quality::Verdict,
    },
};

pub const WIDTH: i32 = 440;
const TEXT_SIZE: f32 = 23.0;
const LINE_HEIGHT: i32 = 30;
const MAX_LEGEND_CLASSES: usize = 8;

pub struct Sidebar<'a> {
    pub page: &'a mut Page,
    pub x: i32,
    /// The baseline of the last line.
    pub y: i32,
}

impl Sidebar<'_> {
    pub fn draw(&mut self, result: &SlideResult, summary: &Summary) -> Result<()> {
        self.draw_verdict(summary);
        self.draw_figures(summary);
        self.draw_legend(result, summary)
    }

    fn draw_verdict(&mut self, summary: &Summary) {
        let (label, color) = match summary.quality.as_ref().map(|quality| quality.verdict) {
            Some(Verdict::Pass) => ("PASS", [0, 120, 70]),
            Some(Verdict::Review) => ("REVIEW", [190, 105, 0]),
            Some(Verdict::Rescan) => ("RESCAN", [185, 30, 30]),
            None => ("Quality not assessed", [110; 3]),
        };
        self.page.fill((self.x, self.y), (WIDTH, 64), color);
        self.page.draw_text((self.x + 18, self.y + 46), WIDTH, label, 44.0, WHITE);
        self.y += 68;
        let Some(quality) = &summary.quality else { return };
        for reason in &quality.reasons {
            self.draw_row(&reason.message, "");
        }
        self.draw_row("Usable tissue", &format!("{:.1}%", quality.usable_fraction * 100.0));
        if !quality.not_assessed.is_empty() {
            let names: Vec<_> = quality.not_assessed.iter().map(ToString::to_string).collect();
            self.draw_row("Not assessed", &names.join(", "));
        }
    }

    fn draw_figures(&mut self, summary: &Summary) {
        let measures = &summary.measures;
        self.draw_heading(if summary.regions.is_empty() {
            "Figures"
        } else {
            "Figures, in the region"
        });
        self.draw_row("Tissue", &format_area(measures.tissue.area_mm2));
        let rows = [
            ("Fragments", summary.fragments.as_ref().map(|fragments| fragments.len().to_string())),
            ("Clean tissue", measures.clean.as_ref().map(|clean| format_area(clean.area_mm2))),
            ("Cells", measures.cells.as_ref().map(|cells| format_count(cells.count))),
            (
                "Cells per mm²",
                (measures.cells.as_ref())
                    .and_then(|cells| Some(format_count(cells.per_mm2?.round() as u64))),
            ),
            (
                "Cells in clean tissue",
                measures.clean.as_ref().and_then(|clean| clean.count).map(format_count),
            ),
            (
                "Positive cells",
                (measures.positivity.as_ref())
                    .and_then(|positivity| Some(format!("{:.1}%", positivity.all.percent?))),
            ),
        ];
        for (label, value) in rows {
            value.into_iter().for_each(|value| self.draw_row(label, &value));
        }
    }

    fn draw_legend(&mut self, result: &SlideResult, summary: &Summary) -> Result<()> {
        self.draw_heading("Legend");
        self.draw_swatch(Layer::Tissue.get_classes(result)?[0].color, "tissue outline", "");
        if let Some(artefacts) = &summary.measures.artefacts {
            let classes = Layer::Artefacts.get_classes(result)?;
            let visible =
                classes.iter().zip(&result.masks.artefacts).filter(|(_, mask)| !mask.is_empty());
            for (class, _) in visible.take(MAX_LEGEND_CLASSES) {
                let area_mm2 = artefacts.by_class.get(&class.name).copied().unwrap_or_default();
                self.draw_swatch(
                    class.color,
                    &class.name,
                    &format!("{} on tissue", format_area(area_mm2)),
                );
            }
        }
        if summary.measures.cells.is_some() {
            self.draw_heading("Cells per mm²");
            for x in 0..WIDTH {
                let color = interpolate_color(&COLOR_RAMP, x as f32 / WIDTH as f32);
                self.page.fill((self.x + x, self.y + 16), (1, 20), color);
            }
            self.y += LINE_HEIGHT;
            self.draw_row("0", &format!("{} and more", format_count(MAX_DENSITY as u64)));
        }
        Ok(())
    }

    fn draw_heading(&mut self, text: &str) {
        self.y += 52;
        self.page.draw_text((self.x, self.y), WIDTH, text, 28.0, BLACK);
        self.page.fill((self.x, self.y + 8), (WIDTH, 1), [150; 3]);
        self.y += 6;
    }

    fn draw_row(&mut self, label: &str, value: &str) {
        self.draw_indented_row(0, label, value);
    }

    fn draw_swatch(&mut self, color: Color, label: &str, value: &str) {
        self.draw_indented_row(30, label, value);
        self.page.fill((self.x, self.y - 17), (20, 20), color);
    }

    fn draw_indented_row(&mut self, indent: i32, label: &str, value: &str) {
        self.y += LINE_HEIGHT;
        let value_offset = WIDTH - self.page.measure_text(value, TEXT_SIZE);
        self.page.draw_text(
            (self.x + indent, self.y),
            value_offset - indent,
            label,
            TEXT_SIZE,
            BLACK,
        );
        self.page.draw_text((self.x + value_offset, self.y), WIDTH, value, TEXT_SIZE, BLACK);
    }
}

fn format_area(area_mm2: f64) -> String {
    format!("{area_mm2:.*} mm²", if area_mm2 < 1.0 { 3 } else { 2 })
}

fn format_count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", format_count(count / 1000), count % 1000),
    }
}
