use serde_json::{Value, json};

use super::*;

fn validate(fields: Value, mpp: f64) -> Result<Options, String> {
    let options = Options::from_request(fields.as_object().unwrap().clone())?;
    let stated = Some(PixelSize::square(Mpp(mpp)));
    let outcome =
        options.validate_for_slide(SlideSize::new(1000, 1000), stated, &Catalog::default());
    outcome.map(|_| options).map_err(|error| error.to_string())
}

#[test]
fn tasks_are_a_list_or_comma_separated() {
    let expected = [AnalysisTask::Cells, AnalysisTask::Tissue];
    for tasks in [json!(["cells", "tissue"]), json!("cells, tissue")] {
        assert_eq!(validate(json!({"tasks": tasks}), 0.5).unwrap().tasks, expected);
    }
}

#[test]
fn error_names_the_option_and_its_value() {
    let outside = json!({"type": "Polygon", "coordinates": [[[2000, 0], [2010, 0], [2010, 10]]]});
    for (fields, mpp, expected) in [
        (json!({"overlap": 0.9}), 0.5, "`overlap` must be from 0 to 0.75, not 0.9"),
        (json!({"min_score": 0}), 0.5, "`min_score` must be from 0.01 to 1, not 0"),
        (json!({"overlpa": 0}), 0.5, "unknown field `overlpa`"),
        (json!({"tasks": []}), 0.5, "`tasks` must name at least one"),
        (json!({"detector": "artefacts"}), 0.5, "\"artefacts\" is not a detector"),
        (
            json!({"region": {"type": "Point", "coordinates": [1, 1]}}),
            0.5,
            "`region`: it holds no polygon",
        ),
        (json!({"region": outside}), 0.5, "outside the slide"),
        (json!({}), 264.58, "264.58"),
        (json!({}), 2.0, "2.00 µm/px, far too coarse"),
    ] {
        let message = validate(fields, mpp).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}
