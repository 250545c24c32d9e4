//! Lamella finds cells, artefacts and tissue in whole-slide images.
//!
//! Each module depends only on those declared before it; see `docs/architecture.md`.

mod error;

#[macro_use]
mod util;

mod geometry;

mod storage;

mod annotation;

mod slide;

mod model;

mod analysis;

mod results;

mod pipeline;

mod subprocess;

mod cluster;

mod jobs;

mod batch;

mod review;

mod dataset;

mod evaluation;

mod http;

mod cli;

pub use cli::main;
