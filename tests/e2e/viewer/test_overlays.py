"""What is drawn over the slide."""

import numpy as np
from playwright.sync_api import expect

from tests.e2e.support import slides
from tests.e2e.support.geometry import compute_centres, make_rectangle


def test_boxes_align_with_nuclei_as_tiles_and_as_vectors(viewer, viewer_server):
    # Empty leading tiles give the slide bounds that do not start at the file's origin.
    path = viewer_server.slide_root / "bounds.tif"
    slides.write_tiled_tiff(path, slides.crop_tissue(), empty_tiles=(3, 2))
    job = viewer_server.run_job(path.name)
    for view_width in [1300, 250]:
        viewer.open(path.name, job, view=f"256,256,{view_width}")
        viewer.open_tab("Layers")
        viewer.get_checkbox("Cells").check()
        viewer.page.get_by_label("Shape").select_option("Box")
        with_cells = viewer.capture()
        viewer.page.keyboard.press("1")
        without_cells = viewer.capture()

        size = np.array(without_cells.shape[1::-1])
        zoom = size[0] / view_width
        boxes = (viewer_server.get_cells(job)[:, :4] - 256) * zoom + np.tile(size / 2, 2)
        boxes = boxes[(boxes[:, :2] > 70).all(1) & (boxes[:, 2:] < size - 70).all(1)]
        assert len(boxes) > 5
        is_outline = np.abs(with_cells - without_cells).sum(2) > 40
        columns, rows = compute_centres(boxes).astype(int).T
        left_edges = boxes[:, 0].round().astype(int)
        has_edge = [
            is_outline[y, x - 1 : x + 2].any() for y, x in zip(rows, left_edges, strict=True)
        ]
        assert np.mean(has_edge) > 0.9
        offset = round(12 * zoom)
        surroundings = without_cells[rows + offset, columns + offset]
        assert without_cells[rows, columns].mean() < surroundings[surroundings.any(1)].mean() - 25


def test_overlay_after_watching_a_job_equals_overlay_after_reload(viewer, start_paused_job):
    with start_paused_job(region=make_rectangle(100, 200, 12000, 800)) as job:
        viewer.open("long.tif", job, view="2560,512,3500")
        expect(viewer.page.locator("#status")).to_contain_text("%")
        while_running = viewer.capture()
    expect(viewer.headline).to_contain_text("cells")
    after_watching = viewer.capture()
    viewer.page.reload()
    expect(viewer.headline).to_contain_text("cells")
    after_reload = viewer.capture()
    assert (while_running != after_reload).any(2).mean() > 0.002
    assert np.array_equal(after_watching, after_reload)


def test_outlines_are_drawn_by_default(viewer, field_job):
    viewer.open("field.tif", field_job, view="256,256,250")
    viewer.open_tab("Layers")
    expect(viewer.page.get_by_label("Shape")).to_have_value("outline")
    pixels = viewer.capture()
    query = {"geometry": "outline", "bbox": "190,190,320,320"}
    features = viewer.server.get_job_file(field_job, "cells.geojson", **query).json()["features"]
    vertices = np.concatenate([feature["geometry"]["coordinates"][0] for feature in features])
    view = viewer.get_view()
    columns, rows = ((vertices - view["bounds"][:2]) * view["zoom"]).astype(int).T
    color = features[0]["properties"]["classification"]["color"]
    assert (np.abs(pixels[rows, columns] - color).sum(1) < 180).mean() > 0.9
