"""Drawing, editing and counting regions."""

import gzip
import json
import re

import numpy as np
import pytest
import shapely
from playwright.sync_api import expect

from tests.e2e.support.geometry import compute_centres, make_rectangle


def expect_region_count(viewer, job, index, vertices):
    """Pointer positions are rounded to screen pixels, so cells on the outline may differ."""
    centres = compute_centres(viewer.server.get_cells(job)).T
    low, high = (
        shapely.contains_xy(shapely.Polygon(vertices).buffer(margin), *centres).sum()
        for margin in (-1, 1)
    )
    counts = "|".join(map(str, range(low, high + 1)))
    element = viewer.regions.nth(index).locator(".region-count")
    expect(element).to_have_text(re.compile(f"^({counts}) cells$"))


def test_each_tool_adds_a_region_with_its_own_count_and_area(viewer, job):
    viewer.draw_rectangle(60, 60, 260, 210)
    triangle = [(300, 60), (480, 120), (320, 260)]
    viewer.page.keyboard.press("p")
    viewer.click(*triangle, triangle[0])
    expect(viewer.regions).to_have_count(2)
    outline = [(80, 280), (400, 300), (380, 440), (100, 420)]
    viewer.page.keyboard.press("r")
    viewer.drag(*outline)
    expect_region_count(viewer, job, 0, [(60, 60), (260, 60), (260, 210), (60, 210)])
    expect_region_count(viewer, job, 1, triangle)
    expect_region_count(viewer, job, 2, outline)

    area_text = viewer.regions.first.locator(".region-area").inner_text()
    assert float(area_text.split()[0]) == pytest.approx(200 * 150 * 0.0005**2, rel=0.02)
    rows = viewer.regions.last.locator("dl").inner_text().replace(",", "").split("\n")
    values = dict(zip(rows[::2], (text.split()[0] for text in rows[1::2]), strict=True))
    density = int(values["Cells"]) / float(values["Tissue"])
    assert density == pytest.approx(int(values["Density in tissue"]), rel=0.001)


def test_handles_reshape_a_region_and_undo_reverts_edits(viewer, job):
    viewer.draw_rectangle(100, 100, 300, 300)
    viewer.drag((300, 300), (400, 440))
    expect_region_count(viewer, job, 0, [(100, 100), (400, 100), (400, 440), (100, 440)])
    viewer.drag((250, 270), (200, 220))
    expect_region_count(viewer, job, 0, [(50, 50), (350, 50), (350, 390), (50, 390)])
    viewer.page.keyboard.press("Delete")
    expect(viewer.regions).to_have_count(0)
    for _ in range(3):
        viewer.page.keyboard.press("Control+z")
    expect_region_count(viewer, job, 0, [(100, 100), (300, 100), (300, 300), (100, 300)])


def test_click_pinch_and_escape_keep_the_region_and_the_scope(viewer, job):
    page = viewer.page
    viewer.draw_rectangle(100, 100, 300, 300)
    page.get_by_label("Region name").fill("Tumour")
    page.keyboard.press("Enter")
    page.get_by_role("combobox", name="Area").select_option(label="Tumour")
    cell_count = viewer.read_region_count()

    viewer.click_button("Freehand")
    viewer.click((400, 400))
    session = page.context.new_cdp_session(page)
    centre = np.array(viewer.to_screen([(256, 256)])[0])
    for event_type, offset in [("touchStart", 30), ("touchMove", 60), ("touchMove", 90)]:
        positions = [centre - offset, centre + offset]
        points = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(positions)]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")

    expect(viewer.regions).to_have_count(1)
    assert viewer.read_region_count() == cell_count
    viewer.click_button("Analyse region")
    expect(viewer.headline).to_contain_text("cells in Tumour")
    assert viewer.read_cell_count() == pytest.approx(cell_count, abs=2)


def test_region_outside_the_analysed_area_has_no_count(viewer, viewer_server, slide_name):
    viewer.open(
        slide_name, viewer_server.run_job(slide_name, region=make_rectangle(0, 0, 256, 512))
    )
    viewer.draw_rectangle(300, 100, 450, 200)
    viewer.draw_rectangle(156, 250, 356, 400)
    expect(viewer.regions.locator(".region-count")).to_have_text(
        ["Not analysed", re.compile(r"\d+ cells in the (49|50)% analysed")]
    )


def test_regions_are_saved_imported_and_exported(viewer, job, tmp_path):
    page = viewer.page
    viewer.draw_rectangle(100, 100, 300, 300)
    page.get_by_label("Region name").fill("Tumour")
    with page.expect_response(lambda response: "Tumour" in (response.request.post_data or "")):
        page.keyboard.press("Enter")
    path = tmp_path / "qupath.geojson.gz"
    path.write_bytes(
        gzip.compress(json.dumps([make_rectangle(0, 0, 90, 90, name="Edge")]).encode())
    )
    page.locator("#region-file").set_input_files(path)
    expect(viewer.regions).to_have_count(2)

    page.reload()
    viewer.open_tab("Regions")
    expect_region_count(viewer, job, 1, [(0, 0), (90, 0), (90, 90), (0, 90)])
    features = json.loads(viewer.download("Export GeoJSON").path().read_text())["features"]
    assert [feature["properties"]["name"] for feature in features] == ["Tumour", "Edge"]

    (tmp_path / "other.geojson").write_text(json.dumps(make_rectangle(900, 900, 990, 990)))
    page.locator("#region-file").set_input_files(tmp_path / "other.geojson")
    expect(page.locator("#import-message")).to_contain_text("outside the slide")
    page.errors.clear()


def test_region_drawn_while_the_server_is_unreachable_is_saved_later(viewer, job):
    pattern = "**/v1/slides/regions/*"
    viewer.page.route(pattern, lambda route: route.abort("connectionrefused"))
    viewer.draw_rectangle(100, 100, 300, 300)
    expect(viewer.alert).to_contain_text("The server cannot be reached")
    viewer.page.unroute(pattern)
    expect(viewer.alert).to_be_hidden()
    regions = viewer.server.get("/v1/slides/regions", params={"path": job["slide"]}).json()
    assert len(regions["features"]) == 1
    viewer.page.errors.clear()
