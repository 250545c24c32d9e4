//! The cluster's interface in a build without the `cluster` feature.

use std::{path::Path, time::Duration};

use super::ClusterSettings;
use crate::{
    error::{Error, Result},
    model::EngineSettings,
};

pub enum ClusterClient {}

impl ClusterClient {
    pub async fn connect(_: ClusterSettings) -> Result<Self> {
        Err(create_disabled_error())
    }

    pub async fn run_workflow(&self, _: &str) -> Error {
        match *self {}
    }

    pub fn cancel_workflow(&self, _: &str, _: Duration) {
        match *self {}
    }
}

pub async fn run_worker(
    _: ClusterSettings,
    _: &Path,
    _: EngineSettings,
    _: Duration,
    _: impl Future<Output = ()>,
) -> Result<()> {
    Err(create_disabled_error())
}

fn create_disabled_error() -> Error {
    Error::invalid(
        "this build cannot join a cluster; use the package, or build with `--features cluster`",
    )
}
