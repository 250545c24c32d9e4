"""Starting and cancelling jobs."""

import re
import shutil

import numpy as np
from playwright.sync_api import expect

from tests.e2e.support import slides
from tests.e2e.viewer.viewer_page import ViewerPage


def test_missing_pixel_size_is_explained_and_slide_name_is_escaped(viewer, viewer_server):
    name = "<img src=x onerror=alert(1)>.png"
    slides.write_image(viewer_server.slide_root / name, slides.crop_tissue())
    viewer.open(name)
    assert viewer.page.locator("img[src=x]").count() == 0
    mpp_input = viewer.page.get_by_label("µm per pixel")
    expect(mpp_input).to_have_accessible_description(re.compile("models need it"))
    mpp_input.fill("500")
    viewer.analyse_button.click()
    expect(mpp_input).to_have_accessible_description(re.compile("“µm per pixel” must be"))
    expect(mpp_input).to_be_focused()
    mpp_input.fill("0.5")
    mpp_input.press("Enter")
    assert viewer.read_cell_count() == viewer_server.count_cells(name, mpp=0.5)


def test_server_error_uses_form_labels_and_is_selectable(viewer, field_job):
    viewer.open("field.tif", field_job)
    viewer.page.get_by_text("Analysis options").click()
    viewer.page.get_by_label("µm per pixel").fill("3")
    viewer.analyse_button.click()
    message = viewer.page.locator("#form-message")
    expect(message).to_contain_text("set “Cell model” to None")
    expect(message).not_to_contain_text("`")
    message.click(click_count=3)
    assert "too coarse" in viewer.page.evaluate("getSelection().toString()")
    viewer.page.errors.clear()


def test_repeated_analyse_clicks_create_one_job(
    viewer, viewer_server, slide_name, start_paused_job
):
    # As large as the paused job, or it would start beside that one and finish between the clicks.
    shutil.copy(viewer_server.slide_root / "long.tif", viewer_server.slide_root / slide_name)
    with start_paused_job(min_score=0.31) as blocking_job:
        viewer.open(slide_name)
        viewer.analyse_button.dblclick()
        expect(viewer.page.locator("#job-list option")).to_have_count(1)
        viewer.analyse_button.click()
        expect(viewer.analyse_button).to_be_focused()
        viewer.page.reload()
        expect(viewer.page.locator("#detector")).to_have_value("nuclei")
        viewer.analyse_button.click()
        viewer_server.post(f"/v1/jobs/{blocking_job['id']}/cancel")
    expect(viewer.headline).to_contain_text("cells")
    assert len(viewer_server.get("/v1/jobs", params={"slide": slide_name}).json()) == 1


def test_seven_tabs_watch_a_job_and_cancel_works(browser, viewer_server, start_paused_job):
    # One context, because the limit of six connections per host applies to each context.
    with (
        start_paused_job(min_score=0.32) as job,
        browser.new_context(viewport={"width": 640, "height": 480}) as context,
    ):
        viewers = [ViewerPage(context.new_page(), viewer_server) for _ in range(7)]
        for viewer in viewers:
            viewer.open("long.tif", job)
            expect(viewer.page.locator("#status")).to_contain_text("%")
        viewers[-1].click_button("Cancel")
        for viewer in viewers:
            expect(viewer.page.locator("#job-message")).to_contain_text("cancelled")
        assert viewer_server.get_job(job)["status"] == "cancelled"


def test_fluorescence_warning_appears_before_analysis(viewer, viewer_server):
    pixels = (255 - slides.crop_tissue()) // 4 * np.array([0, 0, 1], "uint8")
    slides.write_tiled_tiff(viewer_server.slide_root / "dapi.tif", pixels)
    viewer.open("dapi.tif")
    expect(viewer.page.locator("#form-message")).to_contain_text("fluorescence")
