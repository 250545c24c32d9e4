use euclid::size2;
use image::{Rgb, RgbImage};

use super::{refinement::postprocess, *};
use crate::{
    analysis::{Context, Options},
    geometry::{Mpp, PixelSize},
    slide::{Slide, WHITE},
};

const SIDE: u32 = 160;
const EOSIN: [u8; 3] = [210, 140, 190];
const GLASS: [u8; 3] = [243; 3];

/// Pixels for which `get_tissue` gives a colour have texture, and the others are `get_glass`.
fn create_image(
    (width, height): (u32, u32),
    get_tissue: impl Fn(u32, u32) -> Option<[u8; 3]>,
    get_glass: impl Fn(u32, u32) -> [u8; 3],
) -> (RgbImage, Grid) {
    let mut rng = fastrand::Rng::with_seed(10);
    let image = RgbImage::from_fn(width, height, |x, y| {
        let noise = rng.u8(..24);
        Rgb(get_tissue(x, y).map_or(get_glass(x, y), |colour| colour.map(|value| value - noise)))
    });
    (image, Grid::with_size(size2(width, height), width as i32, height as i32))
}

fn classify((image, grid): &(RgbImage, Grid)) -> Mask {
    let coarse = CoarseTissue::classify(image, *grid, Glass::estimate(image), 1.0);
    postprocess(&coarse.estimate, &coarse.saturated, &coarse, 1)
}

#[test]
fn dense_stain_is_not_fluorescence() {
    let check = |colour| is_fluorescence(&RgbImage::from_pixel(9, 9, Rgb(colour)), WHITE);
    assert_eq!([[45, 21, 58], [5, 3, 120], [25, 25, 30]].map(check), [false, true, true]);
}

#[test]
fn fixed_rule_thresholds_saturation_at_four_percent() {
    for (green, expected) in [(211, 0.25), (212, 0.0)] {
        let get_colour = |x, _| if x < SIDE / 4 { [220, green, 220] } else { [250, 241, 250] };
        let (image, grid) = create_image((SIDE, SIDE), |_, _| None, get_colour);
        assert_eq!(apply_fixed_rule(&image, grid).area() / f64::from(SIDE * SIDE), expected);
    }
}

#[test]
fn adaptive_rule_keeps_grey_tissue_and_excludes_tinted_or_uneven_glass() {
    type GlassByColumn = fn(u32) -> [u8; 3];
    let cases: [([u8; 3], GlassByColumn); 8] = [
        ([232; 3], |_| [244; 3]),
        ([232; 3], |_| [255; 3]),
        (EOSIN, |_| [242, 234, 215]),
        ([150, 100, 170], |_| [175, 200, 225]),
        (EOSIN, |x| [(245 - x / 8) as u8; 3]),
        (EOSIN, |x| if x > 70 { [255; 3] } else { [228, 222, 210] }),
        (EOSIN, |x| if x > 70 { [0; 3] } else { [240; 3] }),
        ([130, 60, 150], |x| [243, 243 - (x.saturating_sub(100) * 3 / 4) as u8, 243]),
    ];
    for (index, (tissue, get_glass)) in cases.into_iter().enumerate() {
        let image = create_image(
            (SIDE, SIDE),
            |x, _| (x < SIDE / 4).then_some(tissue),
            |x, _| get_glass(x),
        );
        let fraction = classify(&image).area() / f64::from(SIDE * SIDE);
        assert!((fraction - 0.25).abs() < 0.01, "case {index}: {fraction}");
    }
}

#[test]
fn fat_with_faint_membranes_is_tissue() {
    let get_colour = |x: u32, y: u32| match (x, y) {
        (..=140, _) if x.is_multiple_of(14) || y.is_multiple_of(14) => [241, 237, 241],
        _ => GLASS,
    };
    let mask = classify(&create_image((280, SIDE), |_, _| None, get_colour));
    assert!((mask.area() / f64::from(140 * SIDE) - 1.0).abs() < 0.02, "{}", mask.area());
}

#[test]
fn tilted_coverslip_edge_is_excluded_and_a_straight_needle_core_is_kept() {
    let get_glass = |x: u32, y: u32| match (f64::from(y) - f64::from(x) / 20.0) as i32 {
        offset @ 10..40 => [(90 + offset % 7 * 15) as u8; 3],
        _ => GLASS,
    };
    let is_core = |y| (250..290).contains(&y);
    let image = create_image((900, 320), |_, y| is_core(y).then_some(EOSIN), get_glass);
    assert_eq!(classify(&image), Mask::from_fn(image.1, |_, y| is_core(y as u32)));
}

#[test]
fn refinement_measures_a_disc_and_keeps_a_free_cell_but_not_dust() {
    let get_distance =
        |x: u32, y: u32, centre: f64| (f64::from(x) - centre).hypot(f64::from(y) - centre);
    let get_tissue = |x, y| match [150.0, 300.0, 350.0].map(|centre| get_distance(x, y, centre)) {
        [..101.0, ..] => Some(EOSIN),
        [_, ..3.0, _] => Some([110, 70, 160]),
        [.., ..8.0] => Some([120; 3]),
        _ => None,
    };
    let (image, _) = create_image((400, 400), get_tissue, |_, _| GLASS);
    let slide = Slide::from_pixels(image).unwrap();
    let grid = Grid::with_size(size2(400, 400), 100, 100);
    let overview = slide.create_reader(grid).read(grid.bounds()).unwrap().0.pixels;
    let coarse = CoarseTissue::classify(&overview, grid, Glass::estimate(&overview), 1.0);
    let context = Context {
        slide: &slide,
        pixel_size: PixelSize::square(Mpp(2.0)),
        options: &Options::default(),
        thread_count: 2,
        send_heartbeat: &|| {},
    };
    let (tissue, _) = refine_boundary(context, &coarse, None).unwrap();
    assert!((tissue.area() / (std::f64::consts::PI * 101.0 * 101.0) - 1.0).abs() < 0.005);
    assert!(tissue.contains((300.0, 300.0).into()) && !tissue.contains((350.0, 350.0).into()));
}
