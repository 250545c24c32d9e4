use super::*;

fn create_card(layout: &str) -> Card {
    let text = format!(
        r#"task = "detect"
        mpp = 0.5
        tile = 64
        input = {{ type = "float32", layout = "nchw" }}
        output = {{ layout = "{layout}" }}
        classes = [{{ name = "a", color = [0, 0, 0] }}, {{ name = "b", color = [9, 9, 9] }}]
        files.fp32 = {{ path = "m.onnx", thresholds = [0.3, 0.3] }}"#
    );
    Card::parse(&text).unwrap()
}

fn decode(layout: &str, shape: &[usize], values: &[f32]) -> Result<Vec<Detection>, String> {
    let card = create_card(layout);
    let tensors = [OutputTensor { shape: [&[1], shape].concat(), values: values.into() }];
    Output::check_shapes(&card, &tensors, 1)?;
    let output = Output::new(&card, 64, &tensors, 0);
    output.check_values(&[0.3, 0.3], Some(2))?;
    Ok(output.decode_detections(&[0.3, 0.3]))
}

#[test]
fn every_layout_decodes_the_same_box() {
    let (quarter, eighth) = (0.25f32.ln(), 0.125f32.ln());
    let cases: [(&str, &[usize], &[f32]); 6] = [
        ("grid", &[7, 1, 1], &[0.0, -0.25, 0.0, quarter, eighth, -1.0, 1.0]),
        ("yolov5", &[2, 7], &[16., 32., 16., 8., 0.625, 0.1, 0.8, 9., 9., 9., 9., 0.9, 0.1, 0.1]),
        ("yolov8", &[6, 2], &[16., 9., 32., 9., 16., 9., 8., 9., 0.1, 0.2, 0.5, 0.1]),
        ("end-to-end", &[2, 6], &[8., 28., 24., 36., 0.5, 1., 0., 0., 0., 0., 0., 0.]),
        ("rt-detr", &[1, 6], &[0.25, 0.5, 0.25, 0.125, 0.5, 1.]),
        ("rt-detr-scores", &[1, 6], &[0.25, 0.5, 0.25, 0.125, 0.1, 0.5]),
    ];
    for (layout, shape, values) in cases {
        let [detection] = decode(layout, shape, values).unwrap()[..] else { panic!("{layout}") };
        assert_eq!(
            detection.bounds.round(),
            Box2D::new(point2(8., 28.), point2(24., 36.)),
            "{layout}"
        );
        assert_eq!((detection.score, detection.class), (0.5, 1), "{layout}");
    }
}

#[test]
fn outputs_that_contradict_the_card_are_refused() {
    let row = [8., 28., 24., 36., 0.5, 1.];
    let cases: [(&str, &[usize], &[f32], &str); 8] = [
        (
            "yolov8",
            &[1, 7],
            &[0.0; 7],
            "[1, 1, 7], and the card's layout `yolov8` with 2 classes needs [1, 6, any]",
        ),
        ("yolov8", &[6, 1], &[9., 9., 9., 9., 0., 3.5], "a score is 3.5"),
        ("grid", &[7, 1, 1], &[f32::NAN; 7], "NaN"),
        ("end-to-end", &[1, 6], &[8., 28., 24., 36., 0.5, 2.], "a class index is 2"),
        ("end-to-end", &[1, 6], &[8., f32::NAN, 24., 36., 0.5, 1.], "not finite"),
        ("end-to-end", &[1, 6], &[0.5, 0.5, 0.1, 0.1, 0.5, 1.], "needs pixels"),
        ("rt-detr", &[1, 6], &row, "needs fractions"),
        ("end-to-end", &[2, 6], &row.repeat(2), "`max_det`"),
    ];
    for (layout, shape, values, expected) in cases {
        let message = decode(layout, shape, values).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}
