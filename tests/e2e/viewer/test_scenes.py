"""A file with several scenes."""

import tifffile
from playwright.sync_api import expect

from tests.e2e.support import slides
from tests.e2e.support.program import wait_until


def test_each_scene_has_its_own_results_and_regions(viewer, viewer_server):
    with tifffile.TiffWriter(viewer_server.slide_root / "two.ome.tif", ome=True) as tiff:
        for size in [256, 384]:
            metadata = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
            tiff.write(
                slides.crop_tissue(size), photometric="rgb", tile=(256, 256), metadata=metadata
            )
    viewer.page.goto(viewer_server.url)
    viewer.click_button("two.ome.tif scene 1")
    viewer.analyse_button.click()
    assert viewer.read_cell_count() == viewer_server.count_cells("two.ome.tif", scene=1)
    viewer.draw_rectangle(100, 100, 300, 300)
    expect(viewer.get_checkbox("Fully reviewed")).to_be_visible()

    def count_regions(scene):
        query = {"path": "two.ome.tif", "scene": scene}
        return len(viewer_server.get("/v1/slides/regions", params=query).json()["features"])

    wait_until(lambda: count_regions(1) == 1)
    with viewer.page.expect_response("**/slides/regions?*scene=0"):
        viewer.click_button("two.ome.tif scene 0")
    assert count_regions(0) == 0
    expect(viewer.get_checkbox("Fully reviewed")).to_have_count(0)
    expect(viewer.page.locator("#no-result")).to_be_visible()
