from pathlib import Path

import cv2
import numpy as np
import pytest

from lamella_train.dataset import load_dataset, read_image, read_index
from lamella_train.errors import RecipeError
from lamella_train.segmenter import crop_centres
from lamella_train.segmenter.hard_negatives import draw_vessels
from lamella_train.segmenter.labels import (
    IGNORE_INDEX,
    LabelMapping,
    ignore_uncertain_pixels,
    read_image_and_labels,
)
from lamella_train.segmenter.sampler import SegmenterSampler
from lamella_train.segmenter.strategies import STRATEGIES
from lamella_train.segmenter.synthesis import (
    SYNTHESISERS,
    Synthesiser,
    draw_flap,
    draw_fold,
    draw_hairline_cracks,
    draw_knife_score,
    draw_tear,
)
from tests.synthetic_datasets import IMAGE_SIZE, create_pen_dataset, write_annotated_image


@pytest.mark.parametrize(
    "draw_artefact",
    [draw_artefact for _, draw_artefact, _ in SYNTHESISERS if draw_artefact != draw_flap],
)
def test_synthesiser_changes_mainly_masked_pixels(draw_artefact: Synthesiser) -> None:
    tissue = np.full((128, 128, 3), 0.5, np.float32)
    for seed in range(10):
        density, mask = draw_artefact(np.random.default_rng(seed), tissue)
        change = np.abs(density - tissue).max(axis=2)
        assert density.dtype == np.float32
        if mask.any() and not mask.all():
            assert change[mask].mean() > 3 * change[~mask].mean()


@pytest.mark.parametrize(
    "draw_artefact", [draw_fold, draw_flap, draw_tear, draw_hairline_cracks, draw_knife_score]
)
def test_folds_and_tears_are_not_drawn_on_glass(draw_artefact: Synthesiser) -> None:
    glass = np.full((128, 128, 3), 0.05, np.float32)
    assert not draw_artefact(np.random.default_rng(0), glass)[1].any()


def test_vessels_are_drawn_only_in_tissue() -> None:
    density = np.full((128, 128, 3), 0.5, np.float32)
    density[:, 96:] = 0.05
    densities = np.stack([draw_vessels(np.random.default_rng(seed), density) for seed in range(10)])
    assert densities.dtype == np.float32
    assert 0.002 < (densities[:, :, :90].mean(3) < 0.25).mean() < 0.2
    assert densities[:, :, 116:].max() < 0.08


def test_polygons_of_other_classes_are_background(tmp_path: Path) -> None:
    (entry,) = read_index(create_pen_dataset(tmp_path / "a", 1), "train")
    assert not read_image_and_labels(entry, LabelMapping({"fold": 0}, None, None), 1)[1].any()
    _, labels = read_image_and_labels(entry, LabelMapping({"fold": 0, "pen": 1}, None, None), 0.5)
    assert (labels == 2).mean() == pytest.approx(50 / IMAGE_SIZE, abs=0.015)


def test_mask_class_and_ignore_value_are_applied(tmp_path: Path) -> None:
    directory = create_pen_dataset(tmp_path / "a", 1)
    (directory / "0.geojson.gz").unlink()
    mask = np.zeros((IMAGE_SIZE, IMAGE_SIZE), np.uint8)
    mask[0, :3] = 255, 128, 7
    cv2.imwrite(str(directory / "0.mask.png"), mask)
    (entry,) = read_index(directory, "train")
    _, labels = read_image_and_labels(entry, LabelMapping({"fold": 0, "pen": 1}, "pen", 128), 1)
    assert labels[0, :4].tolist() == [2, IGNORE_INDEX, 2, 0]
    with pytest.raises(RecipeError, match="--mask-class"):
        read_image_and_labels(entry, LabelMapping({"pen": 0}, None, None), 1)


def test_borders_and_glass_in_wide_labels_are_ignored() -> None:
    labels = np.zeros((64, 64), np.uint8)
    labels[8:56, 8:56] = 1
    on_glass = ignore_uncertain_pixels(labels, np.full((64, 64, 3), 240, np.uint8))
    assert on_glass[32, [6, 7, 8, 32]].tolist() == [0, IGNORE_INDEX, IGNORE_INDEX, IGNORE_INDEX]
    assert ignore_uncertain_pixels(labels, np.full((64, 64, 3), 120, np.uint8))[32, 32] == 1


@pytest.mark.parametrize(("include_gaps", "gap_fraction"), [(False, 0), (True, 0.4)])
def test_crop_centres_include_narrow_gaps_but_not_glass(
    include_gaps: bool, gap_fraction: float
) -> None:
    image = np.full((200, 200, 3), 150, np.uint8)
    image[:, 40:44] = image[:, 120:] = 242
    x = crop_centres.sample_tissue_centres(np.random.default_rng(0), image, include_gaps)[:, 0]
    assert np.mean((x >= 40) & (x < 44)) == pytest.approx(gap_fraction, abs=0.01)
    assert x.max() < 120


def test_synthesis_supplies_class_without_labels(tmp_path: Path) -> None:
    datasets = [load_dataset(create_pen_dataset(tmp_path / "a", 2), 1, 0.1)]
    label_mapping = LabelMapping({"pen": 0, "fold": 1}, None, None)
    assert SegmenterSampler(
        datasets, [], 8, label_mapping, 1, synthesise=False
    ).classes_without_examples == ["fold"]
    sampler = SegmenterSampler(datasets, datasets, 8, label_mapping, 256, synthesise=True)
    batch = sampler(STRATEGIES["balanced"], 0, np.random.default_rng(0))
    assert np.unique(batch["labels"]).tolist() == [0, 1, 2, IGNORE_INDEX]


def test_excluded_entries_are_not_sampled(tmp_path: Path) -> None:
    directory = create_pen_dataset(tmp_path / "a", 3)
    dirt_entry = load_dataset(directory, 1, 0.1).training[0]
    corners = np.array([[0, 0], [IMAGE_SIZE, 0], [IMAGE_SIZE, IMAGE_SIZE]])
    write_annotated_image(
        dirt_entry.image_path, read_image(dirt_entry.image_path), [("dirt", corners)]
    )
    dataset = load_dataset(directory, 1, 0.1)
    sampler = SegmenterSampler(
        [dataset], [], 8, LabelMapping({"pen": 0, "dirt": 1}, None, None), 64, False
    )

    def samples_dirt(candidate: SegmenterSampler) -> bool:
        return 2 in candidate(STRATEGIES["balanced"], 0, np.random.default_rng(0))["labels"]

    assert not samples_dirt(sampler.exclude_entries([dirt_entry]))
    assert samples_dirt(sampler)
