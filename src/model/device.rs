//! Chooses between the CPU and CUDA, which takes seconds to start.

use std::{
    sync::{Arc, LazyLock, OnceLock},
    thread,
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ModelError;

/// Work that takes less on the CPU is finished before CUDA has started.
const CUDA_START_SECONDS: f64 = 3.8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum DeviceChoice {
    /// CUDA if it works and the run is long enough to gain from it, and otherwise the CPU
    #[default]
    Auto,
    Cpu,
    Cuda,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    Cpu,
    Cuda,
}

/// Starts CUDA, or returns why it cannot be used.
type Probe = Box<dyn FnOnce() -> Result<(), String> + Send>;

/// The first selection holds for the life of the process, so that a run has one device.
pub(super) struct DeviceSelector {
    choice: DeviceChoice,
    probe: Arc<LazyLock<Result<(), String>, Probe>>,
    selection: OnceLock<Result<Device, String>>,
}

impl DeviceSelector {
    pub fn new(choice: DeviceChoice, probe: Probe) -> Self {
        Self { choice, probe: Arc::new(LazyLock::new(probe)), selection: OnceLock::new() }
    }

    pub fn is_pending(&self) -> bool {
        self.selection.get().is_none()
    }

    /// Starts CUDA in the background, unless work of `max_cpu_seconds` would not use it.
    pub fn start_cuda(&self, max_cpu_seconds: f64) {
        if !self.prefers_cpu(max_cpu_seconds) {
            let probe = Arc::clone(&self.probe);
            thread::spawn(move || LazyLock::force(&probe).is_ok());
        }
    }

    /// Waits for CUDA, unless the work is faster without it.
    pub fn select_device(&self, cpu_seconds: f64) -> Result<Device, ModelError> {
        let select = || match self.prefers_cpu(cpu_seconds) {
            true => Ok(Device::Cpu),
            false => match &**self.probe {
                Ok(()) => Ok(Device::Cuda),
                Err(reason) if self.choice == DeviceChoice::Cuda => Err(reason.clone()),
                Err(reason) => {
                    tracing::info!("using the CPU, because CUDA cannot be used: {reason}");
                    Ok(Device::Cpu)
                }
            },
        };
        self.selection.get_or_init(select).clone().map_err(ModelError::NoCuda)
    }

    fn prefers_cpu(&self, cpu_seconds: f64) -> bool {
        match self.choice {
            DeviceChoice::Auto => cpu_seconds < CUDA_START_SECONDS,
            choice => choice == DeviceChoice::Cpu,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn small_job_neither_starts_cuda_nor_waits_for_it() {
        let selector = DeviceSelector::new(DeviceChoice::Auto, Box::new(|| panic!("CUDA started")));
        selector.start_cuda(1.0);
        assert_eq!(selector.select_device(0.5).unwrap(), Device::Cpu);

        // A large scan with little tissue: the probe is still running at the selection.
        let ((started, has_started), (_release, is_released)) =
            (mpsc::channel(), mpsc::channel::<()>());
        let probe = move || {
            started.send(()).unwrap();
            is_released.recv().map_err(|error| error.to_string())
        };
        let selector = DeviceSelector::new(DeviceChoice::Auto, Box::new(probe));
        selector.start_cuda(100.0);
        has_started.recv().unwrap();
        assert_eq!(selector.select_device(0.5).unwrap(), Device::Cpu);
        assert_eq!(selector.select_device(f64::INFINITY).unwrap(), Device::Cpu);
    }

    #[test]
    fn cuda_is_used_if_it_works_and_only_auto_falls_back() {
        let select = |choice, outcome: Result<(), String>, cpu_seconds| {
            DeviceSelector::new(choice, Box::new(|| outcome)).select_device(cpu_seconds)
        };
        assert_eq!(select(DeviceChoice::Auto, Ok(()), 60.0).unwrap(), Device::Cuda);
        assert_eq!(select(DeviceChoice::Cuda, Ok(()), 0.1).unwrap(), Device::Cuda);
        assert_eq!(select(DeviceChoice::Auto, Err("no driver".into()), 60.0).unwrap(), Device::Cpu);
        let error = select(DeviceChoice::Cuda, Err("no driver".into()), 0.1).unwrap_err();
        assert!(error.to_string().contains("no driver"), "{error}");
    }
}
