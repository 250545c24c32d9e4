"""Result labels, filters and downloads."""

import numpy as np
from playwright.sync_api import expect

from tests.e2e.support import slides
from tests.e2e.support.geometry import make_rectangle


def test_result_shows_its_region_models_and_options(viewer, viewer_server, slide_name):
    region = make_rectangle(0, 0, 256, 512, name="Tumour / left")
    job = viewer_server.run_job(slide_name, region=region, mpp=0.45)
    viewer.open(slide_name, job)
    cell_count = job["summary"]["cells"]["count"]
    expect(viewer.headline).to_have_text(f"{cell_count} cells in Tumour / left")
    expect(viewer.page.locator("#job-list")).to_contain_text(f"Tumour / left · {cell_count} cells")
    expect(viewer.page.locator("#job-options li")).to_have_text(
        ["Cell model: nuclei", "Artefact model: artefacts", "0.45 µm/px, typed"]
    )
    viewer.open_tab("Export")
    expected_name = f"{slide_name}.region-Tumour_left.nuclei.mpp-0.45.cells.csv"
    assert viewer.download("cells.csv").suggested_filename == expected_name


def test_count_and_downloads_follow_the_filter(viewer, viewer_server, slide_name):
    job = viewer_server.run_job(slide_name, detector="cell-types")
    total_count = job["summary"]["cells"]["count"]
    classes = [item["name"] for item in job["summary"]["models"]["detector"]["classes"]]
    viewer.open(slide_name, job)
    viewer.draw_rectangle(100, 100, 400, 400)
    viewer.open_tab("Layers")
    viewer.page.get_by_label("Score filter").fill("0.5")
    viewer.get_checkbox(classes[-1]).uncheck()
    query = {"min_score": 0.5, "class": ",".join(classes[:-1])}
    filtered_count = len(viewer_server.get_cells(job, **query))
    assert 0 < filtered_count < total_count
    expect(viewer.headline).to_have_text(f"{filtered_count} of {total_count} cells")
    viewer.open_tab("Export")
    download = viewer.download("cells.csv")
    assert "min_score-0.5" in download.suggested_filename
    assert len(download.path().read_text().splitlines()) - 1 == filtered_count

    viewer.open_tab("Layers")
    for name in classes[:-1]:
        viewer.get_checkbox(name).uncheck()
    expect(viewer.headline).to_have_text(f"0 of {total_count} cells")
    expect(viewer.regions.locator(".region-count")).to_have_text("0 cells")
    viewer.open_tab("Export")
    expect(viewer.page.get_by_role("link", name="cells.csv")).to_have_count(0)


def test_reload_while_a_link_opens_keeps_the_linked_result(viewer, viewer_server, slide_name):
    linked_job = viewer_server.run_job(slide_name, min_score=0.6)
    viewer_server.run_job(slide_name, tasks=["tissue"])
    viewer.page.route("**/v1/slides/info?*", lambda route: None, times=1)
    with viewer.page.expect_request("**/v1/slides/info?*"):
        viewer.page.goto(viewer.get_url(slide_name, linked_job))
    viewer.page.reload()
    assert viewer.read_cell_count() == linked_job["summary"]["cells"]["count"]
    assert viewer.get_url_parameter("job") == linked_job["id"]


def test_result_of_a_replaced_file_is_marked_and_not_drawn(viewer, viewer_server, slide_name):
    job = viewer_server.run_job(slide_name)
    slides.write_tiled_tiff(viewer_server.slide_root / slide_name, slides.crop_tissue()[::-1])
    urls = []
    viewer.page.on("request", lambda request: urls.append(request.url))
    viewer.open(slide_name, job)
    expect(viewer.page.locator("#job-message")).to_contain_text("out of date")
    viewer.capture()
    expect(viewer.headline).to_be_empty()
    assert not [url for url in urls if job["id"] + "/" in url]
    assert viewer_server.get(f"/v1/jobs/{job['id']}/review").status_code == 409
    viewer.analyse_button.click()
    assert viewer.read_cell_count() == viewer_server.count_cells(slide_name)


def test_summary_shows_the_verdict_and_fragments(viewer, viewer_server, slide_name):
    fragment = slides.pad_with_background(slides.crop_tissue(), 300, 300, 300)
    slides.write_tiled_tiff(viewer_server.slide_root / slide_name, np.hstack([fragment, fragment]))
    summary = viewer_server.run_job(slide_name)["summary"]
    viewer.open(slide_name)
    expect(viewer.page.locator("#quality .verdict")).to_have_text(summary["quality"]["verdict"])
    button = viewer.page.get_by_role("button", name="Fragment 2")
    expect(button).to_contain_text(f"{summary['fragments'][1]['cells']['count']} cells")
    button.click()
    viewer.capture()
    assert viewer.get_view()["bounds"][0] > fragment.shape[1]
