//! The parent's end of one subprocess. Dropping it, or a request in progress, kills the subprocess.

use std::{
    env,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use futures::{SinkExt, StreamExt};
use tokio::{
    process::{Child, ChildStdin, ChildStdout, Command},
    time::{sleep, timeout},
};
use tokio_util::{
    bytes::{Bytes, BytesMut},
    codec::{FramedRead, FramedWrite, LengthDelimitedCodec},
};

use super::{
    ImageRequest, ResultIdentity, SlideDescription,
    protocol::{Request, Response, create_codec},
};
use crate::{
    analysis::Options,
    error::{Error, ErrorKind, Result},
    model::EngineSettings,
    pipeline::{PipelineEvent, WorkDirectory, WorkItem, Workload},
    results::Summary,
    storage::SlideLocation,
};

/// The hidden subcommand that runs [`super::serve_requests`].
pub const SUBPROCESS_COMMAND: &str = "subprocess";
const TIMEOUT_TICK: Duration = Duration::from_millis(250);

pub struct SubprocessClient {
    /// `None` during a request, and after one that did not complete.
    connection: Option<Connection>,
}

impl SubprocessClient {
    pub(super) fn spawn(stall_timeout: Duration) -> Result<Self> {
        // After an upgrade the path is gone, but the link still leads to this executable.
        let executable = env::current_exe()
            .ok()
            .filter(|path| path.exists())
            .unwrap_or_else(|| PathBuf::from("/proc/self/exe"));
        let mut child = Command::new(executable)
            .arg(SUBPROCESS_COMMAND)
            .env_remove("LAMELLA_TOKEN")
            .env_remove("LAMELLA_READ_TOKEN")
            .env_remove("LAMELLA_WEBHOOK_SECRET")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C then reaches only the parent, which does not mistake it for a crash.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (stdin, stdout) =
            pipes.ok_or_else(|| Error::internal("the subprocess has no pipes"))?;
        let (requests, responses) =
            (FramedWrite::new(stdin, create_codec()), FramedRead::new(stdout, create_codec()));
        Ok(Self { connection: Some(Connection { child, requests, responses, stall_timeout }) })
    }

    pub(super) fn is_usable(&mut self) -> bool {
        self.connection
            .as_mut()
            .is_some_and(|connection| matches!(connection.child.try_wait(), Ok(None)))
    }

    pub(super) async fn start_engine(&mut self, settings: &EngineSettings) -> Result<()> {
        self.send_request(Request::StartEngine(settings.clone()), |_| {}).await.map(drop)
    }

    /// Fails if a model cannot be used.
    pub async fn warm_up(&mut self) -> Result<()> {
        self.send_request(Request::WarmUp, |_| {}).await.map(drop)
    }

    pub async fn get_version(&mut self, slide: SlideLocation) -> Result<String> {
        match self.send_request(Request::GetVersion(slide), |_| {}).await? {
            Response::Version(version) => Ok(version),
            _ => Err(create_protocol_error()),
        }
    }

    pub async fn count_scenes(&mut self, slide: SlideLocation) -> Result<usize> {
        match self.send_request(Request::CountScenes(slide), |_| {}).await? {
            Response::SceneCount(count) => Ok(count),
            _ => Err(create_protocol_error()),
        }
    }

    pub async fn describe_slide(&mut self, slide: SlideLocation) -> Result<SlideDescription> {
        match self.send_request(Request::DescribeSlide(slide), |_| {}).await? {
            Response::Description(description) => Ok(description),
            _ => Err(create_protocol_error()),
        }
    }

    /// Returns a JPEG file.
    pub async fn render_image(
        &mut self,
        slide: SlideLocation,
        version: String,
        image: ImageRequest,
    ) -> Result<Vec<u8>> {
        self.send_request(Request::RenderImage { slide, version, image }, |_| {}).await?;
        let mut connection = self.connection.take().ok_or_else(create_protocol_error)?;
        let jpeg = connection.receive_frame().await?;
        self.connection = Some(connection);
        Ok(jpeg.into())
    }

    pub async fn detect_fluorescence(
        &mut self,
        slide: SlideLocation,
        version: String,
    ) -> Result<bool> {
        match self.send_request(Request::DetectFluorescence { slide, version }, |_| {}).await? {
            Response::IsFluorescence(is_fluorescence) => Ok(is_fluorescence),
            _ => Err(create_protocol_error()),
        }
    }

    /// Opens the slide and the models.
    pub async fn prepare(
        &mut self,
        slide: SlideLocation,
        options: Options,
    ) -> Result<ResultIdentity> {
        match self.send_request(Request::Prepare(slide, Box::new(options)), |_| {}).await? {
            Response::Prepared(identity) => Ok(identity),
            _ => Err(create_protocol_error()),
        }
    }

    /// Becomes the only writer of `result_file`, and returns whether the result is complete.
    pub async fn open_result(&mut self, result_file: &Path) -> Result<bool> {
        match self.send_request(Request::OpenResult(result_file.to_owned()), |_| {}).await? {
            Response::ResultOpened { is_complete } => Ok(is_complete),
            _ => Err(create_protocol_error()),
        }
    }

    pub async fn distribute(&mut self, directory: WorkDirectory) -> Result<()> {
        self.send_request(Request::Distribute(directory), |_| {}).await.map(drop)
    }

    pub async fn run(&mut self, handle_event: impl FnMut(PipelineEvent)) -> Result<Summary> {
        match self.send_request(Request::Run, handle_event).await? {
            Response::Summary(summary) => Ok(*summary),
            _ => Err(create_protocol_error()),
        }
    }

    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    pub async fn run_work_item(
        &mut self,
        directory: WorkDirectory,
        item: WorkItem,
    ) -> Result<Workload> {
        match self.send_request(Request::RunWorkItem(directory, item), |_| {}).await? {
            Response::Workload(workload) => Ok(workload),
            _ => Err(create_protocol_error()),
        }
    }

    async fn send_request(
        &mut self,
        request: Request,
        mut handle_event: impl FnMut(PipelineEvent),
    ) -> Result<Response> {
        let mut connection = self.connection.take().ok_or_else(create_protocol_error)?;
        connection.send_frame(serde_json::to_vec(&request)?.into()).await?;
        loop {
            let outcome = match serde_json::from_slice(&connection.receive_frame().await?)? {
                Response::Event(event) => {
                    handle_event(event);
                    continue;
                }
                Response::Error(error) => Err(error),
                response => Ok(response),
            };
            self.connection = Some(connection);
            return outcome;
        }
    }
}

struct Connection {
    child: Child,
    requests: FramedWrite<ChildStdin, LengthDelimitedCodec>,
    responses: FramedRead<ChildStdout, LengthDelimitedCodec>,
    stall_timeout: Duration,
}

impl Connection {
    async fn send_frame(&mut self, frame: Bytes) -> Result<()> {
        match run_with_timeout(self.stall_timeout, self.requests.send(frame)).await? {
            Ok(()) => Ok(()),
            Err(_) => Err(self.create_crash_error().await),
        }
    }

    async fn receive_frame(&mut self) -> Result<BytesMut> {
        match run_with_timeout(self.stall_timeout, self.responses.next()).await? {
            Some(Ok(frame)) => Ok(frame),
            _ => Err(self.create_crash_error().await),
        }
    }

    async fn create_crash_error(&mut self) -> Error {
        let status = match timeout(Duration::from_secs(1), self.child.wait()).await {
            Ok(Ok(status)) => status.to_string(),
            _ => "no status".to_owned(),
        };
        Error::new(
            ErrorKind::Crashed,
            format!(
                "the process that reads the slide ended ({status}); the file may be damaged, or memory ran out"
            ),
        )
    }
}

/// Counts ticks instead of reading the clock, so time during which this process is suspended does not count.
async fn run_with_timeout<T>(
    stall_timeout: Duration,
    future: impl Future<Output = T>,
) -> Result<T> {
    let expire = async {
        for _ in 0..stall_timeout.div_duration_f64(TIMEOUT_TICK).ceil() as u64 {
            sleep(TIMEOUT_TICK).await;
        }
    };
    tokio::select! {
        biased;
        output = future => Ok(output),
        () = expire => Err(Error::new(ErrorKind::Timeout, format!(
            "the analysis made no progress for {} s (--stall-timeout) and was stopped; check the slide's storage and the machine's load, and try again",
            stall_timeout.as_secs()
        ))),
    }
}

fn create_protocol_error() -> Error {
    Error::internal("the subprocess sent an unexpected response")
}
