from pathlib import Path

import numpy as np
import pytest

from lamella_train import crops
from lamella_train.dataset import load_dataset
from lamella_train.detector.network import STRIDE
from lamella_train.detector.sampler import DetectorSampler, clip_visible_boxes
from lamella_train.detector.targets import encode_boxes
from lamella_train.errors import RecipeError
from tests.synthetic_datasets import create_cell_dataset


def test_every_box_is_assigned_and_round_trips() -> None:
    rng = np.random.default_rng(0)
    for centre in rng.uniform(1, 31, (200, 2)):
        size = rng.uniform(3, 30, 2)
        corners = np.hstack([centre - size / 2, centre + size / 2])[None]
        boxes, labels = encode_boxes(corners, np.array([2]), 32)
        rows, columns = np.nonzero(labels == 2)
        assert len(rows) > 0
        for row, column in zip(rows, columns, strict=True):
            offset, log_size = np.split(boxes[row, column], 2)
            decoded = (np.array([column, row]) + 0.5 + offset) * STRIDE
            assert decoded == pytest.approx(centre, abs=1e-4)
            assert np.exp(log_size) * STRIDE == pytest.approx(size, rel=1e-5)


def test_cell_is_assigned_to_nearest_box() -> None:
    near, far = [1.0, 1, 11, 11], [3.0, 1, 13, 11]
    assert encode_boxes(np.array([near, far]), np.array([0, 1]), 16)[1][1, 1] == 0
    assert encode_boxes(np.array([far, near]), np.array([1, 0]), 16)[1][1, 1] == 0


def test_truncated_box_is_kept_only_if_centre_is_visible() -> None:
    hulls = np.array([[[-4, 2], [6, 12]], [[16, 2], [26, 12]]], np.float32)
    corners, kept_indices = clip_visible_boxes(hulls, np.array([20, 20]))
    assert corners[kept_indices].tolist() == [[0, 2, 6, 12]]


@pytest.mark.parametrize("zoom", [0.5, 1.0, 2.5])
def test_warp_matches_point_transform(zoom: float) -> None:
    image = np.zeros((100, 100), np.uint8)
    image[40:52, 30:42] = 255
    transform = crops.sample_transform(np.random.default_rng(1), np.array([40, 44]), 64, zoom, True)
    crop = crops.warp_image(image, transform, 64, border_value=0)
    centroid = [np.average(axis + 0.5, weights=crop) for axis in np.indices(crop.shape)[::-1]]
    assert centroid == pytest.approx(transform @ [36, 46, 1], abs=0.1)


def test_batches_are_deterministic(tmp_path: Path) -> None:
    sampler = DetectorSampler(
        [load_dataset(create_cell_dataset(tmp_path / "a", 2), 1, 0.1)], 0.5, None, 128, True
    )
    first, second = (sampler(np.random.default_rng(3)) for _ in range(2))
    assert all(first[key].equal(second[key]) for key in first)
    assert first["boxes"].isfinite().all()
    assert (first["labels"] < 0).flatten(1).all(1).any(), "some crops contain no nuclei"


def test_error_names_unknown_class(tmp_path: Path) -> None:
    dataset = load_dataset(create_cell_dataset(tmp_path / "a", 2), 1, 0.1)
    with pytest.raises(RecipeError, match=r"\['large'\].*--merge-class"):
        DetectorSampler([dataset], 0.5, {"small": 0, "other": 1}, 1, False)
