//! Corrections, and how they apply to a set of cells.

use rstar::{
    RTree,
    primitives::{GeomWithData, Rectangle},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::validate_name;
use crate::{
    error::{Error, Result},
    geometry::{PixelSize, SlideBox, SlidePoint, SlideSize},
};

/// A later correction within this distance of an added cell applies to that cell.
const ADDED_CELL_RADIUS_MICRONS: f64 = 2.0;

/// States that the cell at a position has a class, or that there is no cell at it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"x": 1250.0, "y": 2050.0, "class": "lymphocyte"})))]
pub struct CorrectionFields {
    /// In slide pixels.
    pub x: f64,
    pub y: f64,
    /// Any name adds or reclassifies a cell; null removes it.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    pub class: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Correction {
    pub id: Uuid,
    pub x: f64,
    pub y: f64,
    pub class: Option<String>,
    /// True if the slide's files have changed since; the correction is then not applied.
    pub slide_changed: bool,
}

impl CorrectionFields {
    pub fn validate(&self, slide_size: SlideSize) -> Result<()> {
        let Self { x, y, class } = self;
        if !SlideBox::from_size(slide_size.to_f64()).contains_inclusive(SlidePoint::new(*x, *y)) {
            return Err(Error::invalid(format!(
                "`x` and `y` are ({x}, {y}), outside the slide of {} x {} pixels",
                slide_size.width, slide_size.height
            )));
        }
        class.as_deref().map_or(Ok(()), |class| validate_name("class", class))
    }
}

/// A detection. Snapshots store this type as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelCell {
    pub bounds: [f64; 4],
    pub class: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct ReviewedCell {
    /// `x0, y0, x1, y1`. An added cell has a small box around its position.
    #[schema(value_type = Vec<f64>, min_items = 4, max_items = 4)]
    pub bounds: [f64; 4],
    /// Null if the user added the cell.
    pub model_class: Option<String>,
    /// Null if the user removed the cell.
    pub class: Option<String>,
    #[serde(skip)]
    pub is_corrected: bool,
}

impl ReviewedCell {
    pub fn bounding_box(&self) -> SlideBox {
        let [x0, y0, x1, y1] = self.bounds;
        SlideBox::new((x0, y0).into(), (x1, y1).into())
    }

    pub fn centre(&self) -> SlidePoint {
        self.bounding_box().center()
    }

    /// 0 at the centre, and 1 on the ellipse inscribed in the box.
    fn get_normalised_distance(&self, point: SlidePoint) -> f64 {
        let half_size = self.bounding_box().size().to_vector() / 2.0;
        (point - self.centre()).component_div(half_size).length()
    }

    fn to_tree_entry(&self, index: usize) -> GeomWithData<Rectangle<[f64; 2]>, usize> {
        let [x0, y0, x1, y1] = self.bounds;
        GeomWithData::new(Rectangle::from_corners([x0, y0], [x1, y1]), index)
    }
}

/// Applies `corrections` in order, each to the nearest remaining cell whose ellipse contains it.
///
/// Without such a cell, a correction with a class adds one. So a cell that the user added is not
/// counted twice when another model finds it.
pub fn apply_corrections(
    model_cells: Vec<ModelCell>,
    corrections: &[Correction],
    pixel_size: PixelSize,
) -> Vec<ReviewedCell> {
    let to_reviewed = |ModelCell { bounds, class }| ReviewedCell {
        bounds,
        model_class: Some(class.clone()),
        class: Some(class),
        is_corrected: false,
    };
    let mut cells: Vec<_> = model_cells.into_iter().map(to_reviewed).collect();
    let entries = cells.iter().enumerate().map(|(index, cell)| cell.to_tree_entry(index));
    let mut remaining_cells = RTree::bulk_load(entries.collect());
    let [radius_x, radius_y] =
        [pixel_size.x, pixel_size.y].map(|mpp| ADDED_CELL_RADIUS_MICRONS / mpp.0);

    for &Correction { x, y, ref class, slide_changed, .. } in corrections {
        if slide_changed {
            continue;
        }
        let nearest = remaining_cells
            .locate_all_at_point([x, y])
            .map(|entry| (cells[entry.data].get_normalised_distance((x, y).into()), entry.data))
            .filter(|(distance, _)| *distance <= 1.0)
            .min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        if let Some((_, index)) = nearest {
            let cell = &mut cells[index];
            (cell.class, cell.is_corrected) = (class.clone(), true);
            if class.is_none() {
                remaining_cells.remove(&cell.to_tree_entry(index));
            }
        } else if class.is_some() {
            let cell = ReviewedCell {
                bounds: [x - radius_x, y - radius_y, x + radius_x, y + radius_y],
                model_class: None,
                class: class.clone(),
                is_corrected: true,
            };
            remaining_cells.insert(cell.to_tree_entry(cells.len()));
            cells.push(cell);
        }
    }
    cells.retain(|cell| cell.model_class.is_some() || cell.class.is_some());
    cells
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::Mpp;

    /// Returns the classes of the cells that remain.
    fn apply(boxes: &[[f64; 4]], clicks: &[(f64, f64, Option<&str>)]) -> Vec<String> {
        let cells = boxes.iter().map(|&bounds| ModelCell { bounds, class: "model".to_owned() });
        let to_correction = |&(x, y, class): &(f64, f64, Option<&str>)| Correction {
            id: Uuid::nil(),
            x,
            y,
            class: class.map(str::to_owned),
            slide_changed: false,
        };
        let corrections: Vec<_> = clicks.iter().map(to_correction).collect();
        let cells = apply_corrections(cells.collect(), &corrections, PixelSize::square(Mpp(0.5)));
        cells.into_iter().filter_map(|cell| cell.class).collect()
    }

    #[test]
    fn added_cell_is_counted_once_whether_or_not_the_model_finds_it() {
        let clicks = [(10.0, 10.0, Some("a"))];
        assert_eq!(apply(&[], &clicks), ["a"]);
        assert_eq!(apply(&[[3.0, 4.0, 19.0, 18.0]], &clicks), ["a"]);
    }

    #[test]
    fn correction_in_the_corner_of_a_box_does_not_match_it() {
        assert_eq!(apply(&[[0.0, 0.0, 20.0, 20.0]], &[(1.0, 1.0, Some("a"))]), ["model", "a"]);
    }

    #[test]
    fn correction_applies_to_the_nearest_of_overlapping_cells() {
        let boxes = [[0.0, 0.0, 20.0, 20.0], [8.0, 0.0, 28.0, 20.0]];
        assert_eq!(apply(&boxes, &[(16.0, 10.0, Some("a"))]), ["model", "a"]);
    }

    #[test]
    fn splitting_a_merged_detection_gives_two_cells_under_either_model() {
        let clicks = [(20.0, 10.0, None), (10.0, 10.0, Some("a")), (30.0, 10.0, Some("b"))];
        assert_eq!(apply(&[[0.0, 0.0, 40.0, 20.0]], &clicks), ["a", "b"]);
        assert_eq!(apply(&[[0.0, 0.0, 21.0, 20.0], [21.0, 0.0, 40.0, 20.0]], &clicks).len(), 2);
    }

    #[test]
    fn later_corrections_reclassify_and_remove_an_added_cell() {
        let clicks = [(10.0, 10.0, Some("a")), (11.0, 12.0, Some("b")), (9.0, 9.0, None)];
        assert_eq!(apply(&[], &clicks[..2]), ["b"]);
        assert!(apply(&[], &clicks).is_empty());
    }
}
