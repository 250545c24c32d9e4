//! `lamella dataset`.

use std::path::PathBuf;

use crate::{
    dataset::DatasetExporter,
    error::{Error, Result},
};

#[derive(clap::Args)]
pub struct MakeDataset {
    /// Slides, each with annotations from QuPath (GeoJSON), ASAP or Aperio (XML)
    #[arg(value_name = "SLIDE", required = true)]
    slides: Vec<PathBuf>,

    #[command(flatten)]
    exporter: DatasetExporter,
}

impl MakeDataset {
    pub fn run(self) -> Result<()> {
        self.exporter.validate(self.slides.len())?;
        for (index, slide) in self.slides.iter().enumerate() {
            let name = slide.display();
            let report = (self.exporter.export_slide(slide, index, self.slides.len()))
                .map_err(|error| Error::new(error.kind, format!("{name}: {error}")))?;
            let classes: Vec<_> = report
                .class_counts
                .iter()
                .map(|(class, count)| format!("{count} {class}"))
                .collect();
            println!("{name}: {} images from {}", report.image_count, classes.join(", "));
            if report.held_out_count > 0 {
                println!("{name}: {} of them are in the split test", report.held_out_count);
            }
            if report.has_lines {
                eprintln!(
                    "warning: {name}: lines were left out; training needs points, boxes or outlines"
                );
            }
        }
        Ok(())
    }
}
