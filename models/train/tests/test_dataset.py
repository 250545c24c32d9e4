import gzip
import json
import os
from pathlib import Path

import cv2
import numpy as np
import pytest

from lamella_train.dataset import (
    Annotation,
    load_dataset,
    make_folds,
    read_annotations,
    read_index,
    write_annotations,
)
from lamella_train.errors import RecipeError
from lamella_train.segmenter.labels import LabelMapping, read_image_and_labels
from tests.synthetic_datasets import IMAGE_SIZE, create_pen_dataset

HEADER = "file,split,mpp,group\n"


def test_validation_splits_train_rows_by_group(tmp_path: Path) -> None:
    rows = [f"{index}.png,train,0.5,case{index // 3}\n" for index in range(30)]
    for index in range(30):
        (tmp_path / f"{index}.png").touch()
    (tmp_path / "index.csv").write_text(HEADER + "".join(rows) + "unread.png,test,0.5,other\n")
    dataset = load_dataset(tmp_path, 1, 0.2)
    assert (len(dataset.training), len(dataset.validation)) == (24, 6)
    assert {entry.group for entry in dataset.training}.isdisjoint(
        entry.group for entry in dataset.validation
    )
    assert load_dataset(tmp_path, 1, 1).training, "a group is always left to train on"

    folds = make_folds(dataset, 3)
    held_out = sorted(entry.image_path for fold in folds for entry in fold)
    assert held_out == sorted(tmp_path.glob("*.png"))
    assert sorted(len({entry.group for entry in fold}) for fold in folds) == [3, 3, 4]
    with pytest.raises(RecipeError, match="has 10"):
        make_folds(dataset, 11)


def read_labels(directory: Path) -> np.ndarray:
    (entry,) = read_index(directory, "train")
    return read_image_and_labels(entry, LabelMapping({"pen": 0}, "pen", None), 1)[1]


def test_split_is_case_insensitive(tmp_path: Path) -> None:
    directory = create_pen_dataset(tmp_path / "dataset", 3)
    rows = "0.png,train,8,a\n1.png,Train,8,b\n2.png,TEST,8,c\n"
    (directory / "index.csv").write_text(HEADER + rows)
    assert [entry.image_path.name for entry in read_index(directory, "train")] == ["0.png", "1.png"]


def test_qupath_names_are_read_as_class(tmp_path: Path) -> None:
    directory = create_pen_dataset(tmp_path / "dataset", 1)
    expected = read_labels(directory)
    path = directory / "0.geojson.gz"
    collection = json.loads(gzip.decompress(path.read_bytes()))
    collection["features"][0]["properties"]["classification"] = {"names": ["pen"]}
    path.write_bytes(gzip.compress(json.dumps(collection).encode()))
    assert expected.any()
    np.testing.assert_array_equal(read_labels(directory), expected)


def test_polygons_take_precedence_over_mask(tmp_path: Path) -> None:
    directory = create_pen_dataset(tmp_path / "dataset", 1)
    expected = read_labels(directory)
    cv2.imwrite(str(directory / "0.mask.png"), np.ones((IMAGE_SIZE, IMAGE_SIZE), np.uint8))
    assert not expected.all()
    np.testing.assert_array_equal(read_labels(directory), expected)
    (directory / "0.geojson.gz").unlink()
    assert read_labels(directory).all()


@pytest.mark.parametrize("annotations", [[], [Annotation("pen", [[], [np.zeros((0, 2))]])]])
def test_empty_annotations_give_image_without_objects(
    tmp_path: Path, annotations: list[Annotation]
) -> None:
    directory = create_pen_dataset(tmp_path / "dataset", 1)
    write_annotations(directory / "0.png", annotations)
    assert read_annotations(read_index(directory, "train")[0]) == []
    assert not read_labels(directory).any()


def test_labels_of_other_splits_are_not_read(tmp_path: Path) -> None:
    directory = create_pen_dataset(tmp_path / "dataset", 2)
    (directory / "index.csv").write_text(HEADER + "0.png,train,8,a\n1.png,test,8,b\n")
    (directory / "1.geojson.gz").write_text("?")
    assert read_labels(directory).any()


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("file,split\n", "`mpp` column"),
        (HEADER + "a.png,test,0.5,a\n", "no row .*split.*train"),
        (HEADER + "a.png,train,-1,a\n", "mpp.*-1"),
        (HEADER + "a.png,train,,a\n", "mpp .* got no value"),
        (HEADER + "b.png,train,0.5,a\n", "b.png, which does not exist"),
        (HEADER + "a.png,train,0.5,a\n", "a.png has no .geojson.gz"),
        (HEADER + "broken.png,train,0.5,a\n", "broken.geojson.gz"),
    ],
)
def test_invalid_dataset_error_names_cause(tmp_path: Path, index: str, message: str) -> None:
    for name in ("a.png", "broken.png", "broken.geojson.gz"):
        (tmp_path / name).write_text("?")
    (tmp_path / "index.csv").write_text(index)
    with pytest.raises(RecipeError, match=message):
        read_annotations(read_index(tmp_path, "train")[0])


@pytest.mark.skipif("LAMELLA_TEST_DATA" not in os.environ, reason="needs LAMELLA_TEST_DATA")
def test_monuseg_annotation_count() -> None:
    entries = read_index(Path(os.environ["LAMELLA_TEST_DATA"]) / "nuclei" / "monuseg", "train")
    assert sum(len(read_annotations(entry)) for entry in entries) == 16_958
