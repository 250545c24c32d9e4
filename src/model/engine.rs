//! The hardware settings, and the cache of loaded networks.

use std::{
    num::NonZeroUsize,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use clap::builder::RangedU64ValueParser;
use lru::LruCache;
use serde::{Deserialize, Serialize};

use super::{
    Catalog, ModelError, Network, Task,
    backend::runtime,
    device::{Device, DeviceChoice, DeviceSelector},
};
use crate::util::lock;

const NETWORK_CACHE_CAPACITY: NonZeroUsize = NonZeroUsize::new(8).unwrap();
const CUDA_BATCH_SIZE: usize = 32;
/// The cost of a default job on the CPU, for its area of tissue.
const CORE_SECONDS_PER_MM2: f64 = 0.8;
/// The shipped model that tests whether CUDA works.
const PROBE_MODEL: &str = "nuclei";

#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Models and hardware")]
pub struct EngineSettings {
    /// A directory of model cards and ONNX files, which add to or replace the shipped ones
    #[arg(long, env = "LAMELLA_MODELS", value_name = "DIR")]
    pub models: Option<PathBuf>,

    /// The inference device
    #[arg(long, env = "LAMELLA_DEVICE", value_enum, default_value_t)]
    pub device: DeviceChoice,

    /// The indices of the GPUs to use with CUDA
    #[arg(
        long,
        env = "LAMELLA_GPUS",
        value_name = "N",
        value_delimiter = ',',
        default_value = "0"
    )]
    pub gpus: Vec<u8>,

    /// The number of analysis threads [default: one for each core]
    #[arg(long, env = "LAMELLA_THREADS", value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    pub threads: Option<usize>,

    /// The batch size, in tiles [default: 1 on the CPU, 32 on CUDA]
    #[arg(long, env = "LAMELLA_BATCH", value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=256))]
    pub batch: Option<usize>,

    /// A cluster's server only names the device that its workers have.
    #[arg(skip)]
    pub is_remote: bool,

    /// Of a run that then exits. It starts CUDA only if its work is large enough.
    #[arg(skip)]
    pub slide_count: Option<usize>,

    /// A server's data directory, which holds its saved classifiers.
    #[arg(skip)]
    pub data_directory: Option<PathBuf>,
}

impl EngineSettings {
    pub fn catalog(&self) -> Catalog {
        let classifier_directory =
            self.data_directory.as_ref().map(|path| path.join(Catalog::CLASSIFIER_DIRECTORY));
        Catalog { directory: self.models.clone(), classifier_directory }
    }
}

pub struct Engine {
    pub catalog: Catalog,
    pub threads: usize,
    settings: EngineSettings,
    selector: DeviceSelector,
    networks: Mutex<LruCache<String, Arc<Network>>>,
}

impl Engine {
    pub fn start(settings: &EngineSettings) -> Result<Self, ModelError> {
        runtime::get_environment()?;
        let (gpus, is_assumed) =
            (settings.gpus.clone(), settings.is_remote && settings.device == DeviceChoice::Cuda);
        let probe = move || if is_assumed { Ok(()) } else { probe_cuda(&gpus) };
        let core_count = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let engine = Self {
            catalog: settings.catalog(),
            threads: settings.threads.unwrap_or(core_count),
            settings: settings.clone(),
            selector: DeviceSelector::new(settings.device, Box::new(probe)),
            networks: Mutex::new(LruCache::new(NETWORK_CACHE_CAPACITY)),
        };
        let can_use_cuda = settings.device != DeviceChoice::Cpu && check_cuda_provider().is_ok();
        if settings.slide_count.is_none() || !can_use_cuda {
            engine.get_device()?;
        }
        Ok(engine)
    }

    /// Waits for CUDA to start, unless the device has been selected.
    pub fn get_device(&self) -> Result<Device, ModelError> {
        self.selector.select_device(f64::INFINITY)
    }

    /// On a run's first slide, selects the device by the area that `measure_area` returns, in mm².
    /// CUDA starts meanwhile, if `max_area_mm2` could need it.
    pub fn select_device<E: From<ModelError>>(
        &self,
        max_area_mm2: f64,
        measure_area: impl FnOnce() -> Result<f64, E>,
    ) -> Result<Device, E> {
        if !self.selector.is_pending() {
            return Ok(self.get_device()?);
        }
        let slide_count = self.settings.slide_count.unwrap_or(1) as f64;
        let seconds_per_mm2 = CORE_SECONDS_PER_MM2 * slide_count / self.threads as f64;
        self.selector.start_cuda(max_area_mm2 * seconds_per_mm2);
        Ok(self.selector.select_device(measure_area()? * seconds_per_mm2)?)
    }

    /// Loads the current files of model `name`, or returns the cached network if they are unchanged.
    pub fn load_network(&self, name: &str, task: Task) -> Result<Arc<Network>, ModelError> {
        self.catalog.card_for(name, task)?;
        let device = self.get_device()?;
        let file = self.catalog.file(name, device)?;
        let has_gpus = device == Device::Cuda && !self.settings.is_remote;
        let (gpus, default_batch_size) =
            if has_gpus { (&self.settings.gpus[..], CUDA_BATCH_SIZE) } else { (&[][..], 1) };
        let batch_size = self.settings.batch.unwrap_or(default_batch_size);
        let key = file.fingerprint();
        if let Some(network) = lock(&self.networks).get(&key) {
            return Ok(Arc::clone(network));
        }
        // The lock is released, so that a job's models load concurrently.
        let network = Arc::new(Network::load(file, gpus, batch_size)?);
        lock(&self.networks).put(key, Arc::clone(&network));
        Ok(network)
    }

    /// Loads every model, so that no job waits for one. A user's invalid model is logged, and fails
    /// only the jobs that use it.
    pub fn warm_up(&self) -> Result<(), ModelError> {
        for name in self.catalog.list_names()? {
            match self.catalog.card(&name).and_then(|card| self.load_network(&name, card.task)) {
                Err(error) if self.catalog.find_user_card(&name)?.is_some() => {
                    tracing::error!("{error}")
                }
                outcome => drop(outcome?),
            }
        }
        Ok(())
    }
}

fn check_cuda_provider() -> Result<(), String> {
    use ort::ep::ExecutionProvider;
    match ort::ep::CUDA::is_available().map_err(|error| error.to_string())? {
        true => Ok(()),
        false => Err("this build of ONNX Runtime has no CUDA provider".to_owned()),
    }
}

/// Only an inference reveals a missing driver, a missing cuDNN or an unsupported GPU.
fn probe_cuda(gpus: &[u8]) -> Result<(), String> {
    check_cuda_provider()?;
    let shipped = Catalog::default().file(PROBE_MODEL, Device::Cuda);
    match shipped.and_then(|file| Network::load(file, gpus, 1)) {
        Ok(_) => Ok(()),
        Err(ModelError::Inference { reason, .. }) => Err(reason),
        Err(other) => Err(other.to_string()),
    }
}
