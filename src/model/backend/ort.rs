//! Inference through ONNX Runtime, for any number of threads.

use std::{borrow::Cow, path::Path, sync::Arc};

use ort::{
    environment::Environment,
    ep,
    session::{OutputSelector, RunOptions, Session, builder::SessionBuilder},
    value::{DynValue, PrimitiveTensorElementType, Tensor, TensorElementType},
};

use super::{
    InferenceBackend, InputTensor, InputValues, OutputTensor, ReadOutput, WindowSelection,
    candidate_filter, runtime,
};
use crate::{
    model::{ModelError, ModelFile, card::InputType, metadata::ExporterMetadata},
    util::Pool,
};

/// One batch is uploaded while the other runs.
const SESSIONS_PER_GPU: usize = 2;
const MARGINS_INPUT: &str = "margins";
const EXTERNAL_DATA_DIRECTORY_KEY: &str = "session.model_external_initializers_file_folder_path";

pub struct OrtBackend {
    file: Arc<ModelFile>,
    /// On the CPU each thread has a session, which scales better than one session on all cores.
    is_on_cpu: bool,
    has_filter: bool,
    /// Whether the graph's optional input `margins` is used. On a GPU it would give many shapes.
    has_margins: bool,
    sessions: Pool<Session>,
    output_names: Vec<String>,
    pub session_count: usize,
    /// The batch size, if the file fixes it.
    pub fixed_batch_size: Option<usize>,
}

impl OrtBackend {
    /// Uses the CPU if `gpus` is empty.
    pub fn load(file: Arc<ModelFile>, gpus: &[u8]) -> Result<Self, ModelError> {
        // On the CPU the grid is not copied, so the filter would only add work.
        let has_filter = !gpus.is_empty() && file.card.halo.is_some();
        Self::open(file, gpus, has_filter)
    }

    pub(in crate::model) fn open(
        file: Arc<ModelFile>,
        gpus: &[u8],
        has_filter: bool,
    ) -> Result<Self, ModelError> {
        let devices = match gpus {
            [] => vec![None],
            _ => gpus.repeat(SESSIONS_PER_GPU).into_iter().map(Some).collect(),
        };
        let sessions = devices
            .into_iter()
            .map(|gpu| open_session(&file, gpu, has_filter))
            .collect::<Result<Vec<_>, _>>()?;
        read_metadata(&sessions[0])
            .check_card(&file.card)
            .map_err(|reason| file.create_mismatch_error(reason))?;
        Ok(Self {
            output_names: select_outputs(&file, &sessions[0])?,
            fixed_batch_size: check_input(&file, &sessions[0])?,
            file,
            is_on_cpu: gpus.is_empty(),
            has_filter,
            has_margins: gpus.is_empty()
                && sessions[0]
                    .overridable_initializers()
                    .iter()
                    .any(|input| input.name() == MARGINS_INPUT),
            session_count: sessions.len(),
            sessions: Pool::new(sessions),
        })
    }

    fn create_selection_inputs(
        &self,
        selection: WindowSelection,
    ) -> ort::Result<Vec<(&str, DynValue)>> {
        let mut inputs = Vec::new();
        if self.has_filter {
            let min_logit = Tensor::from_array(((), vec![selection.min_logit]))?;
            inputs.push((candidate_filter::MIN_LOGIT, min_logit.into_dyn()));
        }
        if self.has_margins {
            let margins = Tensor::from_array(([4], selection.margins.map(i64::from).to_vec()))?;
            inputs.push((MARGINS_INPUT, margins.into_dyn()));
        }
        Ok(inputs)
    }

    fn run(
        &self,
        input: InputTensor,
        selection: WindowSelection,
        output_names: &[impl AsRef<str>],
        read_output: ReadOutput<'_>,
    ) -> Result<(), ModelError> {
        let mut session = match self.is_on_cpu {
            true => self
                .sessions
                .acquire_or_create(|| open_session(&self.file, None, self.has_filter))?,
            false => self.sessions.acquire(),
        };
        let values = self
            .create_selection_inputs(selection)
            .and_then(|inputs| run_session(&mut session, input, inputs, output_names));
        // Released before the output is read, or a GPU would be idle meanwhile.
        self.sessions.release(session);
        let values = values.map_err(|error| convert_error(&self.file, &error))?;
        let tensors = values.iter().map(extract_tensor).collect::<Result<Vec<_>, _>>();
        read_output(&tensors.map_err(|reason| self.file.create_mismatch_error(reason))?)
    }
}

impl InferenceBackend for OrtBackend {
    fn infer(&self, input: InputTensor, read_output: ReadOutput<'_>) -> Result<(), ModelError> {
        self.run(input, WindowSelection::ALL, &self.output_names, read_output)
    }

    fn can_crop(&self) -> bool {
        self.has_margins
    }

    fn infer_window(
        &self,
        input: InputTensor,
        selection: WindowSelection,
        read_output: ReadOutput<'_>,
    ) -> Result<(), ModelError> {
        match self.has_filter {
            true => self.run(input, selection, &candidate_filter::OUTPUTS, read_output),
            false => self.run(input, selection, &self.output_names, read_output),
        }
    }
}

/// Fetches only `output_names`. `other_inputs` follow the pixels.
pub fn run_session(
    session: &mut Session,
    input: InputTensor,
    other_inputs: Vec<(&str, DynValue)>,
    output_names: &[impl AsRef<str>],
) -> ort::Result<Vec<DynValue>> {
    let pixels = match input.values {
        InputValues::Uint8(values) => Tensor::from_array((input.shape, values))?.into_dyn(),
        InputValues::Float32(values) => Tensor::from_array((input.shape, values))?.into_dyn(),
    };
    let name = session.inputs()[0].name().to_owned();
    let inputs = Vec::from_iter([(name.as_str(), pixels)].into_iter().chain(other_inputs));
    let names = output_names.iter().map(AsRef::as_ref);
    let selector = names.clone().fold(OutputSelector::no_default(), OutputSelector::with);
    let options = RunOptions::new()?.with_outputs(selector);
    let mut outputs = session.run_with_options(inputs, &options)?;
    Ok(names.filter_map(|name| outputs.remove(name)).collect())
}

pub fn extract_tensor(value: &DynValue) -> Result<OutputTensor<'_>, String> {
    let values = match value.dtype().tensor_type() {
        Some(TensorElementType::Int64) => convert_values(value, |label: i64| label as f32),
        Some(TensorElementType::Int32) => convert_values(value, |label: i32| label as f32),
        Some(TensorElementType::Uint8) => convert_values(value, |label: u8| f32::from(label)),
        Some(TensorElementType::Bool) => convert_values(value, |label: bool| f32::from(label)),
        _ => value.try_extract_tensor::<f32>().map(|(_, values)| Cow::Borrowed(values)),
    };
    let values = values.map_err(|_| format!("its output is {}, not float32", value.dtype()))?;
    Ok(OutputTensor { shape: value.shape().iter().map(|&size| size as usize).collect(), values })
}

fn convert_values<T: PrimitiveTensorElementType + Copy>(
    value: &DynValue,
    convert: impl Fn(T) -> f32,
) -> ort::Result<Cow<'_, [f32]>> {
    Ok(value.try_extract_tensor::<T>()?.1.iter().copied().map(convert).collect())
}

/// A builder of a single-threaded session that resolves external weights against `directory`.
pub fn create_session_builder(
    environment: &Environment,
    directory: Option<&Path>,
) -> ort::Result<SessionBuilder> {
    let builder = Session::builder(environment)?.with_intra_threads(1)?.with_inter_threads(1)?;
    let Some(directory) = directory else { return Ok(builder) };
    Ok(builder.with_config_entry(EXTERNAL_DATA_DIRECTORY_KEY, directory.to_string_lossy())?)
}

pub fn read_metadata(session: &Session) -> ExporterMetadata {
    ExporterMetadata::parse(|key| session.metadata().ok()?.custom(key))
}

pub fn list_output_names(session: &Session) -> Vec<String> {
    session.outputs().iter().map(|output| output.name().to_owned()).collect()
}

/// The card's `names`, or else the file's first outputs.
fn select_outputs(file: &ModelFile, session: &Session) -> Result<Vec<String>, ModelError> {
    let (spec, mut available) = (&file.card.output, list_output_names(session));
    if let Some(name) = spec.names.iter().find(|name| !available.contains(name)) {
        return Err(file.create_mismatch_error(format!(
            "`names` has {name:?}, and its outputs are {available:?}"
        )));
    }
    available.truncate(spec.get_max_tensor_count());
    Ok(if spec.names.is_empty() { available } else { spec.names.clone() })
}

fn open_session(
    file: &ModelFile,
    gpu: Option<u8>,
    has_filter: bool,
) -> Result<Session, ModelError> {
    let environment = runtime::get_environment()?;
    let open = || -> ort::Result<Session> {
        let mut builder = create_session_builder(environment, file.directory.as_deref())?;
        // A memory pattern is planned for each input shape, and windows have many.
        builder = builder.with_memory_pattern(file.card.halo.is_none())?;
        if let Some(gpu) = gpu {
            // Without `error_on_failure`, a provider that fails to load silently falls back to the CPU.
            let provider =
                ep::CUDA::default().with_device_id(gpu.into()).build().error_on_failure();
            builder = builder.with_execution_providers([provider])?;
        }
        match has_filter {
            true => candidate_filter::open_session(
                &mut builder,
                &file.bytes,
                file.card.output.names.first(),
            ),
            false => builder.commit_from_memory(&file.bytes),
        }
    };
    open().map_err(|error| convert_error(file, &error))
}

/// Returns the batch size, if the file fixes it.
fn check_input(file: &ModelFile, session: &Session) -> Result<Option<usize>, ModelError> {
    let [input] = session.inputs() else {
        return Err(file
            .create_mismatch_error(format!("it has {} inputs, not one", session.inputs().len())));
    };
    let element = file.card.input.element;
    let expected_type = if element == InputType::Uint8 {
        TensorElementType::Uint8
    } else {
        TensorElementType::Float32
    };
    let expected_shape =
        file.card.input.layout.get_shape(1, euclid::Size2D::splat(file.card.tile as usize));
    let shape = input.dtype().tensor_shape().map(|shape| shape.to_vec()).unwrap_or_default();
    let is_compatible = input.dtype().tensor_type() == Some(expected_type)
        && shape.len() == 4
        && shape
            .iter()
            .zip(expected_shape)
            .skip(1)
            .all(|(&actual, expected)| actual < 0 || actual as usize == expected);
    if !is_compatible {
        return Err(file.create_mismatch_error(format!(
            "its input is {}, and the card says {element:?} {:?} for each tile",
            input.dtype(),
            &expected_shape[1..]
        )));
    }
    Ok((shape[0] > 0).then_some(shape[0] as usize))
}

fn convert_error(file: &ModelFile, error: &ort::Error) -> ModelError {
    ModelError::Inference { name: file.name.clone(), reason: error.to_string().trim().to_owned() }
}
