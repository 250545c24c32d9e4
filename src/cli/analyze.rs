//! `lamella analyze`.

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use indicatif::HumanDuration;

use super::{Progress, StallTimeout, listen_for_stop_signal};
use crate::{
    analysis::Options,
    batch::{BatchRunner, ExportSettings, SlideOutput, SlideReport, collect_slides, read_manifest},
    error::{Error, Result},
    model::EngineSettings,
    results::{Export, Geometry, ResultQuery},
};

#[derive(clap::Args)]
pub struct Analyze {
    /// Slides, or directories to search for slides; each may be an s3:// URL
    #[arg(value_name = "SLIDE", required_unless_present = "manifest")]
    slides: Vec<PathBuf>,

    /// A CSV sample sheet with the columns slide, sample_id, any option, and your own; paths are relative to it
    #[arg(long, value_name = "SHEET", conflicts_with = "slides")]
    manifest: Option<PathBuf>,

    /// The output directory, for the tables and a subdirectory for each slide
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// Files to write besides summary.json, overview.png and the GeoJSON files
    #[arg(long, value_name = "FILE", value_enum, value_delimiter = ',')]
    export: Vec<Export>,

    /// The shape of each cell in the exports
    #[arg(long, value_enum, default_value_t)]
    geometry: Geometry,

    #[command(flatten)]
    stall_timeout: StallTimeout,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    engine: EngineSettings,
}

impl Analyze {
    pub async fn run(self) -> Result<()> {
        self.options.validate(&self.engine.catalog())?;
        let files = match &self.manifest {
            Some(sheet) => read_manifest(sheet)?,
            None => collect_slides(&self.slides)?,
        };
        let runner = BatchRunner::start(
            EngineSettings { slide_count: Some(files.len()), ..self.engine },
            self.stall_timeout.to_duration(),
            self.out,
            ExportSettings {
                extra_files: self.export,
                query: ResultQuery { geometry: self.geometry, ..ResultQuery::default() },
            },
        )
        .await?;
        let mut entries = Vec::new();
        for file in &files {
            entries.extend(runner.split_into_scenes(file, &self.options).await);
        }
        let (mut failure_count, start_time, stop_signal) =
            (0, Instant::now(), listen_for_stop_signal()?);
        let run_slides = async {
            for (index, entry) in entries.iter().enumerate() {
                let slide = entry.path.display();
                let progress = Progress::new(match index {
                    0 => slide.to_string(),
                    _ => {
                        let time_left = start_time
                            .elapsed()
                            .mul_f64((entries.len() - index) as f64 / index as f64);
                        format!(
                            "{} of {}, {} left: {slide}",
                            index + 1,
                            entries.len(),
                            HumanDuration(time_left)
                        )
                    }
                });
                let SlideReport { outcome, keeps_earlier_row } = runner
                    .run_slide(entry, &self.options, move |fraction| progress.set(fraction))
                    .await?;
                match outcome {
                    Ok(output) => print_summary(&entry.path, &output),
                    Err(error) => {
                        let note = if keeps_earlier_row {
                            " (the row and the files of its earlier run are kept)"
                        } else {
                            ""
                        };
                        eprintln!("error: {slide}: {error}{note}");
                        failure_count += 1;
                    }
                }
            }
            Ok(())
        };
        let outcome = tokio::select! {
            outcome = run_slides => outcome,
            Err(error) = runner.flush_tables_periodically() => Err(error),
            () = stop_signal => Err(Error::invalid("interrupted; the same command resumes the analysis")),
        };
        let method_count = runner.flush_tables()?;
        if method_count > 1 {
            eprintln!(
                "warning: counts.csv holds rows of {method_count} different methods; compare rows with the same `method`"
            );
        }
        outcome?;
        match failure_count {
            0 => Ok(()),
            _ => Err(Error::invalid(format!(
                "{failure_count} of {} slides failed; counts.csv has a row for each",
                entries.len()
            ))),
        }
    }
}

fn print_summary(slide: &Path, output: &SlideOutput) {
    let SlideOutput { summary, directory, archive } = output;
    if let Some(archive) = archive {
        eprintln!(
            "note: {}: an earlier run had exports that these tasks lack; its files are now in {}",
            slide.display(),
            archive.display()
        );
    }
    let measures = &summary.measures;
    let cells = measures.cells.as_ref().map(|cells| format!("{} cells in ", cells.count));
    let artefacts = measures
        .artefacts
        .as_ref()
        .map(|artefacts| format!(", {:.2} mm² of it artefact", artefacts.area_mm2));
    let percent = measures.positivity.as_ref().and_then(|positivity| positivity.all.percent);
    let positivity = percent.map(|percent| format!(", {percent:.1}% of cells positive"));
    println!(
        "{}: {}{:.2} mm² of tissue{}{}; see {}",
        slide.display(),
        cells.unwrap_or_default(),
        measures.tissue.area_mm2,
        artefacts.unwrap_or_default(),
        positivity.unwrap_or_default(),
        directory.display()
    );
    summary
        .warnings
        .iter()
        .for_each(|warning| eprintln!("warning: {}: {warning}", slide.display()));
}
