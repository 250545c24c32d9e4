"""Corrupt, truncated and unsupported slides."""

import shutil

import pytest
import tifffile

from tests.e2e.support import slides
from tests.e2e.support.program import SAMPLE_SLIDE
from tests.e2e.support.server import get_problem_detail


# 16-bit slides are decoded by OpenSlide.
@pytest.mark.parametrize("encoding", ["jpeg", "jpeg2000", "16-bit"])
def test_corrupt_tile_is_reported_and_excluded_from_density(server, slide_root, encoding):
    tags = {
        "jpeg2000": {**slides.APERIO_TAGS, "compression": 33005},
        "16-bit": {"compression": "zlib"},
    }
    pixels = slides.make_mosaic(3, 3)
    intact = slides.write_tiled_tiff(
        slide_root / f"intact-{encoding}.svs",
        pixels,
        levels=2,
        is_16_bit=encoding == "16-bit",
        **tags.get(encoding, {}),
    )
    damaged = slides.corrupt_tiles(
        shutil.copy(intact, slide_root / f"damaged-{encoding}.svs"), [14]
    )
    before, after = (server.run_job(path, overlap=0)["summary"] for path in (intact, damaged))

    assert after["unread"]["area_mm2"] == pytest.approx(0.128**2, rel=0.05)
    assert "damaged" in after["warnings"][0]
    assert after["tissue"]["area_mm2"] + after["unread"]["area_mm2"] == pytest.approx(
        before["tissue"]["area_mm2"]
    )
    assert after["cells"]["count"] < before["cells"]["count"]
    assert after["cells"]["per_mm2"] == pytest.approx(before["cells"]["per_mm2"], rel=0.03)

    job = server.post_job(slides.corrupt_tiles(damaged, range(6)), wait=60, overlap=0).json()
    assert (job["status"], job["summary"]) == ("failed", None)
    assert "over the limit of 5%" in job["error"]


@pytest.mark.parametrize("fault", ["damaged", "dropped"])
def test_corrupt_overview_level_falls_back_to_finer_level(server, slide_root, fault):
    path = slides.corrupt_tiles(
        slides.write_tiled_tiff(slide_root / f"{fault}-level.tif", slides.crop_tissue(), levels=2),
        [0],
        1,
    )
    if fault == "dropped":
        with tifffile.TiffFile(path, mode="r+") as tiff:
            tiff.pages[1].tags["TileByteCounts"].overwrite([0])
    summary = server.run_job(path)["summary"]
    assert summary["unread"]["area_mm2"] == 0
    assert summary["cells"]["count"] == server.count_cells("field.tif")


def test_missing_unsupported_and_damaged_files_have_distinct_errors(server, slide_root):
    (slide_root / "notes.svs").write_text("not a slide")
    (slide_root / "empty.tif").touch()
    (slide_root / "truncated.svs").write_bytes(SAMPLE_SLIDE.read_bytes()[:100_000])
    (slide_root / "truncated.jpg").write_bytes(
        slides.write_image(slide_root / "truncated.jpg", slides.crop_tissue()).read_bytes()[:9000]
    )
    shutil.copy(
        slides.write_image(slide_root / "thumbnail.jpg", slides.crop_tissue()),
        slide_root / "no-data.mrxs",
    )
    slides.write_tiled_tiff(slide_root / "webp.tif", slides.crop_tissue(), compression="webp")

    assert "absent.svs does not exist" in get_problem_detail(server.post_job("absent.svs"), 404)
    expected = {
        "notes.svs": "is not a slide",
        "empty.tif": "is not a slide",
        "truncated.svs": "is damaged",
        "truncated.jpg": "is damaged",
        "no-data.mrxs": "data directory is missing",
        "webp.tif": "convert it",
    }
    for name, expected_message in expected.items():
        assert expected_message in get_problem_detail(server.post_job(name, mpp=0.5), 422), name
