"""Teaching a classifier by click."""

import json

import numpy as np
from playwright.sync_api import expect

from tests.e2e.viewer.labelling import label_halves, select_examples, write_two_colour_slide
from tests.e2e.viewer.viewer_page import parse_integers

TEACH_LABEL = "Classify all cells from my labels"
NUCLEUS_COLOR, LEFT_COLOR, RIGHT_COLOR = [0, 255, 128], [255, 196, 0], [0, 200, 255]


def count_pixels_by_half(pixels, color):
    is_match = np.abs(pixels - color).max(2) < 40
    return [half.sum() for half in np.array_split(is_match, 2, axis=1)]


def open_two_colour_slide(viewer, name, is_flipped=False):
    write_two_colour_slide(viewer.server.slide_root / name, is_flipped)
    job = viewer.server.run_job(name, tasks=["cells"])
    viewer.open(name, job)
    viewer.open_tab("Review")
    return job


def test_clicks_recolour_the_view_and_the_saved_classifier_runs_in_a_job(viewer):
    page, job = viewer.page, open_two_colour_slide(viewer, "clicked.tif")
    viewer.get_checkbox(TEACH_LABEL).check()
    expect(page.locator("#teach-message")).to_contain_text("Label at least 3 detected cells")
    assert min(count_pixels_by_half(viewer.capture(), NUCLEUS_COLOR)) > 100
    for name, centres in select_examples(viewer.server, job, 6).items():
        page.get_by_label("New class").fill(name)
        page.keyboard.press("Enter")
        viewer.click(*centres)
    expect(page.locator("#draft-accuracy")).to_contain_text("from 12 cells on 1 slide")
    expect(page.locator("#draft-classes")).not_to_contain_text("…")
    pixels = viewer.capture()
    assert count_pixels_by_half(pixels, NUCLEUS_COLOR) == [0, 0]
    left, right = (count_pixels_by_half(pixels, color) for color in (LEFT_COLOR, RIGHT_COLOR))
    assert left[0] > 3 * left[1] and right[1] > 3 * right[0]
    counts = page.locator("#draft-classes td:last-child").all_inner_texts()

    page.get_by_label("Classifier name").fill("By colour")
    viewer.click_button("Save")
    expect(page.locator("#save-message")).to_contain_text("Saved")
    page.get_by_text("Analysis options", exact=True).click()
    page.locator("#classifier").select_option("By colour")
    viewer.analyse_button.click()
    expect(page.locator("#job-options")).to_contain_text("Classifier: By colour")
    expect(viewer.get_checkbox(TEACH_LABEL)).not_to_be_checked()
    expect(page.locator("#review-classes td:nth-child(2)")).to_have_text(counts)
    assert sum(parse_integers(" ".join(counts))) == viewer.read_cell_count()
    # The browser logs the 422 of each fit with too few labels.
    page.errors[:] = [error for error in page.errors if "status of 422" not in error]


def test_saved_classifier_continues_on_another_slide_under_filters(viewer):
    page, server = viewer.page, viewer.server
    write_two_colour_slide(server.slide_root / "first.tif")
    first_job = server.run_job("first.tif", tasks=["cells"])
    label_halves(server, first_job)
    server.post("/v1/classifiers", json={"jobs": [first_job["id"]], "name": "base"})
    job = open_two_colour_slide(viewer, "second.tif", is_flipped=True)
    viewer.get_checkbox(TEACH_LABEL).check()
    page.get_by_label("Continue from").select_option("base")
    expect(page.locator("#draft-accuracy")).to_contain_text("from 16 cells on 1 slide")
    viewer.capture()
    page.get_by_role("radio", name="right").check()
    viewer.click(select_examples(server, job, 1)["right"][0])
    expect(page.locator("#draft-accuracy")).to_contain_text("from 17 cells on 2 slides")
    page.keyboard.press("Control+z")
    expect(page.locator("#draft-accuracy")).to_contain_text("from 16 cells on 1 slide")
    assert (
        len(json.loads(viewer.download("Download classifier").path().read_text())["examples"]) == 16
    )

    viewer.open_tab("Layers")
    viewer.get_checkbox("left").uncheck()
    expect(viewer.headline).to_contain_text(" of ")
    viewer.open_tab("Export")
    rows = viewer.download("cells.csv").path().read_text().splitlines()[1:]
    assert [row.split(",")[5] for row in rows] == ["right"] * viewer.read_cell_count()

    viewer.open_tab("Review")
    page.once("dialog", lambda dialog: dialog.accept())
    viewer.click_button("Delete classifier")
    expect(viewer.headline).not_to_contain_text(" of ")
    expect(viewer.alert).to_be_hidden()
    assert server.get("/v1/classifiers/base").status_code == 404
    page.errors[:] = [error for error in page.errors if "status of 422" not in error]
