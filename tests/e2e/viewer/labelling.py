"""Labels cells by their colour, which a classifier can learn from the measurements alone."""

import csv
import io
import uuid

import numpy as np

from tests.e2e.support import slides

SIDE = 512
HALVES = ["left", "right"]


def write_two_colour_slide(path, is_flipped=False):
    """The right half is bluer. A flipped slide has other cells in the same colours."""
    pixels = slides.crop_tissue()[:: -1 if is_flipped else 1].astype(float)
    pixels[:, SIDE // 2 :, 0] = 255 * (pixels[:, SIDE // 2 :, 0] / 255) ** 2
    slides.write_tiled_tiff(path, pixels.astype("uint8"))


def put_correction(server, slide, x, y, class_name):
    body = {"x": x, "y": y, "class": class_name}
    url = f"/v1/slides/corrections/{uuid.uuid4()}"
    return server.http.put(url, params={"path": slide}, json=body)


def parse_classes(text):
    """Returns the centres and the classes of the cells in a `cells.csv`."""
    rows = list(csv.DictReader(io.StringIO(text)))
    boxes = np.array([[float(row[key]) for key in ("x0", "y0", "x1", "y1")] for row in rows])
    return (boxes[:, :2] + boxes[:, 2:]) / 2, np.array([row["class"] for row in rows])


def get_classes(server, job, **query):
    return parse_classes(server.get_job_file(job, "cells.csv", **query).text)


def select_examples(server, job, count):
    """Returns `count` cell centres for each half, away from its edges."""
    centres, _ = get_classes(server, job)
    inner = centres[(np.abs(centres - SIDE / 2) < 200).all(1)]
    halves = [inner[inner[:, 0] < SIDE / 2 - 15], inner[inner[:, 0] > SIDE / 2 + 15]]
    return {name: half[:count] for name, half in zip(HALVES, halves, strict=True)}


def label_halves(server, job, count=8):
    for name, centres in select_examples(server, job, count).items():
        for centre in centres:
            put_correction(server, job["slide"], *centre, name).raise_for_status()


def measure_accuracy(centres, classes):
    return (classes == np.where(centres[:, 0] < SIDE / 2, *HALVES)).mean()
