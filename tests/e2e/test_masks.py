"""Tissue and artefact masks."""

import numpy as np
import pytest
import shapely
from PIL import Image

from tests.e2e.support import slides
from tests.e2e.support.geometry import compute_centres


@pytest.mark.parametrize(
    ("name", "min_area", "max_area"),
    [
        ("biopsy-ihc-20x", 11.3, 12.4),
        ("biopsy-he-40x", 2.75, 3.05),
        ("resection-he-20x", 29.3, 31.0),
    ],
)
def test_default_tissue_mask_retains_cells(real_data_server, name, min_area, max_area):
    masked = real_data_server.run_job(f"slides/{name}.svs", overlap=0)["summary"]
    assert min_area <= masked["tissue"]["area_mm2"] <= max_area
    assert masked["quality"]["verdict"] == "pass"
    assert masked["cells"]["count"] >= 0.99 * real_data_server.count_cells(
        f"slides/{name}.svs", overlap=0, tissue="none"
    )
    assert masked["artefacts"]["area_mm2"] < 0.03 * masked["tissue"]["area_mm2"]
    assert masked["artefacts"]["by_class"]["blur"] < 0.01 * masked["tissue"]["area_mm2"]


@pytest.mark.parametrize(
    ("name", "area"), [("biopsy-ihc-20x", 4.5), ("biopsy-he-40x", 3.2), ("resection-he-20x", 29.9)]
)
def test_fixed_tissue_rule_gives_reference_area(real_data_server, name, area):
    job = real_data_server.run_job(f"slides/{name}.svs", tasks=["tissue"], tissue="fixed")
    summary = job["summary"]
    assert summary["tissue"]["area_mm2"] == pytest.approx(area, rel=0.04)


@pytest.mark.parametrize(
    ("name", "min_area", "max_area"),
    [("fat", 1.58, 1.68), ("stained-glass", 12.6, 13.8), ("tma-dark-core", 7.4, 8.0)],
)
def test_difficult_slide_gives_expected_area_and_no_pen(real_data_server, name, min_area, max_area):
    job = real_data_server.run_job(f"regressions/masks/{name}.svs", tasks=["tissue", "artefacts"])
    assert min_area <= job["summary"]["tissue"]["area_mm2"] <= max_area
    assert job["summary"]["artefacts"]["by_class"]["pen"] == 0


def test_coverslip_edge_is_not_tissue(real_data_server):
    job = real_data_server.run_job("regressions/masks/coverslip-edge.svs", tasks=["tissue"])
    tissue = shapely.union_all(real_data_server.get_geometries(job, "tissue"))
    assert (tissue & shapely.box(0, 0, 1488, 95)).area * 16**2 / 1e6 < 0.05
    assert shapely.contains_xy(tissue, [(800, 330), (1020, 310)]).all()


def test_tissue_area_is_the_same_at_20x_and_40x(server, slide_root):
    pixels = slides.read_sample()[600:2000, 600:1800]
    paths = [
        slides.write_tiled_tiff(slide_root / "area-20x.tif", pixels),
        slides.write_tiled_tiff(slide_root / "area-40x.tif", slides.resize_pixels(pixels, 2), 0.25),
    ]
    areas = [server.run_job(path, tasks=["tissue"])["summary"]["tissue"] for path in paths]
    assert areas[0] == pytest.approx(areas[1], rel=0.02)


@pytest.mark.parametrize(("turn_count", "padding"), [(1, 0), (2, 0), (0, 700), (0, 1440), (3, 300)])
def test_padded_or_rotated_sample_is_99_percent_clean(server, slide_root, turn_count, padding):
    pixels = np.rot90(slides.read_sample(), turn_count)
    pixels = slides.pad_with_background(pixels, padding, padding, padding)
    path = slides.write_tiled_tiff(slide_root / f"turned-{turn_count}-{padding}.tif", pixels)
    summary = server.run_job(path, tasks=["tissue", "artefacts"])["summary"]
    assert summary["artefacts"]["area_mm2"] < 0.01 * summary["tissue"]["area_mm2"]


def test_black_fill_is_neither_tissue_nor_pen(server, slide_root):
    pixels = np.pad(slides.crop_tissue(), [(768, 768), (768, 768), (0, 0)])
    job = server.run_job(slides.write_tiled_tiff(slide_root / "black-fill.tif", pixels))
    assert job["summary"]["tissue"]["area_mm2"] == pytest.approx(0.256**2, rel=0.04)
    features = server.get_job_file(job, "artefacts.geojson").json()["features"]
    assert "pen" not in {feature["properties"]["classification"]["name"] for feature in features}


def test_each_core_is_a_fragment_with_its_own_figures(server, slide_root):
    pixels = np.full((1300, 1700, 3), 243, "uint8")
    y, x = np.mgrid[:1300, :1700]
    cores = [(330, 350, 280), (1100, 330, 250), (700, 980, 220)]
    for centre_x, centre_y, radius in cores:
        disc = np.hypot(x - centre_x, y - centre_y) < radius
        pixels[disc] = slides.make_mosaic(4, 3)[:1300, :1700][disc]
    job = server.run_job(slides.write_tiled_tiff(slide_root / "cores.tif", pixels))

    centres = compute_centres(server.get_cells(job))
    fragments = job["summary"]["fragments"]
    assert [fragment["id"] for fragment in fragments] == [1, 2, 3]
    for fragment, (centre_x, centre_y, radius) in zip(fragments, cores, strict=True):
        assert fragment["area_mm2"] == pytest.approx(np.pi * (radius * 0.5e-3) ** 2, rel=0.04)
        distances = np.linalg.norm(centres - (centre_x, centre_y), axis=1)
        assert fragment["cells"]["count"] == (distances < radius + 20).sum() > 0
    polygons = server.get_geometries(job, "tissue")
    assert all(polygon.is_valid for polygon in polygons)
    # The staircase of a disc's pixels would have 1.27 times its perimeter.
    largest = max(polygons, key=lambda polygon: polygon.area)
    assert largest.exterior.length < 1.2 * 2 * np.pi * cores[0][2]


def test_pen_on_background_is_artefact_but_not_tissue(server, pen_job):
    tissue, artefacts = (
        shapely.union_all(server.get_geometries(pen_job, layer))
        for layer in ("tissue", "artefacts")
    )
    background_point, tissue_point = shapely.Point(800, 1480), shapely.Point(2400, 1420)
    assert artefacts.contains(background_point) and artefacts.contains(tissue_point)
    assert tissue.contains(tissue_point) and not tissue.contains(background_point)

    summary, pixel_area_mm2 = pen_job["summary"], 0.5**2 / 1e6
    assert tissue.area * pixel_area_mm2 == pytest.approx(summary["tissue"]["area_mm2"], rel=5e-4)
    assert (artefacts & tissue).area * pixel_area_mm2 == pytest.approx(
        summary["artefacts"]["area_mm2"], rel=3e-3
    )
    assert (tissue - artefacts).area * pixel_area_mm2 == pytest.approx(
        summary["clean"]["area_mm2"], rel=1e-3
    )
    artefact_cell_count = shapely.contains_xy(
        artefacts, compute_centres(server.get_cells(pen_job))
    ).sum()
    assert summary["cells"]["count"] - summary["clean"]["count"] == pytest.approx(
        artefact_cell_count, abs=1
    )


def test_slide_without_tissue_gives_empty_result_and_warning(server, slide_root):
    background = (
        np.random.default_rng(0).normal([240, 234, 220], 2, (1500, 1500, 3)).astype("uint8")
    )
    job = server.run_job(slides.write_tiled_tiff(slide_root / "glass.tif", background))

    summary = job["summary"]
    cells = summary["cells"]
    assert (cells["count"], cells["by_class"], cells["per_mm2"]) == (0, {"nucleus": 0}, None)
    assert summary["fragments"] == []
    assert (summary["tissue"]["area_mm2"], summary["timings"]["tiles"]) == (0, 0)
    assert summary["warnings"] == ["no tissue was found"]
    for name in ["cells.geojson", "artefacts.geojson", "tissue.geojson"]:
        assert server.get_job_file(job, name).json() == {
            "type": "FeatureCollection",
            "features": [],
        }


def test_image_without_background_is_all_tissue(server, slide_root):
    path = slides.write_image(slide_root / "all-tissue.png", slides.make_mosaic(2, 2))
    summary = server.run_job(path, mpp=0.5)["summary"]

    assert summary["tissue"]["area_mm2"] == pytest.approx(0.512**2, rel=0.02)
    assert summary["cells"]["count"] == pytest.approx(
        server.count_cells(path, mpp=0.5, tissue="none"), rel=0.01
    )
    assert summary["artefacts"]["area_mm2"] < 0.005
    assert summary["slide"]["mpp_source"] == "option"


def test_transparent_area_is_not_tissue(server, slide_root):
    rgba = np.zeros((512, 1024, 4), "uint8")
    rgba[:, :512] = np.dstack([slides.crop_tissue(), np.full((512, 512), 255)])
    Image.fromarray(rgba).save(slide_root / "transparent.png")
    summary = server.run_job("transparent.png", mpp=0.5)["summary"]
    assert summary["tissue"]["area_mm2"] == pytest.approx(0.256**2, rel=0.05)
