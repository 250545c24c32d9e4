"""The cohort table."""

from playwright.sync_api import expect

from tests.e2e.support import slides


def test_cohort_table_sorts_and_opens_a_slide(viewer, viewer_server, field_job, slide_name):
    page = viewer.page
    slides.write_tiled_tiff(viewer_server.slide_root / slide_name, slides.crop_tissue(256))
    sample_ids = ['=large, "quoted"', "<i>missing", "small"]
    paths = ["field.tif", "absent.tif", slide_name]
    rows = [
        {"slide": path, "sample_id": name} for path, name in zip(paths, sample_ids, strict=True)
    ]
    batch = viewer_server.post("/v1/batches", params={"wait": 600}, json={"slides": rows}).json()
    page.goto(viewer_server.url)
    viewer.click_button("Cohorts")
    sample_cells = page.locator("#cohort-table td:nth-child(2)")
    expect(sample_cells).to_have_text(sample_ids)
    viewer.click_button("Cells")
    expect(sample_cells).to_have_text([sample_ids[2], sample_ids[0], sample_ids[1]])
    page.keyboard.press("Enter")
    expect(sample_cells).to_have_text([sample_ids[0], sample_ids[2], sample_ids[1]])
    page.get_by_role("link", name="field.tif").click()
    assert viewer.read_cell_count() == field_job["summary"]["cells"]["count"]
    assert viewer.get_url_parameter("job") == batch["slides"][0]["id"]
