"""Compares the pixels that Lamella decodes with those of another reader."""

import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from tests.e2e.support.geometry import make_rectangle
from tests.e2e.support.program import run_lamella


def export_corner(path, size, *arguments):
    """Returns the top left square of `size` px at 0.5 µm/px, through `dataset`."""
    with tempfile.TemporaryDirectory() as directory:
        link = Path(directory) / f"slide{path.suffix}"
        for sibling in path.parent.glob("*.dcm") if path.suffix == ".dcm" else []:
            link.with_name(sibling.name).symlink_to(sibling)
        link.symlink_to(path)
        link.with_suffix(".geojson").write_text(json.dumps(make_rectangle(2, 2, 20, 20)))
        flags = ["--out", link.parent / "out", "--scale", 0.5, "--tile", size, *arguments]
        run_lamella("dataset", link, *flags)
        (image_path,) = (link.parent / "out").rglob("*.png")
        return np.asarray(Image.open(image_path)).astype(int)


def assert_pixels(path, expected, *arguments, max_mean_error=0.0):
    expected = np.asarray(expected)
    height, width = expected.shape[:2]
    actual = export_corner(path, height, *arguments)[:height, :width]
    assert np.abs(actual - expected).mean() <= max_mean_error
