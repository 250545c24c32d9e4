import contextlib

import pytest

from tests.e2e.support import slides
from tests.e2e.support.server import Server, submit_and_wait_for_progress
from tests.e2e.viewer.viewer_page import ViewerPage


@pytest.fixture(scope="package")
def viewer_server(tmp_path_factory):
    """Single-threaded, so that `long.tif` has several progress updates."""
    slide_root = tmp_path_factory.mktemp("viewer_slides")
    slides.write_tiled_tiff(slide_root / "field.tif", slides.crop_tissue())
    slides.write_tiled_tiff(slide_root / "long.tif", slides.make_mosaic(24, 2), levels=2)
    with Server(slide_root, tmp_path_factory.mktemp("viewer_data"), "--threads", 1) as server:
        yield server


@pytest.fixture(scope="package")
def field_job(viewer_server):
    """A finished job on `field.tif`, which is 512 px square. Tests must not edit that slide."""
    return viewer_server.run_job("field.tif")


@pytest.fixture
def slide_name(viewer_server, request):
    """A copy of `field.tif` that belongs to this test."""
    name = f"{request.node.name[5:60]}.tif"
    slides.write_tiled_tiff(viewer_server.slide_root / name, slides.crop_tissue())
    return name


@pytest.fixture
def viewer(page, viewer_server):
    page.set_viewport_size({"width": 1280, "height": 800})
    return ViewerPage(page, viewer_server)


@pytest.fixture
def job(viewer, viewer_server, slide_name):
    """A finished job on this test's slide, open in the viewer."""
    job = viewer_server.run_job(slide_name)
    viewer.open(slide_name, job)
    return job


@pytest.fixture
def start_paused_job(viewer_server):
    """Returns a context manager, within which a job on `long.tif` stays partly done."""

    @contextlib.contextmanager
    def start(**options):
        job = submit_and_wait_for_progress(viewer_server, **options)
        process = viewer_server.find_analysis_process()
        process.suspend()
        try:
            yield job
        finally:
            if process.is_running():
                process.resume()

    return start
