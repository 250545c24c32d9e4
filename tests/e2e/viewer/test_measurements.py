"""Cell measurements, colouring and DAB grading."""

import csv
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.e2e.support import slides

HAEMATOXYLIN, DAB = np.array([0.650, 0.704, 0.286]), np.array([0.268, 0.570, 0.776])
RED_GRADE_COLOR = [230, 0, 0]


@pytest.fixture(scope="module")
def ihc_job(viewer_server):
    """The sample's texture in haematoxylin on the left, and in DAB on the right."""
    amount = -np.log10(slides.make_mosaic(2, 2)[..., 0].clip(1) / 255)[..., None]
    vectors = np.where(np.arange(1024)[:, None] < 600, HAEMATOXYLIN, DAB)
    pixels = (255 * 10 ** (-1.3 * amount * vectors)).astype("uint8")
    slides.write_tiled_tiff(viewer_server.slide_root / "ihc.tif", pixels)
    options = {"hotspot_area": 0.02, "hotspot_min_cells": 20}
    return viewer_server.run_job("ihc.tif", stain="h-dab", **options)


def read_rows(server, job, **query):
    return list(csv.DictReader(server.get_job_file(job, "cells.csv", **query).text.splitlines()))


def test_dragging_the_dab_threshold_updates_index_and_colours(viewer, ihc_job):
    page, percent = viewer.page, ihc_job["summary"]["positivity"]["percent"]
    viewer.open("ihc.tif", ihc_job, view="600,512,500")
    expect(viewer.headline).to_contain_text(re.compile(r"% positive"))
    displayed_percent = float(viewer.headline.locator("strong").last.inner_text()[:-1])
    assert displayed_percent == pytest.approx(percent, abs=0.06)

    def count_red_pixels():
        return (np.abs(viewer.capture() - RED_GRADE_COLOR).sum(2) < 50).sum()

    slider = page.get_by_label("1+ from")
    box = slider.bounding_box()
    axis_min, axis_max = (float(slider.get_attribute(name)) for name in ["min", "max"])
    thumb_x = box["x"] + 10 + (box["width"] - 20) * (0.2 - axis_min) / (axis_max - axis_min)
    red_pixel_count = count_red_pixels()
    page.mouse.move(thumb_x, box["y"] + 30)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 30, steps=3)
    thresholds = ",".join(page.get_by_label(f"{grade}+ from").input_value() for grade in "123")
    rows = read_rows(viewer.server, ihc_job, dab_thresholds=thresholds)
    negative_count = sum(float(row["intensity"]) == 0 for row in rows)
    assert 100 * (1 - negative_count / len(rows)) < percent - 5
    expect(page.locator("#positivity")).to_contain_text(f"Negative{negative_count:,}")
    page.mouse.up()
    assert count_red_pixels() != red_pixel_count


def test_hotspot_button_shows_the_hotspot(viewer, ihc_job):
    viewer.open("ihc.tif", ihc_job)
    viewer.page.get_by_role("button", name="Hotspot 1").click()
    viewer.capture()
    expected_bounds = np.array(ihc_job["summary"]["positivity"]["hotspots"][0]["bounds"])
    bounds = np.array(viewer.get_view()["bounds"])
    assert bounds[:2] + bounds[2:] == pytest.approx(
        expected_bounds[:2] + expected_bounds[2:], abs=4
    )


def test_ungraded_result_can_be_graded(viewer, field_job):
    viewer.open("field.tif", field_job)
    viewer.get_checkbox("Grade nuclei by DAB (immunostain)").check()
    expect(viewer.headline).to_contain_text("% positive")
    viewer.get_checkbox("Grade nuclei by DAB (immunostain)").uncheck()
    expect(viewer.headline).not_to_contain_text("% positive")


def test_exports_keep_only_the_requested_measurements(viewer_server, field_job):
    def get_file(name, **query):
        return viewer_server.get_job_file(field_job, name, **query)

    all_rows, rows = (
        list(csv.DictReader(get_file("cells.csv", **query).text.splitlines()))
        for query in ({}, {"measurements": "dab_od,area_um2"})
    )
    assert list(rows[0])[4:] == ["score", "class", "area_um2", "dab_od"]
    assert rows == [{key: row[key] for key in rows[0]} for row in all_rows]
    cell = get_file("cells.geojson", measurements="score").json()["features"][0]
    assert list(cell["properties"]["measurements"]) == ["Score"]


def test_cell_values_colour_and_range_filter(viewer, field_job):
    page, rows = viewer.page, read_rows(viewer.server, field_job)
    viewer.open("field.tif", field_job)
    viewer.open_tab("Layers")
    colored_by_class = viewer.capture()
    row = max(rows, key=lambda row: float(row["score"]))
    viewer.click([(float(row[f"{axis}0"]) + float(row[f"{axis}1"])) / 2 for axis in "xy"])
    area_text = page.locator("#cell-inspector dt:text('Area µm²') + dd").inner_text()
    assert float(area_text) == pytest.approx(float(row["area_um2"]), rel=0.01)
    page.keyboard.press("Escape")

    page.get_by_label("Colour by").select_option(label="Area µm²")
    assert (colored_by_class != viewer.capture()).any(2).mean() > 0.02
    page.get_by_role("slider", name="From").fill("30")
    large_count = sum(float(row["area_um2"]) >= 30 for row in rows)
    expect(viewer.headline).to_have_text(f"{large_count} of {len(rows)} cells")
