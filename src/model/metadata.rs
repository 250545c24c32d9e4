//! The metadata that Ultralytics writes into an ONNX file, as the text of Python values.

use super::{Card, OutputLayout, card::ObjectGeometry};

#[derive(Debug)]
pub struct ExporterMetadata {
    pub class_names: Vec<String>,
    pub image_side: Option<usize>,
    pub task: Option<String>,
    pub is_rt_detr: bool,
    /// Whether the graph selects its final boxes, if the file says.
    pub is_end_to_end: Option<bool>,
}

impl ExporterMetadata {
    pub fn parse(get_value: impl Fn(&str) -> Option<String>) -> Self {
        let contains =
            |key: &str, text: &str| get_value(key).is_some_and(|value| value.contains(text));
        let parse_side = |size: String| {
            size.split(|c: char| !c.is_ascii_digit()).find_map(|side| side.parse().ok())
        };
        Self {
            class_names: parse_string_literals(&get_value("names").unwrap_or_default()),
            image_side: get_value("imgsz").and_then(parse_side),
            task: get_value("task"),
            is_rt_detr: contains("head", "RTDETR")
                || contains("description", "rtdetr")
                || contains("description", "rt-detr"),
            is_end_to_end: match contains("args", "'nms': True") {
                true => Some(true),
                false => get_value("end2end").map(|value| value == "True"),
            },
        }
    }

    pub fn get_geometry(&self) -> ObjectGeometry {
        match self.task.as_deref() {
            Some("segment") => ObjectGeometry::Mask,
            Some("obb") => ObjectGeometry::OrientedBox,
            _ => ObjectGeometry::Box,
        }
    }

    /// Refuses a card that has the output's shape but would misread its columns.
    pub fn check_card(&self, card: &Card) -> Result<(), String> {
        let (layout, geometry) = (card.output.layout, self.get_geometry());
        if !matches!(layout, OutputLayout::Yolov5 | OutputLayout::Yolov8 | OutputLayout::EndToEnd) {
            return Ok(());
        }
        let expected = if self.is_rt_detr && self.is_end_to_end != Some(true) {
            format!("`layout` must be `rt-detr` or `rt-detr-scores`, not `{layout}`")
        } else if self.is_end_to_end == Some(true) && layout != OutputLayout::EndToEnd {
            format!("`layout` must be `end-to-end`, not `{layout}`")
        } else if geometry != ObjectGeometry::Box && geometry != card.output.geometry {
            format!("`geometry` must be `{geometry}`, not `{}`", card.output.geometry)
        } else if self.task.as_deref() == Some("pose") {
            return Err("it is a pose model, and keypoints are not supported".to_owned());
        } else {
            return Ok(());
        };
        Err(format!("by its metadata, {expected}; write a new card with `lamella models --draft`"))
    }
}

/// The quoted values of a Python dictionary with integer keys, or of a list.
fn parse_string_literals(text: &str) -> Vec<String> {
    let (mut characters, mut literals) = (text.chars(), Vec::new());
    while let Some(quote) = characters.find(|character| matches!(character, '\'' | '"')) {
        let mut literal = String::new();
        while let Some(character) = characters.next().filter(|character| *character != quote) {
            literal.extend(if character == '\\' { characters.next() } else { Some(character) });
        }
        literals.push(literal);
    }
    literals
}

#[cfg(test)]
mod tests {
    #[test]
    fn class_names_keep_their_quotes_and_commas() {
        let names = super::parse_string_literals(r#"{0: 'a, b', 1: "Paneth's", 2: '3\' "x"'}"#);
        assert_eq!(names, ["a, b", "Paneth's", "3' \"x\""]);
    }
}
