"""Layout, keyboard use and search."""

import pytest
from playwright.sync_api import expect

from tests.e2e.support.program import wait_until


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (768, 1024)])
def test_analyse_and_counts_stay_in_view(viewer, field_job, width, height):
    viewer.page.set_viewport_size({"width": width, "height": height})
    viewer.open("field.tif", field_job)
    viewer.open_tab("Layers")
    viewer.page.get_by_text("Analysis options").click()
    expect(viewer.analyse_button).to_be_in_viewport(ratio=1)
    expect(viewer.headline).to_be_in_viewport(ratio=1)
    assert viewer.page.evaluate("document.documentElement.scrollHeight") == height
    assert viewer.page.locator("#viewport").bounding_box()["width"] > 700


def test_rotating_a_tablet_closes_the_slide_list_that_would_cover_the_tools(viewer, field_job):
    viewer.open("field.tif", field_job)
    expect(viewer.page.get_by_label("Find a slide")).to_be_visible()
    viewer.page.set_viewport_size({"width": 800, "height": 1280})
    expect(viewer.page.get_by_label("Find a slide")).to_be_hidden()


def test_shortcuts_work_without_a_click_and_are_listed(viewer, field_job):
    page = viewer.page
    viewer.open("field.tif", field_job, view="256,256,200")
    page.keyboard.press("ArrowRight")
    wait_until(lambda: viewer.get_url_parameter("view") == "296,256,200")
    page.keyboard.press("+")
    wait_until(lambda: viewer.get_url_parameter("view") == "296,256,133")
    page.keyboard.press("2")
    expect(page.locator("#tissue-visible")).not_to_be_checked()
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Make this view a region")
    page.keyboard.press("Escape")
    page.keyboard.press("/")
    page.keyboard.type("long.t")
    page.keyboard.press("Enter")
    expect(page.locator("#slide-name")).to_have_text("long.tif")
    expect(page.get_by_role("button", name="long.tif")).to_be_focused()


def test_search_matches_words_in_any_order_but_not_the_root(viewer, viewer_server, slide_name):
    viewer.page.goto(viewer_server.url)
    search = viewer.page.get_by_label("Find a slide")
    search.fill("ORDER matches search")
    expect(viewer.page.locator("#slides li")).to_have_text([slide_name])
    search.fill(viewer_server.slide_root.name)
    expect(viewer.page.locator("#slides-message")).to_have_text("No slide matches.")
