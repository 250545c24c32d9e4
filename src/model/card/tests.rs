use super::*;

const DETECTOR: &str = r#"task = "detect"
mpp = 0.5
tile = 256
input = { type = "float32", layout = "nchw" }
output = { layout = "grid" }
classes = [{ name = "a", color = [0, 0, 0] }, { name = "b", color = [9, 9, 9] }]
files.fp32 = { path = "m.onnx", thresholds = [0.3, 0.3] }"#;

fn parse_segmenter(prefix: &str, output: &str, class_name: &str) -> Result<Card, String> {
    let text = DETECTOR.replace("detect", "segment").replace(r#""grid""#, output);
    Card::parse(&format!("{prefix}\n{}", text.replace(r#""b""#, &format!("{class_name:?}"))))
}

#[test]
fn invalid_values_are_named_with_their_keys() {
    let cases = [
        ("mpp = 0.5", "mpp = 500", "`mpp` must be from 0.05 to 40, not 500"),
        ("256", "32", "`tile` must be from 64 to 2048, not 32"),
        ("256", "256\nhalo = 20", "`halo` must be a multiple of 16, not 20"),
        ("256", "256\nhalo = 80", "4 times `halo` (80), not 256"),
        ("256", "256\nmpp_tolerance = nan", "`mpp_tolerance` must be from 0 to 0.25, not NaN"),
        (r#""b""#, r#""a""#, r#"two `classes` have the name "a""#),
        ("0.3, 0.3", "0.3", "each of 2 classes, not [0.3]"),
        ("0.3, 0.3", "0.3, 0", "at most 1, not [0.3, 0.0]"),
        (r#""float32""#, r#""uint8", std = [2, 2, 2]"#, "need a float32 input"),
        (r#""nchw""#, r#""nchw", percentiles = [99, 1]"#, "not [99, 1]"),
        (r#""grid""#, r#""grid", rays = 4"#, "`rays` must be from 8 to 64, not 4"),
        (r#""grid""#, r#""grid", features = 500"#, "`features` must be from 0 to 128, not 500"),
        (r#""grid""#, r#""yolov8", features = 16"#, "`features` does not apply"),
        (r#""grid""#, r#""stardist""#, "`rays` must be from 8 to 64, not 0"),
        (
            r#""grid""#,
            r#""yolov8", rays = 32"#,
            "`rays` does not apply to the output layout `yolov8`",
        ),
        (r#""grid""#, r#""grid", background = 0"#, "`background` does not apply"),
        (r#""grid""#, r#""label-map""#, "`label-map` is for a segmenter"),
        (DETECTOR, " \n", "the file is empty"),
    ];
    for (old, new, expected) in cases {
        let message = Card::parse(&DETECTOR.replace(old, new)).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

/// The serialized card is part of a stored result's key.
#[test]
fn optional_keys_are_not_serialized_at_their_defaults() {
    let card = serde_json::json!(Card::parse(DETECTOR).unwrap());
    let list_keys = |table: &serde_json::Value| {
        table.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(list_keys(&card), "task description mpp tile input output classes files training");
    assert_eq!(list_keys(&card["input"]), "type layout mean std");
    assert_eq!(list_keys(&card["output"]), "layout nms_iou");
}

#[test]
fn exhaustive_artefact_classes_need_a_background() {
    for output in [r#""label-map""#, r#""probabilities", activation = "softmax""#] {
        assert!(parse_segmenter("", output, "fold").unwrap_err().contains("`background`"));
        parse_segmenter("", &format!("{output}, background = 2"), "fold").unwrap();
        parse_segmenter(r#"role = "compartments""#, output, "fold").unwrap();
    }
}

#[test]
fn role_takes_precedence_over_class_names() {
    let has_compartments = |prefix, name| {
        parse_segmenter(prefix, r#""probabilities""#, name).unwrap().has_compartment_classes()
    };
    assert!(has_compartments("", "Invasive Tumor"));
    assert!(!has_compartments("", "fold"));
    assert!(!has_compartments(r#"role = "artefacts""#, "tumour"));
}
