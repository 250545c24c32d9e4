"""Slide formats, codecs and file names."""

import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.e2e.support import slides
from tests.e2e.support.geometry import compute_match_fraction
from tests.e2e.support.server import get_problem_detail


@pytest.mark.parametrize("size", [1, 7, 40])
def test_tiny_image_is_analysed(server, slide_root, size):
    summary = server.run_job(
        slides.write_image(slide_root / f"tiny-{size}.png", slides.crop_tissue(size)), mpp=0.5
    )["summary"]
    assert summary["slide"]["width"] == size


OME_METADATA = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
TILED_TAGS = {"tile": (240, 240), "photometric": "rgb"}
LOSSLESS_VARIANTS = {
    "strips.tif": ({"rowsperstrip": 37, "compression": "lzw"}, {"mpp": 0.5}),
    "deflate.TIFF": ({**TILED_TAGS, "compression": "zlib", "predictor": True}, {"mpp": 0.5}),
    "big-endian.ome.tif": (
        {**TILED_TAGS, "byteorder": ">", "compression": "lzw", "metadata": OME_METADATA},
        {},
    ),
    "big.ome.tif": ({**TILED_TAGS, "bigtiff": True, "metadata": OME_METADATA}, {}),
    "strips.ome.tif": ({"metadata": OME_METADATA}, {}),
    "planar.ome.tif": (
        {**TILED_TAGS, "byteorder": ">", "planarconfig": "separate", "metadata": OME_METADATA},
        {},
    ),
}


@pytest.mark.parametrize("name", LOSSLESS_VARIANTS)
def test_lossless_variants_match_png(server, slide_root, name):
    tags, options = LOSSLESS_VARIANTS[name]
    pixels = (
        np.moveaxis(slides.crop_tissue(), 2, 0) if "planarconfig" in tags else slides.crop_tissue()
    )
    tifffile.imwrite(slide_root / name, pixels, **tags)
    expected = server.get_cells(
        server.run_job(
            slides.write_image(slide_root / f"{name}.png", slides.crop_tissue()), mpp=0.5
        )
    )
    np.testing.assert_array_equal(server.get_cells(server.run_job(name, **options)), expected)


def test_jpeg_variants_approximate_png(server, slide_root):
    mpp = next(item["mpp"] for item in server.get("/v1/models").json() if item["name"] == "nuclei")
    expected = server.get_cells(
        server.run_job(slides.write_image(slide_root / "photo.png", slides.crop_tissue()), mpp=mpp)
    )
    slides.write_image(slide_root / "photo.JPG", slides.crop_tissue())
    tifffile.imwrite(
        slide_root / "jpeg-strips.tif", slides.crop_tissue(), compression="jpeg", rowsperstrip=48
    )
    with tifffile.TiffWriter(slide_root / "pyramid.ome.tif", byteorder=">") as tiff:
        tiff.write(
            slides.resize_pixels(slides.crop_tissue(), 4),
            subifds=1,
            compression="jpeg",
            **TILED_TAGS,
        )
        tiff.write(slides.crop_tissue(), subfiletype=1, compression="jpeg", **TILED_TAGS)
    # Level 1 has the detector's scale, so level 0 must not be read.
    slides.corrupt_tiles(slide_root / "pyramid.ome.tif", range(81))
    for name, scale in [("photo.JPG", 1), ("jpeg-strips.tif", 1), ("pyramid.ome.tif", 4)]:
        cells = server.get_cells(server.run_job(name, mpp=mpp / scale))
        assert compute_match_fraction(expected, cells / scale) > 0.9, name


@pytest.mark.parametrize(("compression", "color_space"), [(33005, "RGB"), (33003, "YCbCr")])
def test_jpeg_2000_approximates_png(server, slide_root, compression, color_space):
    pixels = np.asarray(Image.fromarray(slides.crop_tissue()).convert(color_space))
    path = slides.write_tiled_tiff(
        slide_root / f"{color_space}.svs", pixels, compression=compression, **slides.APERIO_TAGS
    )
    job = server.run_job(path)
    png = server.run_job(
        slides.write_image(slide_root / f"{color_space}.png", slides.crop_tissue()), mpp=0.5
    )

    assert compute_match_fraction(server.get_cells(png), server.get_cells(job)) > 0.95
    assert job["summary"]["tissue"]["area_mm2"] == pytest.approx(
        png["summary"]["tissue"]["area_mm2"], rel=0.02
    )


def test_jpeg_2000_with_one_resolution_is_decoded_at_full_size(server, slide_root):
    tags = {**slides.APERIO_TAGS, "compression": 33005}
    multi_resolution = slides.write_tiled_tiff(
        slide_root / "resolutions.svs", slides.crop_tissue(), **tags
    )
    single_resolution = slides.write_tiled_tiff(
        slide_root / "one-resolution.svs",
        slides.crop_tissue(),
        compressionargs={"resolutions": 1},
        **tags,
    )
    assert server.run_job(single_resolution)["summary"]["unread"]["area_mm2"] == 0
    assert server.count_cells(single_resolution) == pytest.approx(
        server.count_cells(multi_resolution), rel=0.02
    )


@pytest.mark.parametrize(
    "name", ["with space.svs", "Biópsia №1.svs", "a#b?c&d%20.svs", "UPPER.SVS"]
)
def test_special_characters_in_file_names(server, slide_root, name):
    shutil.copy(slide_root / "field.tif", slide_root / name)
    assert server.count_cells(name) == server.count_cells("field.tif")
    assert name in [slide["path"] for slide in server.get("/v1/slides").json()]
    assert server.get("/v1/slides/thumbnail.jpeg", params={"path": name}).status_code == 200


def test_fluorescence_is_rejected(server, slide_root):
    pixels = (255 - slides.crop_tissue()) * np.array([0, 0.3, 1])
    job = server.post_job(
        slides.write_tiled_tiff(slide_root / "dapi.tif", pixels.astype("uint8")), wait=60
    ).json()
    assert (job["status"], job["summary"]) == ("failed", None)
    assert "fluorescence" in job["error"]

    tifffile.imwrite(
        slide_root / "channels.ome.tif", np.zeros((2, 64, 64), "uint16"), metadata=OME_METADATA
    )
    assert "fluorescence" in get_problem_detail(server.post_job("channels.ome.tif"), 422)
