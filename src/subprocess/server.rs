//! The subprocess's end: handles one request at a time.

use std::{
    cell::OnceCell,
    io::{self, Write},
    os::fd::AsFd,
    sync::{LazyLock, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use futures::StreamExt;
use rustix::process::{Signal, getpid, kill_process};
use tokio::net::unix::pipe;
use tokio_util::{
    bytes::{Bytes, BytesMut},
    codec::{Encoder, FramedRead},
};

use super::{
    ResultIdentity,
    protocol::{Request, Response, create_codec},
    slide_access::{OpenSlides, compute_version, detect_fluorescence, render_image},
};
use crate::{
    analysis::Options,
    error::{Error, ErrorKind, Result},
    model::Engine,
    pipeline::{
        BlockExecutor, DistributedExecutor, LocalExecutor, Pipeline, PipelineEvent, WorkDirectory,
        WorkItem, Workload, run_work_item,
    },
    results::{ResultStore, WriterLock},
    slide,
    storage::{self, SlideLocation},
    util::lock,
};

const MIN_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);

/// Handles requests from standard input until the parent closes it.
pub fn serve_requests() -> Result<()> {
    let (sender, frames) = mpsc::channel();
    thread::spawn(move || {
        let _ = forward_frames(&sender);
        // Even in the middle of a job: after `kill -9` of the parent, nothing else stops this process.
        kill_process(getpid(), Signal::KILL)
    });
    storage::set_heartbeat(send_heartbeat);
    let engine = OnceCell::new();
    let mut server = Server { engine: &engine, job: None, slides: OpenSlides::default() };
    for frame in frames {
        if let Err(error) = server.handle_request(serde_json::from_slice(&frame)?) {
            server.job = None;
            send_response(&Response::Error(error))?;
        }
    }
    Ok(())
}

struct Server<'a> {
    engine: &'a OnceCell<Engine>,
    job: Option<PreparedJob<'a>>,
    slides: OpenSlides,
}

struct PreparedJob<'a> {
    slide: SlideLocation,
    pipeline: Pipeline<'a>,
    executor: Box<dyn BlockExecutor>,
    result: Option<(ResultStore, WriterLock)>,
}

impl<'a> Server<'a> {
    fn handle_request(&mut self, request: Request) -> Result<()> {
        let response = match request {
            Request::GetVersion(slide) => Response::Version(compute_version(&slide)?),
            Request::CountScenes(slide) => Response::SceneCount(slide::count_scenes(&slide)?),
            Request::DescribeSlide(slide) => Response::Description(self.slides.describe(&slide)?),
            Request::RenderImage { slide, version, image } => {
                let jpeg = render_image(self.slides.open(&slide, version)?, image, send_heartbeat)?;
                send_response(&Response::Image)?;
                return send_frame(jpeg.into());
            }
            Request::DetectFluorescence { slide, version } => {
                Response::IsFluorescence(detect_fluorescence(self.slides.open(&slide, version)?)?)
            }
            Request::StartEngine(settings) => {
                let engine = Engine::start(&settings)?;
                self.engine.get_or_init(|| engine);
                Response::Done
            }
            Request::WarmUp => {
                self.get_engine()?.warm_up()?;
                Response::Done
            }
            Request::Prepare(slide, options) => {
                self.job = None;
                let (pipeline, slide_version) = self.prepare_pipeline(&slide, *options)?;
                let identity =
                    ResultIdentity { cache_key: pipeline.compute_cache_key(), slide_version };
                self.job = Some(PreparedJob {
                    slide,
                    pipeline,
                    executor: Box::new(LocalExecutor),
                    result: None,
                });
                Response::Prepared(identity)
            }
            Request::OpenResult(path) => {
                let job = self.job.as_mut().ok_or_else(create_sequence_error)?;
                let writer_lock = WriterLock::acquire(&path, send_heartbeat)?;
                let (store, _) =
                    job.result.insert((ResultStore::create_or_resume(&path)?, writer_lock));
                Response::ResultOpened { is_complete: store.summary()?.is_some() }
            }
            Request::Distribute(directory) => {
                let job = self.job.as_mut().ok_or_else(create_sequence_error)?;
                job.executor = Box::new(DistributedExecutor::create(
                    directory,
                    job.slide.clone(),
                    &job.pipeline,
                )?);
                Response::Done
            }
            Request::Run => {
                let job = self.job.take().ok_or_else(create_sequence_error)?;
                let (store, _writer_lock) = job.result.ok_or_else(create_sequence_error)?;
                let summary = job.pipeline.run(store, &*job.executor)?.summary;
                Response::Summary(Box::new(summary.ok_or_else(create_sequence_error)?))
            }
            Request::RunWorkItem(directory, item) => {
                Response::Workload(self.run_work_item(&directory, item)?)
            }
        };
        send_response(&response)
    }

    fn get_engine(&self) -> Result<&'a Engine> {
        self.engine.get().ok_or_else(create_sequence_error)
    }

    /// Also returns the slide's version.
    fn prepare_pipeline(
        &mut self,
        slide: &SlideLocation,
        options: Options,
    ) -> Result<(Pipeline<'a>, String)> {
        self.slides = OpenSlides::default();
        storage::with_snapshot(|| {
            let version = compute_version(slide)?;
            Ok((Pipeline::prepare(self.get_engine()?, &slide.path, options, &send_event)?, version))
        })?
    }

    fn run_work_item(&mut self, directory: &WorkDirectory, item: WorkItem) -> Result<Workload> {
        let manifest = directory.read_manifest()?;
        let mut run = || {
            // The server has prepared the same job, so an error here is this worker's fault.
            let pipeline = self.prepare_pipeline(&manifest.slide, manifest.options.clone());
            let (pipeline, _) = pipeline.map_err(|error| match error.kind {
                ErrorKind::Unavailable => error,
                _ => Error::new(ErrorKind::Conflict, error),
            })?;
            manifest.check_compatible(&pipeline)?;
            run_work_item(&pipeline, directory, item)
        };
        // Temporal stores an error's message, and a path may identify a patient.
        let path = manifest.slide.path.display().to_string();
        run().map_err(|error| Error::new(error.kind, error.message.replace(&path, "the slide")))
    }
}

fn create_sequence_error() -> Error {
    Error::internal("the subprocess received a request out of sequence")
}

fn forward_frames(sender: &mpsc::Sender<BytesMut>) -> io::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let stdin = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
        let mut frames = FramedRead::new(stdin, create_codec());
        while let Some(frame) = frames.next().await {
            sender.send(frame?).map_err(io::Error::other)?;
        }
        Ok(())
    })
}

fn send_heartbeat() {
    send_event(PipelineEvent::Heartbeat);
}

fn send_event(event: PipelineEvent) {
    static LAST_HEARTBEAT: LazyLock<Mutex<Instant>> = LazyLock::new(|| Mutex::new(Instant::now()));
    if event == PipelineEvent::Heartbeat {
        let mut last_heartbeat = lock(&LAST_HEARTBEAT);
        if last_heartbeat.elapsed() < MIN_HEARTBEAT_INTERVAL {
            return;
        }
        *last_heartbeat = Instant::now();
    }
    // If the parent has exited, the thread that reads standard input ends this process.
    let _ = send_response(&Response::Event(event));
}

fn send_response(response: &Response) -> Result<()> {
    send_frame(serde_json::to_vec(response)?.into())
}

fn send_frame(payload: Bytes) -> Result<()> {
    let mut frame = BytesMut::new();
    create_codec().encode(payload, &mut frame)?;
    let mut stdout = io::stdout().lock();
    stdout.write_all(&frame)?;
    Ok(stdout.flush()?)
}
