//! The direct TIFF path must return the same pixels as OpenSlide.

use std::path::{Path, PathBuf};

use crate::{
    geometry::{Grid, GridBox},
    slide::{Slide, formats::openslide},
};

/// The mean difference between the two paths, over random regions at `1 / factor`.
fn measure_difference(path: &Path, factor: f64) -> f64 {
    let slides = [Slide::open(path), openslide::open(path)].map(|slide| slide.expect("it opens"));
    let size = slides[0].metadata.size;
    let grid_size = (size.to_f64() / factor).to_i32();
    let readers = slides
        .each_ref()
        .map(|slide| slide.create_reader(Grid::with_size(size, grid_size.width, grid_size.height)));
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut sum, mut sample_count) = (0u64, 0);
    for _ in 0..8 {
        let corner = (rng.i32(-50..grid_size.width), rng.i32(-50..grid_size.height));
        let area = GridBox::from_origin_and_size(corner.into(), (300, 200).into());
        let [(direct, direct_damage), (reference, damage)] =
            readers.each_ref().map(|reader| reader.read(area).expect("the storage works"));
        assert!(direct_damage.is_empty() && damage.is_empty());
        sum += direct
            .pixels
            .iter()
            .zip(reference.pixels.iter())
            .map(|(a, b)| u64::from(a.abs_diff(*b)))
            .sum::<u64>();
        sample_count += direct.pixels.len();
    }
    sum as f64 / sample_count as f64
}

// Decoding at a reduced size averages, or filters by wavelet, where resampling is cubic.
const JPEG_TOLERANCE: f64 = 3.0;
const JPEG_2000_TOLERANCE: f64 = 3.5;

fn assert_same_pixels(path: &Path, tolerance: f64) {
    assert_eq!(measure_difference(path, 1.0), 0.0);
    for factor in [2.0, 2.7, 4.0, 16.0] {
        let difference = measure_difference(path, factor);
        assert!(difference < tolerance, "at 1/{factor}: {difference}");
    }
}

#[test]
fn rgb_tiles_with_shared_tables() {
    assert_same_pixels(
        &Path::new(env!("LAMELLA_NATIVE_DIR")).join("../share/lamella/samples/sample.svs"),
        JPEG_TOLERANCE,
    );
}

#[test]
#[ignore = "needs LAMELLA_TEST_DATA"]
fn ycbcr_and_jpeg_2000_tiles_in_real_pyramids() {
    let data =
        PathBuf::from(std::env::var_os("LAMELLA_TEST_DATA").expect("LAMELLA_TEST_DATA is set"));
    for name in
        ["slides/resection-he-20x.svs", "slides/biopsy-he-40x.svs", "awkward/mpp-too-small.tiff"]
    {
        assert_same_pixels(&data.join(name), JPEG_TOLERANCE);
    }
    assert_same_pixels(&data.join("awkward/no-mpp-jpeg2000.svs"), JPEG_2000_TOLERANCE);
}
