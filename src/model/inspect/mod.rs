//! Drafts a card from an ONNX file's metadata and its output for a sample tile.

mod layout;

use std::{collections::BTreeMap, error::Error, path::Path};

use euclid::Size2D;
use ort::{session::Session, value::TensorElementType};

use self::layout::InferredOutput;
use super::{
    Card, Class, ModelError, ModelFile, Network, Output, OutputLayout, Precision, Task, Training,
    backend::{InputTensor, ort as backend, runtime},
    card::{Activation, FileSpec, InputLayout, InputSpec, InputType, Role},
    external_data::OnnxFile,
    halo::create_noise,
};
use crate::{
    geometry::{Grid, GridBox, GridPx, Mpp, PixelSize},
    slide::{Canvas, Slide},
};

const DEFAULT_TILE: usize = 256;
const MAX_TILE: usize = 2048;
const BACKGROUND_NAMES: [&str; 4] = ["background", "__background__", "_background_", "bg"];
/// The Okabe-Ito palette, which is distinguishable with colour blindness.
const COLORS: [[u8; 3]; 6] =
    [[0, 158, 115], [240, 228, 66], [0, 114, 178], [230, 159, 0], [86, 180, 233], [213, 94, 0]];

type DraftResult<T> = Result<T, Box<dyn Error>>;

pub struct Draft {
    /// The card, with `assumptions` as comments.
    pub text: String,
    /// What the file does not determine, and which keys to state.
    pub assumptions: Vec<String>,
}

/// `mpp` is the training scale, which no file records. `sample` defaults to the sample slide.
pub fn draft_card(path: &Path, mpp: Mpp, sample: Option<&Path>) -> Result<Draft, ModelError> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let (file, environment) = (OnnxFile::read(path)?, runtime::get_environment()?);
    let create_draft = || -> DraftResult<Draft> {
        if !mpp.is_plausible() {
            return Err(format!("--mpp must be from 0.05 to 40, not {}", mpp.0).into());
        }
        let mut session = backend::create_session_builder(environment, Some(&file.directory))?
            .commit_from_memory(&file.bytes)?;
        let mut assumptions = Vec::new();
        let (card, canvas) = infer_card(&mut session, &name, mpp, sample, &mut assumptions)?;
        let mut card = Card::parse(&toml::to_string(&card)?)?;
        let model_file = ModelFile {
            name: name.clone(),
            thresholds: card.files[&Precision::Fp32].thresholds.clone(),
            card: card.clone(),
            precision: Precision::Fp32,
            bytes: file.bytes.into(),
            directory: Some(file.directory),
            sha256: file.sha256,
        };
        let network = Network::load(model_file, &[], 1)?;
        network.run_tiles(&canvas, &[canvas.area.min], |_, _| {})?;
        // A graph with a fixed input size fails the measurement, and has no halo.
        if card.output.layout == OutputLayout::Grid
            && let Ok(Some(halo)) = network.measure_halo()
        {
            (card.halo, card.tile) = (Some(halo), card.tile.max(4 * halo).next_multiple_of(64));
        }
        let comments: String =
            assumptions.iter().map(|text| format!("# Check: {text}\n")).collect();
        Ok(Draft { text: comments + &toml::to_string(&card)?, assumptions })
    };
    create_draft()
        .map_err(|error| ModelError::Draft { path: path.to_owned(), reason: error.to_string() })
}

/// Also returns the sample tile.
fn infer_card(
    session: &mut Session,
    file_name: &str,
    mpp: Mpp,
    sample: Option<&Path>,
    assumptions: &mut Vec<String>,
) -> DraftResult<(Card, Canvas<GridPx>)> {
    let metadata = backend::read_metadata(session);
    let (mut input, batch_size, fixed_side) = infer_input(session)?;
    let side = fixed_side.or(metadata.image_side).unwrap_or(DEFAULT_TILE);
    if !(64..=MAX_TILE).contains(&side) {
        return Err(format!(
            "its input is {side} px a side, and `tile` must be from 64 to {MAX_TILE}"
        )
        .into());
    }
    let canvas = read_sample(sample, mpp, side as i32)?;
    let tensor = InputTensor::from_tiles(
        &input,
        &canvas,
        &[canvas.area.min],
        Size2D::splat(side),
        batch_size,
    );
    let output_names = backend::list_output_names(session);
    let values = backend::run_session(session, tensor, Vec::new(), &output_names)?;
    let tensors = values.iter().map(backend::extract_tensor).collect::<Result<Vec<_>, _>>()?;
    let InferredOutput { spec, channel_count } =
        layout::infer_output(&tensors, &output_names, &metadata, side, assumptions)?;

    if spec.layout == OutputLayout::Stardist && input.element == InputType::Float32 {
        input.percentiles = Some([1.0, 99.8]);
        assumptions.push("`percentiles` is StarDist's usual normalization; copy `prob` and `nms` from the model's thresholds.json to `thresholds` and `tile_nms_threshold`".to_owned());
    } else if input.element == InputType::Float32 && metadata.task.is_none() {
        assumptions.push("the input is assumed to be RGB from 0 to 1; otherwise state `mean` and `std`, `channel_order` or `percentiles`. timm and ImageNet encoders usually need `mean = [0.485, 0.456, 0.406]` and `std = [0.229, 0.224, 0.225]`".to_owned());
    }
    if !(1..=65).contains(&channel_count) {
        return Err(format!(
            "its output {:?} would have {channel_count} classes, and the limit is 64",
            tensors[0].shape
        )
        .into());
    }
    let has_names = metadata.class_names.len() == channel_count;
    if !has_names {
        assumptions.push("the file does not name its classes; state each `name`".to_owned());
    }
    let create_class = |index: usize| Class {
        name: if has_names {
            metadata.class_names[index].clone()
        } else {
            format!("class {index}")
        },
        color: COLORS[index % COLORS.len()],
    };
    let mut card = Card {
        task: spec.layout.get_task(),
        role: None,
        description: String::new(),
        mpp,
        mpp_tolerance: 0.0,
        tile: side as u32,
        halo: None,
        input,
        output: spec,
        classes: (0..channel_count).map(create_class).collect(),
        files: BTreeMap::new(),
        training: Training::default(),
    };
    let threshold = match (card.task, card.output.layout) {
        (Task::Segment, layout) => {
            let is_exclusive = layout == OutputLayout::LabelMap
                || card.output.activation == Activation::Softmax
                || Output::new(&card, side, &tensors[..1], 0).sums_to_one();
            assign_background_and_role(&mut card, is_exclusive, has_names, assumptions);
            // The most probable channel always reaches this, so the result is the argmax.
            if is_exclusive { (100.0 / channel_count as f32).floor() / 100.0 } else { 0.5 }
        }
        (_, OutputLayout::Stardist) => 0.5,
        _ => 0.25,
    };
    let thresholds = vec![threshold; card.classes.len()];
    card.files.insert(Precision::Fp32, FileSpec { path: file_name.to_owned(), thresholds });
    Ok((card, canvas))
}

/// Also returns the batch size, and the tile's side if the file fixes it.
fn infer_input(session: &Session) -> DraftResult<(InputSpec, usize, Option<usize>)> {
    let [input] = session.inputs() else {
        return Err(format!("it has {} inputs, not one", session.inputs().len()).into());
    };
    let value_type = input.dtype();
    let (layout, batch_size, side) = match value_type.tensor_shape().map(|shape| &shape[..]) {
        Some(&[batch_size, 3, height, width]) if height == width => {
            (InputLayout::Nchw, batch_size, height)
        }
        Some(&[batch_size, height, width, 3]) if height == width => {
            (InputLayout::Nhwc, batch_size, height)
        }
        _ => {
            return Err(
                format!("its input is {value_type}, not a batch of square RGB images").into()
            );
        }
    };
    let element = match value_type.tensor_type() {
        Some(TensorElementType::Uint8) => InputType::Uint8,
        Some(TensorElementType::Float32) => InputType::Float32,
        _ => return Err(format!("its input is {value_type}, not uint8 or float32").into()),
    };
    Ok((InputSpec::new(element, layout), batch_size.max(1) as usize, usize::try_from(side).ok()))
}

fn assign_background_and_role(
    card: &mut Card,
    is_exclusive: bool,
    has_names: bool,
    assumptions: &mut Vec<String>,
) {
    let is_background =
        |class: &Class| BACKGROUND_NAMES.contains(&class.name.to_lowercase().as_str());
    let is_classifier = card.output.layout == OutputLayout::PatchClasses;
    if is_classifier || card.has_compartment_classes() {
        card.role = Some(Role::Compartments);
    } else {
        assumptions.push(
            "if the classes are not artefacts, state `role = \"compartments\"` and use the model with --compartments".to_owned(),
        );
    }
    card.output.background =
        card.classes.iter().position(is_background).filter(|_| card.classes.len() > 1);
    let has_only_compartments = is_classifier || (has_names && card.role.is_some());
    if card.output.background.is_none() && is_exclusive && !has_only_compartments {
        card.output.background = Some(0);
        assumptions.push("channel 0 is assumed to be the `background`".to_owned());
    }
    if let Some(index) = card.output.background {
        card.classes.remove(index);
    }
}

/// The tile at the slide's centre, or noise if the sample slide is not installed.
fn read_sample(path: Option<&Path>, mpp: Mpp, side: i32) -> DraftResult<Canvas<GridPx>> {
    let Some(path) = path.map(Path::to_owned).or_else(runtime::find_sample_slide) else {
        return Ok(create_noise(side));
    };
    let slide = Slide::open(&path)?;
    let pixel_size = slide
        .metadata
        .pixel_size
        .filter(|size| size.is_plausible())
        .unwrap_or(PixelSize { x: mpp, y: mpp });
    let grid = Grid::with_mpp(slide.metadata.size, pixel_size, mpp);
    let corner = (grid.bounds().center() - Size2D::splat(side / 2)).max((0, 0).into());
    Ok(slide
        .create_reader(grid)
        .read(GridBox::from_origin_and_size(corner, Size2D::splat(side)))?
        .0)
}
