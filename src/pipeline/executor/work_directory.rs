//! The shared directory in which workers leave one job's masks and cells for the server.
//!
//! Each file appears atomically and is immutable, so an item may safely run twice. Only the server
//! writes to SQLite, whose locks a network file system may not honour.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    analysis::Options,
    error::{Error, ErrorKind, Result},
    pipeline::{Pipeline, cache_key::Environment},
    storage::SlideLocation,
    util::write_durably,
};

const MANIFEST_FILE: &str = "manifest.json";
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Kept in the directory, so that Temporal never receives a slide's path or region.
#[derive(Serialize, Deserialize)]
pub struct JobManifest {
    pub slide: SlideLocation,
    pub options: Options,
    pub(super) environment: Environment,
}

impl JobManifest {
    /// Checks that a worker's `pipeline` gives the result that the server's would.
    pub fn check_compatible(&self, pipeline: &Pipeline<'_>) -> Result<()> {
        match pipeline.get_environment().describe_difference(&self.environment) {
            Some(difference) => {
                Err(Error::new(ErrorKind::Conflict, format!("{difference} from the server's")))
            }
            None => Ok(()),
        }
    }
}

/// One activity of a workflow. Temporal's histories store these variant names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WorkItem {
    #[serde(rename = "Survey")]
    Masks,
    #[serde(rename = "Share")]
    Shard(usize),
}

impl WorkItem {
    fn get_file_name(self) -> String {
        match self {
            Self::Masks => "masks".to_owned(),
            Self::Shard(index) => format!("shard-{index}"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkDirectory(PathBuf);

impl WorkDirectory {
    pub fn new(data_directory: &Path, workflow_id: &str) -> Self {
        Self(Self::get_parent(data_directory).join(workflow_id))
    }

    /// The directory that holds all work directories.
    pub fn get_parent(data_directory: &Path) -> PathBuf {
        data_directory.join("cluster")
    }

    pub fn read_manifest(&self) -> Result<JobManifest> {
        let json = fs::read(self.0.join(MANIFEST_FILE)).map_err(|error| {
            Error::new(ErrorKind::Conflict, format!(
                "it cannot read the job ({error}); give it the server's data directory as --data, and run it as the same user"
            ))
        })?;
        Ok(serde_json::from_slice(&json)?)
    }

    pub(super) fn create(&self, manifest: &JobManifest) -> Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        Ok(write_durably(&self.0.join(MANIFEST_FILE), &serde_json::to_vec(manifest)?)?)
    }

    pub(super) fn has_output(&self, item: WorkItem) -> bool {
        self.0.join(item.get_file_name()).exists()
    }

    /// Durable, because Temporal does not repeat an activity that has completed.
    pub(super) fn write_output(&self, item: WorkItem, output: &impl Serialize) -> Result<()> {
        Ok(write_durably(&self.0.join(item.get_file_name()), &postcard::to_vec(output)?)?)
    }

    pub(super) fn read_output<T: DeserializeOwned>(&self, item: WorkItem) -> Result<T> {
        Ok(postcard::from_bytes(&fs::read(self.0.join(item.get_file_name()))?)?)
    }

    /// Calls `handle` with each item whose output appears, and with `None` after each poll.
    pub(super) fn wait_for_outputs(
        &self,
        mut items: BTreeSet<WorkItem>,
        mut handle: impl FnMut(Option<WorkItem>) -> Result<()>,
    ) -> Result<()> {
        loop {
            let file_names: HashSet<_> = fs::read_dir(&self.0)?
                .flatten()
                .filter_map(|entry| entry.file_name().into_string().ok())
                .collect();
            for item in items.extract_if(.., |item| file_names.contains(&item.get_file_name())) {
                handle(Some(item))?;
            }
            if items.is_empty() {
                return Ok(());
            }
            handle(None)?;
            thread::sleep(POLL_INTERVAL);
        }
    }
}
