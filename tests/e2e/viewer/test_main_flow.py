"""From choosing a slide to reading its counts."""

import re

from playwright.sync_api import expect

from tests.e2e.support.program import wait_until


def test_main_flow(viewer, slide_name):
    page = viewer.page
    page.goto(viewer.server.url)
    expect(page.get_by_text("Choose a slide")).to_be_visible()
    page.get_by_role("button", name=slide_name).click()
    viewer.click_button("Analyse slide")
    cell_count = viewer.read_cell_count()
    assert cell_count == viewer.server.count_cells(slide_name)
    expect(page).to_have_title(f"{slide_name} · Lamella")
    expect(page.locator("#scale-bar")).to_have_text(re.compile(r"\d+ µm"))

    viewer.open_tab("Layers")
    with_cells = viewer.capture()
    viewer.get_checkbox("Cells").uncheck()
    assert (with_cells != viewer.capture()).any(2).mean() > 0.02

    viewer.draw_rectangle(100, 100, 400, 400)
    region_count = viewer.read_region_count()
    assert 20 < region_count < cell_count
    viewer.open_tab("Layers")
    page.get_by_label("Score filter").fill("0.6")
    viewer.open_tab("Regions")
    wait_until(lambda: viewer.read_region_count() < region_count)
    viewer.open_tab("Export")
    href = page.get_by_role("link", name="cells.csv").get_attribute("href")
    expect(viewer.headline).to_contain_text(f"of {cell_count} cells")
    assert len(viewer.server.get(href).text.splitlines()) - 1 == viewer.read_cell_count()


def test_api_reference_makes_no_external_requests(page, viewer_server):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{viewer_server.url}/docs")
    expect(page.get_by_text("/v1/jobs/{id}/counts")).to_be_visible()
    assert all(url.startswith((viewer_server.url, "data:")) for url in urls)
