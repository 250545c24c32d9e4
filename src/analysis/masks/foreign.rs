//! Checks the segmenter's pen, bubbles and dirt against their colour, and finds where they lie on glass.
//!
//! Only pen and dirt remove tissue, because a false positive would lose cells.

use image::RgbImage;

use crate::{
    analysis::tissue::CoarseTissue,
    geometry::{Component, Mask},
    model::Class,
};

const PEN: &str = "pen";
const BUBBLE: &str = "bubble";
const DIRT: &str = "dirt";
/// In overview pixels. The blurred rim of a mark is darker than glass too.
const RIM_PIXELS: i32 = 2;
/// A stroke is at least 2 mm long, and its squared length is this multiple of its area.
const MIN_STROKE_PIXELS: i32 = 250;
const MIN_STROKE_ELONGATION: f64 = 5.0;
/// 0.02 mm². Much of so small a mark is its rim, whose colour is mixed with the glass's.
const MAX_SPECK_PIXELS: u64 = 300;
/// A TMA core of 1.5 mm.
const MAX_CORE_PIXELS: u64 = 28_000;
/// Of 255. Paler dirt cannot be told from a fragment of counterstained tissue.
const MIN_DIRT_DENSITY: u8 = 100;

/// The part of `mask` that is a dark or round piece of `tissue`, and not pen or a bubble.
///
/// `overview`, `tissue` and the result are on one grid.
pub fn find_false_marks(class: &Class, mask: &Mask, overview: &RgbImage, tissue: &Mask) -> Mask {
    if mask.is_empty() || ![PEN, BUBBLE].contains(&class.name.as_str()) {
        return Mask::empty(tissue.grid);
    }
    let stained = (mask.resample_to(tissue.grid)).filter_components(|mark| {
        let min_fraction = if mark.pixel_count <= MAX_SPECK_PIXELS { 0.5 } else { 0.8 };
        measure_stain_fraction(mark, overview) > min_fraction
    });
    if class.name == BUBBLE {
        // A real bubble on so small a fragment would extend onto the glass.
        let cores = tissue.filter_components(|fragment| fragment.pixel_count <= MAX_CORE_PIXELS);
        return stained.filter_components(|mark| mark.measure_overlap(&cores) > 0.8);
    }
    stained.filter_components(|mark| !is_stroke(mark))
}

fn is_stroke(mark: &Component) -> bool {
    let squared_length = mark.bounds.size().to_f64().to_vector().square_length();
    mark.bounds.width().max(mark.bounds.height()) >= MIN_STROKE_PIXELS
        && squared_length >= MIN_STROKE_ELONGATION * mark.pixel_count as f64
}

/// The pen and dirt that cannot be tissue, on the overview's grid.
pub fn find_foreign_pixels<'a>(
    artefacts: impl Iterator<Item = (&'a Class, &'a Mask)>,
    overview: &RgbImage,
    coarse: &CoarseTissue,
) -> Mask {
    let grid = coarse.estimate.grid;
    let is_dark = |mark: &Component| {
        let is_dark = |&(x, y): &(i32, i32)| coarse.density.get(x, y) >= MIN_DIRT_DENSITY;
        mark.iter_pixels().filter(is_dark).count() as u64 * 4 >= mark.pixel_count
    };
    let marks = artefacts.filter(|(class, _)| [PEN, DIRT].contains(&class.name.as_str()));
    let foreign = marks.map(|(class, mask)| {
        mask.resample_to(grid).filter_components(|mark| {
            let is_unstained = measure_stain_fraction(mark, overview) < 0.5;
            if class.name == PEN {
                is_unstained || is_stroke(mark)
            } else {
                is_unstained && is_dark(mark)
            }
        })
    });
    foreign.fold(Mask::empty(grid), |union, mask| union.union(&mask))
}

/// A mark hides what is under it, so it is on tissue where it has tissue on both sides.
pub fn find_marks_on_glass(tissue: &Mask, marks: &Mask) -> Mask {
    let marks = marks.dilate(RIM_PIXELS);
    // Slivers that the segmenter left along a mark enclose nothing.
    let enclosure = tissue.difference(&marks).open(RIM_PIXELS);
    marks.difference(&marks.intersection(tissue).select_enclosed_runs(&enclosure))
}

fn measure_stain_fraction(mark: &Component, overview: &RgbImage) -> f64 {
    let pixels = mark.iter_pixels().map(|(x, y)| overview.get_pixel(x as u32, y as u32).0);
    pixels.filter(|pixel| has_stain_colour(*pixel)).count() as f64 / mark.pixel_count as f64
}

/// Haematoxylin, eosin, PAS and Giemsa absorb green most, and DAB is brown.
fn has_stain_colour(pixel: [u8; 3]) -> bool {
    let [red, green, blue] = pixel.map(i32::from);
    // Black ink is slightly purple, by about 12 grey levels.
    let is_purple = red.min(blue) - green >= ((red.max(blue) - green) / 5).max(16);
    let is_brown = red - blue >= 25 && (red - green).min(green - blue) >= (red - blue) / 4;
    is_purple || is_brown
}

#[cfg(test)]
mod tests {
    use image::Rgb;

    use super::*;
    use crate::geometry::Grid;

    #[test]
    fn pen_stroke_is_removed_except_where_it_crosses_tissue() {
        let grid = Grid::with_size(euclid::size2(100, 100), 100, 100);
        let section = Mask::from_fn(grid, |x, y| (20..60).contains(&x) && (20..80).contains(&y));
        let stroke = Mask::from_fn(grid, |x, y| (5..95).contains(&x) && (45..52).contains(&y));
        let tissue = section.union(&stroke);
        assert_eq!(tissue.difference(&find_marks_on_glass(&tissue, &stroke)), section);
    }

    #[test]
    fn pen_is_false_only_with_a_stain_colour_and_without_a_stroke_shape() {
        let grid = Grid::with_size(euclid::size2(400, 200), 400, 200);
        let core = Mask::from_fn(grid, |x, y| (x - 100).pow(2) + (y - 100).pow(2) < 75 * 75);
        let stroke = Mask::from_fn(grid, |_, y| y < 40);
        let pen = Class { name: PEN.to_owned(), color: [0; 3] };
        let (haematoxylin, dab) = ([80, 55, 135], [110, 75, 50]);
        let [blue, green, red, black] = [[25, 60, 140], [20, 110, 80], [200, 40, 50], [53, 40, 56]];
        let is_false = |mask: &Mask, colour| {
            let overview = RgbImage::from_pixel(400, 200, Rgb(colour));
            find_false_marks(&pen, mask, &overview, mask) == *mask
        };
        assert!(is_false(&core, haematoxylin) && is_false(&core, dab));
        let bubble = Class { name: BUBBLE.to_owned(), color: [0; 3] };
        let overview = RgbImage::from_pixel(400, 200, Rgb(haematoxylin));
        assert_eq!(find_false_marks(&bubble, &core, &overview, &core), core);
        assert!(find_false_marks(&bubble, &core, &overview, &Mask::full(grid)).is_empty());
        assert!(!is_false(&stroke, haematoxylin));
        assert!([blue, green, red, black].into_iter().all(|colour| !is_false(&core, colour)));
    }
}
