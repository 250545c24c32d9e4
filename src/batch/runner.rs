//! Analyses the slides of a batch one after another, and writes their files.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use strum::VariantArray;
use tokio::{
    task::{JoinSet, block_in_place, spawn_blocking},
    time::sleep,
};

use super::{
    BatchEntry,
    columns::TableKind,
    output_directory::SlideDirectory,
    output_tables::OutputTables,
    overview::Overview,
    records::{Record, create_records},
};
use crate::{
    analysis::Options,
    annotation::Region,
    error::{Error, Result},
    jobs::{JobHost, JobRunner, JobStatus, RowOutcome},
    model::EngineSettings,
    pipeline::PipelineEvent,
    results::{Export, Layer, ResultQuery, SlideResult, Summary},
    storage::{SlideLocation, join_path},
    subprocess::{ReaderPool, ResultIdentity},
    util::{files::remove_if_exists, lock, write_atomically},
};

const DEFAULT_EXPORTS: [Export; 5] = [
    Export::CellsGeoJson,
    Export::ArtefactsGeoJson,
    Export::TissueGeoJson,
    Export::HotspotsGeoJson,
    Export::CompartmentsGeoJson,
];
const SUMMARY_FILE: &str = "summary.json";
const OVERVIEW_FILE: &str = "overview.png";
const MIN_FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// The tables are rewritten whole, so the interval grows with the time that this takes.
const FLUSH_IDLE_FACTOR: u32 = 50;

pub struct ExportSettings {
    /// Besides the GeoJSON files.
    pub extra_files: Vec<Export>,
    pub query: ResultQuery,
}

pub struct SlideOutput {
    pub summary: Summary,
    pub directory: PathBuf,
    /// Where an earlier run's files were moved, if it had exports that this one lacks.
    pub archive: Option<PathBuf>,
}

pub struct SlideReport {
    pub outcome: Result<SlideOutput>,
    /// The slide failed, and keeps the row and the files of an earlier run.
    pub keeps_earlier_row: bool,
}

pub struct BatchRunner {
    runner: JobRunner,
    readers: ReaderPool,
    output_directory: PathBuf,
    exports: ExportSettings,
    tables: Mutex<OutputTables>,
}

impl BatchRunner {
    pub async fn start(
        engine: EngineSettings,
        stall_timeout: Duration,
        output_directory: PathBuf,
        exports: ExportSettings,
    ) -> Result<Self> {
        let (runner, readers) =
            (JobRunner::new(engine, stall_timeout, 1)?, ReaderPool::new(stall_timeout)?);
        readers.warm_up().await?;
        // A runtime or a device that is unusable fails the command, not each slide.
        drop(runner.subprocesses.acquire().await?);
        fs::create_dir_all(&output_directory).map_err(|error| {
            Error::invalid(format!(
                "--out {} cannot be created: {error}",
                output_directory.display()
            ))
        })?;
        let tables = Mutex::new(OutputTables::open(output_directory.clone())?);
        Ok(Self { runner, readers, output_directory, exports, tables })
    }

    /// A file with several scenes gives an entry for each, unless its `scene` is set.
    pub async fn split_into_scenes(
        &self,
        entry: &BatchEntry,
        options: &Options,
    ) -> Vec<BatchEntry> {
        let count_scenes = async {
            self.readers.count_scenes(SlideLocation::resolve_unrestricted(&entry.path)?).await
        };
        let scenes = match options.scene {
            _ if entry.row.overrides.has_scene() => return vec![entry.clone()],
            Some(scene) => scene as usize..scene as usize + 1,
            None => match count_scenes.await {
                Ok(scene_count @ 2..) => 0..scene_count,
                _ => return vec![entry.clone()],
            },
        };
        let create_entry = |scene| {
            let mut entry = entry.clone();
            entry.row.overrides = entry.row.overrides.with_scene(scene);
            entry
        };
        scenes.map(create_entry).collect()
    }

    /// Writes the rows that are pending. Returns how many methods the table holds.
    pub fn flush_tables(&self) -> Result<usize> {
        block_in_place(|| lock(&self.tables).flush())
    }

    pub async fn flush_tables_periodically(&self) -> Result<!> {
        loop {
            let start_time = Instant::now();
            self.flush_tables()?;
            sleep(MIN_FLUSH_INTERVAL.max(start_time.elapsed() * FLUSH_IDLE_FACTOR)).await;
        }
    }

    pub async fn run_slide(
        &self,
        entry: &BatchEntry,
        options: &Options,
        report_progress: impl FnMut(f64) + Send,
    ) -> Result<SlideReport> {
        let location = match &*entry.row.slide {
            "" => Err(Error::invalid("its `slide` is empty")),
            _ => SlideLocation::resolve_unrestricted(&entry.path),
        };
        let version = match location.clone() {
            Ok(location) => self.readers.get_version(location).await.unwrap_or_default(),
            Err(_) => String::new(),
        };
        let path = entry.get_absolute_path();
        let create_rows = |kind, outcome: &RowOutcome| {
            let mut records = create_records(kind, outcome)?;
            records.iter_mut().for_each(|record| record.set("path", path.display()));
            Ok::<_, Error>(records)
        };
        let create_row = |outcome: &RowOutcome| {
            let mut row = create_rows(TableKind::Counts, outcome)?.remove(0);
            row.set("slide_version", &version);
            Ok::<_, Error>(row)
        };
        let mut row_outcome = RowOutcome {
            row: entry.row.clone(),
            job_id: None,
            status: JobStatus::Failed,
            error: None,
            summary_json: None,
        };
        let probe = create_row(&row_outcome)?;
        let earlier_row = lock(&self.tables).take_earlier_row(&probe);

        let outcome = async {
            let host = BatchHost {
                runner: self,
                entry,
                location: location?,
                earlier_row: earlier_row.as_ref(),
                output: None,
                report_progress,
            };
            let directory = entry.sheet_directory.as_deref().unwrap_or(Path::new(""));
            let read_region = |path: &str| {
                Region::from_file(&join_path(directory, &path.replace('\\', "/")).to_string_lossy())
                    .map_err(Error::invalid)
            };
            self.analyse_slide(&entry.row.overrides.apply(options, read_region)?, host).await
        };
        let outcome = outcome.await;
        // A failure replaces a finished row only if the slide's content has changed.
        let is_current =
            |row: &Record| version.is_empty() || ["", &version].contains(&row.get("slide_version"));
        if outcome.is_err()
            && earlier_row
                .as_ref()
                .is_some_and(|row| row.get("status") == "done" && is_current(row))
        {
            return Ok(SlideReport { outcome, keeps_earlier_row: true });
        }
        match &outcome {
            Ok(output) => {
                (row_outcome.status, row_outcome.summary_json) =
                    (JobStatus::Done, Some(serde_json::to_string(&output.summary)?))
            }
            Err(error) => row_outcome.error = Some(error.to_string()),
        }
        let (mut row, regions) =
            (create_row(&row_outcome)?, create_rows(TableKind::Regions, &row_outcome)?);
        if let Ok(output) = &outcome {
            row.set("folder", output.directory.file_name().unwrap_or_default().display());
        }
        lock(&self.tables).add_rows(
            row,
            regions,
            earlier_row.as_ref(),
            entry.sheet_directory.is_some(),
        );
        Ok(SlideReport { outcome, keeps_earlier_row: false })
    }

    async fn analyse_slide(
        &self,
        options: &Options,
        mut host: BatchHost<'_, impl FnMut(f64) + Send>,
    ) -> Result<SlideOutput> {
        // It uses the core that is idle while the models load. Dropping the set aborts it.
        let mut overview = JoinSet::new();
        overview.spawn(Overview::render(
            self.readers.clone(),
            host.location.clone().select_image(options.scene, options.plane),
        ));
        let summary = self.runner.run_job(options, &mut host).await?;
        let (directory, key) =
            host.output.ok_or_else(|| Error::internal("the job has no result"))?;
        let overview = overview.join_all().await.remove(0)?;

        let result = Arc::new(SlideResult::open(&directory.results.get_path(&key))?);
        // Unlike a layer that the tasks lack, a query that the cells cannot answer is an error.
        if summary.measures.cells.is_some() {
            Layer::Cells.check_query(&result, &self.exports.query)?;
        }
        // A file that an earlier run exported is written again, so that no two files disagree.
        let is_stored = |export: &Export| directory.path.join(export.file_name()).exists();
        let (exports, unavailable): (Vec<&Export>, Vec<_>) = (Export::VARIANTS.iter())
            .filter(|export| {
                DEFAULT_EXPORTS.contains(export)
                    || self.exports.extra_files.contains(export)
                    || is_stored(export)
            })
            .partition(|export| export.layer().check_query(&result, &self.exports.query).is_ok());
        let file_names = [SUMMARY_FILE, OVERVIEW_FILE]
            .into_iter()
            .chain(Export::VARIANTS.iter().map(|export| export.file_name()));
        let archive = unavailable
            .into_iter()
            .any(is_stored)
            .then(|| directory.archive_files(file_names))
            .transpose()?;

        // The summary is removed first and written last, so a directory that has one is complete.
        let summary_file = directory.path.join(SUMMARY_FILE);
        remove_if_exists(&summary_file)?;
        let (overview_result, overview_file) =
            (Arc::clone(&result), directory.path.join(OVERVIEW_FILE));
        let overview_task =
            spawn_blocking(move || overview.write(&overview_result, &overview_file));
        let export_outcome = exports.into_iter().try_for_each(|export| {
            write_atomically(&directory.path.join(export.file_name()), |writer| {
                export.write(&result, &self.exports.query, writer)
            })
        });
        overview_task.await?.and(export_outcome)?;
        write_atomically(&summary_file, |writer| {
            writeln!(writer, "{}", serde_json::to_string_pretty(&summary)?)
        })?;
        if archive.is_none() {
            directory.remove_other_results(&key)?;
        }
        Ok(SlideOutput { summary, directory: directory.path, archive })
    }
}

struct BatchHost<'a, F> {
    runner: &'a BatchRunner,
    entry: &'a BatchEntry,
    location: SlideLocation,
    earlier_row: Option<&'a Record>,
    /// The slide's directory and the result's key, once the job has been prepared.
    output: Option<(SlideDirectory, String)>,
    report_progress: F,
}

impl<F: FnMut(f64) + Send> JobHost for BatchHost<'_, F> {
    fn locate_slide(&self) -> impl Future<Output = Result<SlideLocation>> + Send {
        std::future::ready(Ok(self.location.clone()))
    }

    async fn attach_result(
        &mut self,
        location: &SlideLocation,
        identity: &ResultIdentity,
    ) -> Result<PathBuf> {
        // Releases an earlier attempt's lock.
        self.output = None;
        let BatchEntry { path, row, .. } = self.entry;
        let slide = if path.file_name().is_some() { path } else { &location.path };
        let scene = row.overrides.get_scene().map(|scene| format!("-scene-{scene}"));
        let repeat = (row.repeat > 0).then(|| format!("-repeat-{}", row.repeat));
        let variant: String = scene.into_iter().chain(repeat).collect();
        let directory = block_in_place(|| {
            SlideDirectory::claim(&self.runner.output_directory, slide, &variant, self.earlier_row)
        })?;
        let (directory, key) = self.output.insert((directory, identity.cache_key.clone()));
        Ok(directory.results.get_path(key))
    }

    fn handle_event(&mut self, event: PipelineEvent) {
        if let PipelineEvent::Progress(fraction) = event {
            (self.report_progress)(fraction);
        }
    }
}
