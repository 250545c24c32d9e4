"""Correcting cells by click."""

import re

import numpy as np
from playwright.sync_api import expect

from tests.e2e.support.geometry import compute_centres


def find_empty_position(cells):
    """The position in 120..380 that is farthest from every cell."""
    positions = np.mgrid[120:380:4, 120:380:4].reshape(2, -1).T
    distances = np.linalg.norm(positions[:, None] - compute_centres(cells), axis=2)
    return positions[distances.min(1).argmax()]


def test_clicks_add_remove_and_reclassify_with_undo(viewer, job):
    page, cells = viewer.page, viewer.server.get_cells(job)
    centres = compute_centres(cells)
    first, second = centres[((centres > 120) & (centres < 380)).all(1)][[0, -1]]
    corrected = page.locator("#corrected-count")
    viewer.draw_rectangle(100, 100, 400, 400)
    region_count = viewer.read_region_count()
    viewer.capture()

    page.keyboard.press("x")
    viewer.click(first, second)
    expect(corrected).to_have_text(f"{len(cells) - 2} with your corrections")
    page.keyboard.press("Control+z")
    expect(corrected).to_have_text(f"{len(cells) - 1} with your corrections")
    expect(viewer.regions).to_contain_text(f"{region_count - 1} with your corrections")
    page.get_by_label("New class").fill("<b>mitosis")
    page.keyboard.press("Enter")
    viewer.click(second, find_empty_position(cells))
    expected_rows = [f"nucleus{len(cells)}{len(cells) - 2}", re.compile(r"<b>mitosis\D2")]
    expect(page.locator("#review-classes tr")).to_have_text(expected_rows)

    page.reload()
    expect(page.locator("#review-classes tr")).to_have_text(expected_rows)
    assert viewer.read_cell_count() == len(cells)


def test_reviewed_region_offers_a_threshold_below_the_stored_scores(viewer, slide_name):
    page, server = viewer.page, viewer.server
    job = server.run_job(slide_name, min_score=0.5)
    viewer.open(slide_name, job)
    viewer.draw_rectangle(100, 100, 400, 400)
    model_count = viewer.read_region_count()
    viewer.get_checkbox("Fully reviewed").check()
    viewer.capture()
    page.keyboard.press("a")
    viewer.click(find_empty_position(server.get_cells(job)))
    expect(page.locator("#threshold-suggestion")).to_contain_text(f"have {model_count + 1} cells")
    viewer.click_button("Find the matching threshold")
    page.get_by_role("button", name="Use the matching threshold").click()
    viewer.analyse_button.click()
    expect(viewer.regions.locator(".region-count")).to_have_text(f"{model_count + 1} cells")
    assert len(server.get("/v1/jobs", params={"slide": slide_name}).json()) == 2
