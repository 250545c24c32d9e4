//! Thresholds a `grid` output inside its graph, so that only the candidates leave a GPU.

use ort::{
    editor::{Graph, Model, Node, ONNX_DOMAIN, Opset},
    memory::Allocator,
    operator::Attribute,
    session::{Session, builder::SessionBuilder},
    value::{Outlet, Shape, SymbolicDimensions, Tensor, TensorElementType, ValueType},
};

/// The added input, a scalar.
pub const MIN_LOGIT: &str = "lamella.min_logit";
/// The added outputs: the channels [1, C, 1, N], the row-major positions [1, N], and the size of
/// each axis of the grid [1, 4].
pub const OUTPUTS: [&str; 3] = ["lamella.channels", "lamella.positions", "lamella.shape"];

/// Opens `model` with the filter after its output `grid_name`, by default the first.
pub fn open_session(
    builder: &mut SessionBuilder,
    model: &[u8],
    grid_name: Option<&String>,
) -> ort::Result<Session> {
    let mut session = builder.edit_from_memory(model)?;
    let grid = grid_name.map(String::as_str).or(session.outputs().first().map(Outlet::name));
    let grid = grid.unwrap_or_default();
    let [channels, positions, shape] = OUTPUTS;

    let mut graph = Graph::new()?;
    let copy = |outlet: &Outlet| Outlet::new(outlet.name(), outlet.dtype().clone());
    let threshold = create_outlet(MIN_LOGIT, TensorElementType::Float32, 0);
    graph.set_inputs(session.inputs().iter().map(copy).chain([threshold]))?;
    graph.set_outputs(session.outputs().iter().map(copy).chain([
        create_outlet(channels, TensorElementType::Float32, 4),
        create_outlet(positions, TensorElementType::Int64, 2),
        create_outlet(shape, TensorElementType::Int64, 2),
    ]))?;
    let constants: [(&str, &[i64]); 4] = [
        ("lamella.first", &[0]),
        ("lamella.to_vector", &[-1]),
        ("lamella.to_row", &[1, -1]),
        ("lamella.to_planes", &[0, 0, -1]),
    ];
    for (name, values) in constants {
        let mut tensor = Tensor::<i64>::new(&Allocator::default(), [values.len()])?;
        tensor.extract_tensor_mut().1.copy_from_slice(values);
        graph.add_initializer(name, tensor, false)?;
    }
    // Not(Less) keeps a NaN, which the decoder reports.
    let nodes: [(&str, &[&str], &str, Option<i64>); 10] = [
        ("Gather", &[grid, "lamella.first"], "lamella.window", Some(0)),
        ("Reshape", &["lamella.window", "lamella.to_planes"], "lamella.planes", None),
        ("Gather", &["lamella.planes", "lamella.first"], "lamella.score_plane", Some(1)),
        ("Reshape", &["lamella.score_plane", "lamella.to_vector"], "lamella.scores", None),
        ("Less", &["lamella.scores", MIN_LOGIT], "lamella.is_low", None),
        ("Not", &["lamella.is_low"], "lamella.is_candidate", None),
        ("NonZero", &["lamella.is_candidate"], positions, None),
        ("Gather", &["lamella.planes", positions], channels, Some(2)),
        ("Shape", &[grid], "lamella.sizes", None),
        ("Reshape", &["lamella.sizes", "lamella.to_row"], shape, None),
    ];
    for (operator, inputs, output, axis) in nodes {
        let attribute = axis.map(|axis| Attribute::new("axis", axis)).transpose()?;
        graph.add_node(Node::new(operator, ONNX_DOMAIN, output, inputs, [output], attribute)?)?;
    }
    let version = session.opset_for_domain(ONNX_DOMAIN).unwrap_or_default();
    let mut addition = Model::new([Opset::new(ONNX_DOMAIN, version)?])?;
    addition.set_graph(graph)?;
    session.apply_model(&addition)?;
    session.into_session()
}

fn create_outlet(name: &str, element: TensorElementType, rank: usize) -> Outlet {
    let (shape, dimension_symbols) = (Shape::new(vec![-1; rank]), SymbolicDimensions::empty(rank));
    Outlet::new(name, ValueType::Tensor { ty: element, shape, dimension_symbols })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use euclid::{point2, size2};

    use crate::{
        geometry::GridBox,
        model::{Catalog, Device, Network, backend::ort::OrtBackend, halo::create_noise},
    };

    #[test]
    fn filtered_output_has_the_detections_of_the_whole_grid() {
        let file = Catalog::default().file("ki67", Device::Cuda).unwrap();
        let mut network = Network::load(file, &[], 1).unwrap();
        let (canvas, window) = (create_noise(160), GridBox::from_size(size2(160, 96)));
        let detect = |network: &Network, threshold| {
            let (thresholds, mut rows) = ([threshold; 2], Vec::new());
            let read_output = |_, output: crate::model::Output<'_>| {
                let core = window.inflate(-16, -8);
                for (anchor, cell) in output.iter_grid_detections(&thresholds, core, point2(64, 32))
                {
                    let rays = output.decode_outline(&cell).unwrap().ray_lengths;
                    let features = Vec::from_iter(output.iter_features(&cell));
                    rows.push((anchor, cell.bounds, cell.score, cell.class, rays, features));
                }
            };
            network.run_window(&canvas, (window, window), &thresholds, read_output).unwrap();
            rows
        };
        let expected = detect(&network, 0.002);
        assert!((10..600).contains(&expected.len()), "{} of 640 positions", expected.len());
        network.backend = Arc::new(OrtBackend::open(Arc::clone(&network.file), &[], true).unwrap());
        assert_eq!(detect(&network, 0.002), expected);
        assert_eq!(detect(&network, 0.999), []);
        network.check_halo().unwrap();
    }
}
