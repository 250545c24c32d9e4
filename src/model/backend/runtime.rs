//! Finds and loads ONNX Runtime, once for the process.

use std::{
    env,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use ort::{environment::Environment, logging::LogLevel};

use crate::model::ModelError;

const LIBRARY: &str = "libonnxruntime.so";

static ENVIRONMENT: LazyLock<Result<Environment, String>> = LazyLock::new(|| {
    let builder = ort::init_from(find_library()).map_err(|error| error.to_string())?;
    let environment = builder
        .with_name("lamella")
        .with_telemetry(false)
        .build()
        .map_err(|error| error.to_string())?;
    // Its errors are returned as values, and reported with the model's name.
    environment.set_log_level(LogLevel::Fatal);
    Ok(environment)
});

pub fn get_environment() -> Result<&'static Environment, ModelError> {
    ENVIRONMENT.as_ref().map_err(|reason| ModelError::NoRuntime(reason.clone()))
}

pub fn runtime_version() -> Result<String, ModelError> {
    get_environment()?;
    // The library reports no version through `ort`, but the file name contains it.
    let file = find_library().canonicalize().unwrap_or_default();
    let version =
        file.to_str().and_then(|file| file.rsplit_once(".so.")).map(|(_, version)| version);
    Ok(version.unwrap_or(ort::info()).to_owned())
}

/// The sample slide, which is installed under the same prefix as the library.
pub fn find_sample_slide() -> Option<PathBuf> {
    let path = find_library().parent()?.parent()?.join("share/lamella/samples/sample.svs");
    path.exists().then_some(path)
}

/// Searches `LAMELLA_ONNXRUNTIME`, the package's `lib`, the build's directory and the system's path.
fn find_library() -> PathBuf {
    if let Some(path) = env::var_os("LAMELLA_ONNXRUNTIME") {
        return path.into();
    }
    let packaged =
        env::current_exe().ok().and_then(|program| Some(program.parent()?.parent()?.join("lib")));
    let directories =
        packaged.into_iter().chain([Path::new(env!("LAMELLA_NATIVE_DIR")).to_owned()]);
    directories
        .map(|directory| directory.join(LIBRARY))
        .find(|path| path.is_absolute() && path.exists())
        .unwrap_or_else(|| LIBRARY.into())
}
