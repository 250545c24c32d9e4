//! The messages between a parent and its subprocess: JSON in length-delimited frames.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokio_util::codec::LengthDelimitedCodec;

use crate::{
    analysis::Options,
    error::Error,
    geometry::{Grid, GridBox, PixelSize, SlideSize},
    model::EngineSettings,
    pipeline::{PipelineEvent, WorkDirectory, WorkItem, Workload},
    results::Summary,
    storage::SlideLocation,
};

/// Above the largest region and the largest summary.
const MAX_FRAME_BYTES: usize = 256 << 20;

pub(super) fn create_codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_codec()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlideDescription {
    pub size: SlideSize,
    pub origin: [u32; 2],
    pub pixel_size: Option<PixelSize>,
    /// Changes when the slide's files do.
    pub version: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResultIdentity {
    pub cache_key: String,
    pub slide_version: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ImageRequest {
    pub grid: Grid,
    pub area: GridBox,
}

impl ImageRequest {
    pub fn for_whole_slide(slide_size: SlideSize, max_side: u32) -> Self {
        let grid = Grid::with_max_side(slide_size, max_side);
        Self { grid, area: grid.bounds() }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    GetVersion(SlideLocation),
    CountScenes(SlideLocation),
    DescribeSlide(SlideLocation),
    /// `version` is from the slide's description, and selects an open handle.
    RenderImage {
        slide: SlideLocation,
        version: String,
        image: ImageRequest,
    },
    DetectFluorescence {
        slide: SlideLocation,
        version: String,
    },
    /// Loads the runtime and selects the device. The requests below need it.
    StartEngine(EngineSettings),
    /// Loads every model now, instead of each at its first use.
    WarmUp,
    Prepare(SlideLocation, Box<Options>),
    /// Waits until no other process writes this result file, and locks it until `Run` ends.
    OpenResult(PathBuf),
    /// Makes `Run` collect its blocks from a cluster's workers.
    Distribute(WorkDirectory),
    Run,
    /// A cluster worker's only request.
    RunWorkItem(WorkDirectory, WorkItem),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Response {
    /// Any number of these precede the final response.
    Event(PipelineEvent),
    Done,
    Version(String),
    SceneCount(usize),
    Description(SlideDescription),
    /// The next frame is a JPEG file.
    Image,
    IsFluorescence(bool),
    Prepared(ResultIdentity),
    ResultOpened {
        is_complete: bool,
    },
    Summary(Box<Summary>),
    Workload(Workload),
    Error(Error),
}
