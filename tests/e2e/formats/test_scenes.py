"""Scenes and focal planes in OME-TIFF, DICOM and CZI."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter

from tests.e2e.formats import writers
from tests.e2e.formats.writers import OME_METADATA
from tests.e2e.support import slides
from tests.e2e.support.server import get_problem_detail


def make_stack():
    """Plane 1 of 4 is in focus."""
    image = Image.fromarray(slides.crop_tissue(256))
    return [np.asarray(image.filter(ImageFilter.GaussianBlur(radius))) for radius in (1, 0, 2, 6)]


def get_cells(server, path, **options):
    return server.get_cells(server.run_job(path, tasks="cells", **options))


def get_expected_cells(server, pixels):
    path = slides.write_image(server.slide_root / "expected-scene.png", pixels)
    return get_cells(server, path, mpp=writers.MPP)


def write_scenes(path, scenes):
    """Each format also gets the label or overview that it can hold."""
    label = slides.crop_tissue(400)
    if path.suffix == ".czi":
        return writers.write_czi(path, scenes)
    if path.suffix == ".tif":
        images = [(np.stack(planes), {**OME_METADATA, "axes": "ZYXS"}) for planes in scenes]
        overview = (label, {"PhysicalSizeX": 16, "PhysicalSizeY": 16})
        return writers.write_ome_images(path, [(label, {"Name": "label image"}), *images, overview])
    corners = [(x, y) for x in (0, 128) for y in (0, 128)] if "sparse" in path.name else None
    for index, planes in enumerate(scenes):
        series = {"SeriesInstanceUID": f"1.2.{index}", "corners": corners}
        writers.write_dicom(path / f"{index}.dcm", planes, **series)
    image_type = ["ORIGINAL", "PRIMARY", "LABEL", "NONE"]
    writers.write_dicom(path / "label.dcm", [label], ImageType=image_type)
    return path


@pytest.mark.parametrize("name", ["scenes.ome.tif", "scenes.czi", "scenes-dicom"])
def test_each_scene_is_a_slide(server, slide_root, name):
    fields = [slides.crop_tissue(256), slides.crop_tissue()[200:, 212:]]
    write_scenes(slide_root / name, [[field] for field in fields])

    listed = server.get("/v1/slides", params={"q": name}).json()
    assert [(slide["path"], slide["scene"]) for slide in listed] == [(name, 0), (name, 1)]
    message = get_problem_detail(server.post_job(name), 422)
    assert "0 (256 x 256 px), 1 (300 x 312 px)" in message and "`scene`" in message
    assert "`scene` is 2" in get_problem_detail(server.post_job(name, scene=2), 422)
    for scene, field in enumerate(fields):
        job = server.run_job(name, scene=scene, tasks="cells")
        assert job["summary"]["slide"]["scene"] == scene
        np.testing.assert_array_equal(server.get_cells(job), get_expected_cells(server, field))


@pytest.mark.parametrize("name", ["stack.ome.tif", "stack.czi", "stack-dicom", "stack-sparse"])
def test_sharpest_plane_is_the_default(server, slide_root, name):
    planes = make_stack()
    write_scenes(slide_root / name, [planes])
    for option, plane in [(None, 1), (0, 0)]:
        job = server.run_job(name, plane=option, tasks="cells")
        assert job["summary"]["slide"]["plane"] == plane
        expected = get_expected_cells(server, planes[plane])
        np.testing.assert_array_equal(server.get_cells(job), expected)


def test_dicom_planes_may_have_a_file_each(server, slide_root):
    for index, pixels in enumerate(make_stack()):
        origin = writers.make_dataset(ZOffsetInSlideCoordinateSystem=-index)
        path = slide_root / f"plane-files/{index}.dcm"
        writers.write_dicom(path, [pixels], TotalPixelMatrixOriginSequence=[origin])
    assert server.run_job("plane-files", tasks="tissue")["summary"]["slide"]["plane"] == 2


def test_imagej_slices_are_planes(server, slide_root):
    tags = {"resolution": (2, 2), "metadata": {"unit": "um", "axes": "ZYXS"}}
    tifffile.imwrite(slide_root / "slices.tif", np.stack(make_stack()), imagej=True, **tags)
    assert server.run_job("slices.tif", tasks="tissue")["summary"]["slide"]["plane"] == 1


@pytest.mark.parametrize("length", [300, 700, -5000])
def test_truncated_dicom_instance_is_reported(server, slide_root, length):
    directory, field = slide_root / f"truncated-{length}", slides.crop_tissue(256)
    syntax = writers.uid.JPEGBaseline8Bit
    writers.write_dicom(directory / "1.dcm", [slides.resize_pixels(field, 0.5)], syntax, mpp=1)
    base = writers.write_dicom(directory / "0.dcm", [field], syntax)
    base.write_bytes(base.read_bytes()[:length])
    message = get_problem_detail(server.post_job(directory), 422)
    assert "0.dcm is damaged" in message or "(unreadable)" in message
