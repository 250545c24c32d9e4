"""The `dataset` command."""

import csv
import gzip
import json

import numpy as np
import pytest
from PIL import Image
from shapely.geometry import shape

from tests.e2e.support import slides
from tests.e2e.support.geometry import compute_match_fraction, make_rectangle
from tests.e2e.support.program import run_evaluate, run_lamella

BOXES = [(20, 30, 40, 46), (250, 100, 270, 120), (400, 400, 430, 420)]


def format_vertices(tag, box, left, top):
    x0, y0, x1, y1 = np.add(box, [left, top, left, top])
    return "".join(f'<{tag} X="{x}" Y="{y}"/>' for x, y in [(x0, y0), (x1, y0), (x1, y1), (x0, y1)])


def make_annotation_files(left, top):
    """Returns BOXES in each format. XML coordinates include the bounds origin (left, top)."""
    start_tag = '<Annotation Type="Rectangle" PartOfGroup="tumour">'
    asap = "".join(
        f"{start_tag}{format_vertices('Coordinate', box, left, top)}</Annotation>" for box in BOXES
    )
    aperio = "".join(
        f"<Region>{format_vertices('Vertex', box, left, top)}</Region>" for box in BOXES
    )
    return {
        "qupath.geojson": json.dumps(
            [make_rectangle(*box, classification={"name": "tumour"}) for box in BOXES]
        ),
        "asap.xml": f"<ASAP_Annotations>{asap}</ASAP_Annotations>",
        "aperio.xml": f'<Annotations><Annotation Name="tumour">{aperio}</Annotation></Annotations>',
    }


def read_label_boxes(image_path):
    labels = json.loads(gzip.decompress(image_path.with_suffix(".geojson.gz").read_bytes()))
    return [shape(feature["geometry"]).bounds for feature in labels["features"]]


def read_dataset(directory):
    """Yields the image and the label bounding boxes of each row of index.csv."""
    for row in csv.DictReader((directory / "index.csv").open()):
        image_path = directory / row["file"]
        yield np.asarray(Image.open(image_path)), read_label_boxes(image_path)


@pytest.mark.parametrize("name", make_annotation_files(0, 0))
def test_annotation_formats_give_identical_tiles_on_slide_with_bounds(tmp_path, name):
    slide = slides.write_tiled_tiff(tmp_path / "scan.tif", slides.crop_tissue(), empty_tiles=(2, 1))
    slide.with_suffix("." + name.split(".")[1]).write_text(make_annotation_files(512, 256)[name])
    for _ in range(2):
        result = run_lamella(
            "dataset", slide, "--out", tmp_path / "set", "--scale", 0.5, "--tile", 256
        )
    assert "3 images from 3 tumour" in result.stdout

    images, boxes = zip(*read_dataset(tmp_path / "set"), strict=True)
    assert boxes == (
        [(20, 30, 40, 46), (250, 100, 256, 120)],
        [(0, 100, 14, 120)],
        [(144, 144, 174, 164)],
    )
    assert np.abs(images[2].astype(int) - slides.crop_tissue()[256:, 256:]).mean() < 8


def test_frame_labelled_by_the_model_has_high_f1(server, slide_root, tmp_path):
    cells = server.get_job_file(server.run_job("field.tif"), "cells.geojson").json()["features"]
    frame = make_rectangle(64, 64, 448, 448, classification="counted")
    (tmp_path / "labels.geojson").write_text(json.dumps([frame, *cells]))
    options = ["--annotations", tmp_path / "labels.geojson", "--frames", "counted"]
    options += ["--split", "test"]
    run_lamella("dataset", slide_root / "field.tif", "--out", tmp_path, *options)

    assert [image.shape for image, _ in read_dataset(tmp_path)] == [(768, 768, 3)]
    assert run_evaluate(tmp_path)["f1"] > 0.85


def test_annotations_outside_slide_are_rejected(slide_root, tmp_path):
    (tmp_path / "other.xml").write_text(make_annotation_files(5000, 0)["asap.xml"])
    flags = ["--annotations", tmp_path / "other.xml", "--out", tmp_path]
    result = run_lamella("dataset", slide_root / "field.tif", *flags, expect_success=False)
    assert "3 of its annotations lie outside" in result.stderr


def test_monuseg_xml_matches_published_nuclei(real_data_directory, tmp_path):
    name = "TCGA-B0-5710-01Z-00-DX1"
    image = real_data_directory / f"nuclei/monuseg/{name}.jpg"
    xml_path = real_data_directory / f"annotations/aperio-{name}.xml"
    flags = ["--annotations", xml_path, "--mpp", 0.25, "--tile", 1000, "--out", tmp_path]
    run_lamella("dataset", image, *flags)
    [(_, boxes)] = read_dataset(tmp_path)
    assert compute_match_fraction(np.array(read_label_boxes(image)), np.array(boxes)) > 0.97


def test_points_are_exported_with_a_held_out_split(slide_root, tmp_path):
    positions = [[10, 20], [256, 30], [40, 300], [400, 500]]
    feature = {
        "type": "Feature",
        "geometry": {"type": "MultiPoint", "coordinates": positions},
        "properties": {"classification": {"name": "tumour"}},
    }
    (tmp_path / "clicks.geojson").write_text(json.dumps(feature))
    flags = ["--annotations", tmp_path / "clicks.geojson", "--scale", 0.5, "--tile", 256]
    run_lamella("dataset", slide_root / "field.tif", "--out", tmp_path, *flags, "--holdout", 0.25)

    rows = [json.loads(line) for line in run_lamella("read-dataset", tmp_path).stdout.splitlines()]
    assert [row["split"] for row in rows] == ["train", "train", "train", "test"]
    assert [row["points"] for row in rows] == [
        [{"class": "tumour", "position": position}]
        for position in [[10, 20], [0, 30], [40, 44], [144, 244]]
    ]
