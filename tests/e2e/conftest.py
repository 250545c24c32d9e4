import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect, sync_playwright

from tests.e2e.support import slides
from tests.e2e.support.program import REPOSITORY_ROOT, SAMPLE_SLIDE
from tests.e2e.support.server import Server


@pytest.fixture(scope="session")
def real_data_directory():
    """The directory of real slides and labelled images, from LAMELLA_TEST_DATA."""
    directory = os.environ.get("LAMELLA_TEST_DATA")
    if not directory:
        pytest.skip("LAMELLA_TEST_DATA is not set")
    return Path(directory).resolve()


@pytest.fixture(scope="module")
def real_data_server(real_data_directory, tmp_path_factory):
    with Server(real_data_directory, tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.fixture(scope="session")
def slide_root(tmp_path_factory):
    """Shared by all tests, so each test must use unique file names."""
    directory = tmp_path_factory.mktemp("slides")
    shutil.copy(SAMPLE_SLIDE, directory)
    slides.write_tiled_tiff(directory / "field.tif", slides.crop_tissue())
    slides.write_tiled_tiff(directory / "long.tif", slides.make_mosaic(7, 7), levels=2)
    return directory


@pytest.fixture(scope="session")
def server(slide_root, tmp_path_factory):
    with Server(slide_root, tmp_path_factory.mktemp("data")) as server:
        server.wait_until_ready()
        yield server


@pytest.fixture(scope="session")
def sample_job(server):
    return server.run_job("sample.svs")


@pytest.fixture(scope="session")
def pen_job(server, slide_root):
    """A job on a slide with a pen stroke that crosses both background and tissue."""
    image = Image.fromarray(slides.pad_with_background(slides.make_mosaic(5, 5), 1500, 200, 200))
    ImageDraw.Draw(image).line([(200, 1500), (3000, 1400)], fill=(25, 60, 140), width=500)
    path = slides.write_tiled_tiff(slide_root / "pen-stroke.tif", np.asarray(image), levels=2)
    return server.run_job(path, overlap=0)


@pytest.fixture
def slow_server(slide_root, tmp_path):
    """A dedicated single-threaded server, on which `long.tif` takes several seconds."""
    flags = ["--threads", 1, "--queue-limit", 2, "--stall-timeout", 4]
    with Server(slide_root, tmp_path / "data", *flags) as server:
        yield server


@pytest.fixture
def model_directory(tmp_path):
    """A writable copy of the shipped cards and ONNX files."""
    ignore = shutil.ignore_patterns("train")
    return shutil.copytree(REPOSITORY_ROOT / "models", tmp_path / "models", ignore=ignore)


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test on any error in the console, unless the test clears `page.errors`."""
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    page.errors = []
    page.on("console", lambda line: line.type == "error" and page.errors.append(line.text))
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    expect.set_options(timeout=60_000)
    yield page
    page.close()
    assert not page.errors
