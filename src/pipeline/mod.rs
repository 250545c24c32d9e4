//! The stages of an analysis, shared by the server, the command line, the cluster and evaluation.

mod cache_key;
mod cells_stage;
mod executor;
mod report;

use std::{
    panic::resume_unwind,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
    time::Instant,
};

use serde::{Deserialize, Serialize};

pub use self::executor::{
    BlockExecutor, DistributedExecutor, LocalExecutor, WorkDirectory, WorkItem, Workload,
    run_work_item,
};
use self::report::to_seconds;
use crate::{
    analysis::{
        BlockAnalyzer, Context, DetectionPlan, Options, SlideMasks, TissueStage,
        normalize_for_slide, select_analyzers,
    },
    error::{Error, Result},
    geometry::PixelSize,
    model::{Classifier, Device, Engine, Network, Task},
    results::{ResultStore, SlideResult, Timings},
    slide::{self, Slide},
};

/// The fraction of the progress bar that the masks take.
const MASKS_FRACTION: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PipelineEvent {
    /// The pipeline has not stalled.
    Heartbeat,
    /// The fraction that is done and stored, from 0 to 1.
    Progress(f64),
    /// The result can be opened, and its overlays drawn.
    MasksStored,
}

/// Receives events from any thread.
pub type EventSink<'a> = &'a (dyn Fn(PipelineEvent) + Sync);

/// An open slide with its validated options and loaded models.
pub struct Pipeline<'a> {
    engine: &'a Engine,
    device: Device,
    emit: EventSink<'a>,
    send_heartbeat: Box<dyn Fn() + Sync + 'a>,
    path: PathBuf,
    fingerprint: String,
    slide: Slide,
    pixel_size: PixelSize,
    options: Options,
    /// Computed early, if the choice of the device needed it.
    tissue: Mutex<Option<TissueStage>>,
    detector: Option<Arc<Network>>,
    segmenter: Option<Arc<Network>>,
    compartments: Option<Arc<Network>>,
    classifier: Option<Classifier>,
    analyzers: Vec<Box<dyn BlockAnalyzer>>,
}

impl<'a> Pipeline<'a> {
    pub fn prepare(
        engine: &'a Engine,
        path: &Path,
        mut options: Options,
        emit: EventSink<'a>,
    ) -> Result<Self> {
        options.tasks.sort();
        options.tasks.dedup();
        let fingerprint = slide::hash_content(path, &|| emit(PipelineEvent::Heartbeat))?;
        let slide = Slide::open_image(path, options.get_selection())?;
        let origin = slide.metadata.origin.to_array();
        options.region = options.region.map(|region| region.align_to(origin));
        let pixel_size = options.validate_for_slide(
            slide.metadata.size,
            slide.metadata.pixel_size,
            &engine.catalog,
        )?;
        let context = Context {
            slide: &slide,
            pixel_size,
            options: &options,
            thread_count: engine.threads,
            send_heartbeat: &|| emit(PipelineEvent::Heartbeat),
        };
        let mut tissue = None;
        let to_mm2 = |area| pixel_size.square_millimetres(area);
        let device = engine.select_device(to_mm2(slide.bounds().area()), || -> Result<_> {
            Ok(to_mm2(tissue.insert(TissueStage::compute(context)?).get_area()))
        })?;
        let load_model = |name, task| -> Result<_> {
            Ok(normalize_for_slide(context, &engine.load_network(name, task)?)?)
        };
        let load_network =
            |task| options.get_model_name(task).map(|name| load_model(name, task)).transpose();
        let (detector, segmenter) = thread::scope(|scope| {
            let detector = scope.spawn(|| load_network(Task::Detect));
            let segmenter = load_network(Task::Segment);
            (detector.join().unwrap_or_else(|panic| resume_unwind(panic)), segmenter)
        });
        let (detector, segmenter) = (detector?, segmenter?);
        let compartments = options
            .compartments
            .as_deref()
            .map(|name| load_model(name, Task::Segment))
            .transpose()?;
        let classifier =
            options.classifier.as_deref().map(|name| engine.catalog.load_classifier(name));
        let classifier = classifier.transpose()?;
        if let (Some(classifier), Some(Network { file, .. })) = (&classifier, detector.as_deref()) {
            let hashes = [file.sha256.clone()].into();
            classifier.check_detector(&file.name, &hashes, file.card.output.features)?;
        }
        let [detector_card, segmenter_card] =
            [&detector, &segmenter].map(|network| network.as_deref().map(Network::card));
        Ok(Self {
            analyzers: select_analyzers(pixel_size, detector_card, segmenter_card),
            send_heartbeat: Box::new(move || emit(PipelineEvent::Heartbeat)),
            path: path.to_owned(),
            tissue: Mutex::new(tissue),
            engine,
            device,
            emit,
            fingerprint,
            slide,
            pixel_size,
            options,
            detector,
            segmenter,
            compartments,
            classifier,
        })
    }

    /// Computes whatever `store` still lacks.
    pub fn run(&self, store: ResultStore, executor: &dyn BlockExecutor) -> Result<SlideResult> {
        if store.summary()?.is_some() {
            return SlideResult::read(store);
        }
        let start_time = Instant::now();
        let mut timings = Timings { threads: self.engine.threads, ..Timings::default() };
        let mut masks = match store.masks()? {
            Some(masks) => masks,
            None => {
                let masks = executor.compute_masks(self)?;
                store.put_header(&self.create_header(&masks)?)?;
                store.put_masks(&masks)?;
                masks
            }
        };
        self.check_damage(&masks)?;
        timings.masks_s = to_seconds(start_time.elapsed());

        if self.detector.is_some() {
            store.commit()?;
            (self.emit)(PipelineEvent::MasksStored);
            self.plan_detection(&masks)
                .map_or(Ok(()), |plan| self.detect_cells(&plan, executor, &store, &mut timings))?;
            let quality = store.get_block_quality()?;
            masks.mark_unread(quality.damage.clone());
            self.check_damage(&masks)?;
            for analyzer in &self.analyzers {
                let mask = analyzer.build_artefact_mask(&quality, &masks);
                masks.artefacts.extend(mask);
            }
            store.put_masks(&masks)?;
        }
        self.check_slide_unchanged()?;
        let mut result = SlideResult::read(store)?;
        let summary = self.create_summary(&result, timings, start_time)?;
        result.finish(summary)?;
        Ok(result)
    }

    /// A file that is still being written would give a mixture of two slides.
    pub fn check_slide_unchanged(&self) -> Result<()> {
        if slide::hash_content(&self.path, &self.send_heartbeat)? == self.fingerprint {
            return Ok(());
        }
        Err(Error::invalid(
            "the slide changed while it was being analysed; analyse it again once it is complete",
        ))
    }

    pub fn get_context(&self) -> Context<'_> {
        Context {
            slide: &self.slide,
            pixel_size: self.pixel_size,
            options: &self.options,
            thread_count: self.engine.threads,
            send_heartbeat: &*self.send_heartbeat,
        }
    }

    fn plan_detection<'s>(&'s self, masks: &'s SlideMasks) -> Option<DetectionPlan<'s>> {
        Some(DetectionPlan::new(
            self.get_context(),
            self.detector.as_ref()?,
            &self.analyzers,
            &masks.tissue,
        ))
    }

    fn check_damage(&self, masks: &SlideMasks) -> Result<()> {
        let region = self.options.region.as_ref().map(|region| {
            region.get_union(self.slide.metadata.size).rasterize_touched(masks.tissue.grid)
        });
        Ok(masks.check_damage(region.as_ref(), self.pixel_size)?)
    }
}
