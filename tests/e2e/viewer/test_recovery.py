"""Failed requests show their cause, and the viewer recovers without a reload."""

import re

import numpy as np
from playwright.sync_api import expect

from tests.e2e.support import slides
from tests.e2e.support.server import Server
from tests.e2e.viewer.viewer_page import ViewerPage


def respond_with_server_error(route):
    route.fulfill(status=500, json={"detail": "disk I/O error"})


def test_failed_overlay_tiles_show_the_cause_and_reload(viewer, field_job):
    pattern = re.compile("/overlays/cells/")
    viewer.page.route(pattern, respond_with_server_error)
    viewer.open("field.tif", field_job, view="256,256,1300")
    expect(viewer.alert).to_contain_text("The cells overlay could not be loaded: disk I/O error")
    viewer.page.unroute(pattern)
    expect(viewer.alert).to_be_hidden()
    after_recovery = viewer.capture()
    viewer.page.errors.clear()
    viewer.page.reload()
    expect(viewer.headline).to_contain_text("cells")
    assert np.array_equal(after_recovery, viewer.capture())


def test_failed_model_list_blocks_analysis_until_it_loads(viewer, viewer_server, slide_name):
    viewer.page.route("**/v1/models", respond_with_server_error)
    viewer.open(slide_name)
    expect(viewer.alert).to_contain_text("The list of models could not be loaded: disk I/O error")
    viewer.analyse_button.click()
    expect(viewer.page.locator("#form-message")).to_contain_text("has not loaded")
    assert viewer_server.get("/v1/jobs", params={"slide": slide_name}).json() == []
    viewer.page.unroute("**/v1/models")
    expect(viewer.page.locator("#form-message")).to_be_hidden()
    viewer.analyse_button.click()
    assert viewer.read_cell_count() > 0
    viewer.page.errors.clear()


def test_url_of_missing_slide_shows_error(viewer):
    viewer.page.goto(viewer.get_url("absent.svs"))
    expect(viewer.page.locator("#viewport-message")).to_contain_text("absent.svs does not exist")
    viewer.page.errors.clear()


def test_sign_in_distinguishes_causes_and_resumes_tiles(page, tmp_path):
    slides.write_tiled_tiff(tmp_path / "field.tif", slides.make_mosaic(3, 3))
    with Server(tmp_path, tmp_path / "data", "--token", "sesame") as server:
        viewer, token_input = ViewerPage(page, server), page.get_by_label("Token")
        page.goto(viewer.get_url("field.tif", view="100,100,200"))
        token_input.fill("wrong")
        token_input.press("Enter")
        expect(page.locator("#sign-in-error")).to_have_text("That token was not accepted.")

        page.route("**/v1/session", lambda route: route.abort("connectionrefused"))
        token_input.fill("sesame")
        token_input.press("Enter")
        expect(page.locator("#sign-in-error")).to_contain_text("The server cannot be reached")
        page.unroute("**/v1/session")
        expect(page.locator("#slide-name")).to_have_text("field.tif")
        viewer.capture()

        # A changed token invalidates the session cookie.
        page.context.clear_cookies()
        viewer.click_button("Fit")
        token_input.fill("sesame")
        token_input.press("Enter")
        assert viewer.capture().any(2).mean() > 0.8
        expect(viewer.alert).to_be_hidden()
        page.goto("about:blank")
        page.errors.clear()
