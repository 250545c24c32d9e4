//! Stores a result, and provides every view of it: statistics, exports and overlays.

mod classification;
mod columns;
mod compartments;
mod directory;
mod distributions;
mod export;
mod fragments;
mod header;
mod hotspots;
mod layer;
mod overlay;
mod overview;
mod positivity;
mod quality;
mod query;
mod reader;
mod stain_family;
mod staining;
mod statistics;
mod store;
mod summary;
mod writer_lock;

pub use self::{
    classification::TableClassifier,
    columns::CellRow,
    directory::ResultDirectory,
    export::Export,
    header::Header,
    layer::{Layer, LayerDescription},
    overlay::encode_png,
    overview::OverviewLayout,
    query::{Geometry, QueryParameters, ResultQuery},
    reader::SlideResult,
    statistics::{RegionStatistics, StatisticsCalculator},
    store::{ResultStore, SideColumns},
    summary::{FORMAT_VERSION, ModelRecord, SlideSummary, Summary, Timings},
    writer_lock::WriterLock,
};
