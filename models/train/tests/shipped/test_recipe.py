import json
import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from lamella_train.detector.network import Detector
from lamella_train.shipped import staining
from lamella_train.shipped.__main__ import main
from lamella_train.shipped.cards import CARDS, THRESHOLDS
from lamella_train.shipped.corpus import DATASETS
from lamella_train.shipped.features import fit_projection
from lamella_train.shipped.labelling import label_images
from lamella_train.shipped.loss import compute_count_difference
from lamella_train.shipped.trainer import average_chroma_taps
from tests.shipped.test_sampler import create_ellipse_image
from tests.synthetic_datasets import create_cell_dataset

MODELS_DIRECTORY = Path(__file__).parents[3]


@pytest.mark.usefixtures("_skip_without_lamella")
def test_recipe_writes_models_and_cell_types_has_the_detections_of_nuclei(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(staining, "DRAWING_COUNT", 2)
    for name, dataset in DATASETS.items():
        directory = create_cell_dataset(tmp_path / name, 1)
        if dataset.labels == "points":
            point = {"type": "Point", "coordinates": [12, 12]}
            (directory / "0.geojson.gz").unlink()
            (directory / "0.geojson").write_text(json.dumps(point))
    output_directory = tmp_path / "output"
    arguments = [str(tmp_path), "--out", str(output_directory), "--device", "cpu"]
    assert main([*arguments, "--from", "nuclei", "--step-factor", "0.0005"]) == 0
    inputs = {"image": np.random.default_rng(0).integers(0, 256, (1, 64, 96, 3), np.uint8)}
    for precision in "int8", "fp16":
        nuclei, cell_types, ki67 = (
            onnxruntime.InferenceSession(output_directory / f"{name}.{precision}.onnx").run(
                None, inputs
            )[0]
            for name in CARDS
        )
        assert ki67.shape == (1, 39, 16, 24)
        assert np.array_equal(cell_types[:, [*range(5), *range(9, 25)]], nuclei[:, :21])


@pytest.mark.parametrize("name", CARDS)
def test_shipped_card_is_the_one_that_the_recipe_writes(name: str, tmp_path: Path) -> None:
    card = CARDS[name]
    path = card.write(tmp_path, ["int8", "fp16"], [THRESHOLDS[name]] * len(card.classes))
    expected, actual = (each.read_text("utf-8") for each in (path, MODELS_DIRECTORY / path.name))
    assert tomllib.loads(actual) == tomllib.loads(expected)


def test_points_become_nuclei_with_their_class_whatever_their_score() -> None:
    image = create_ellipse_image(0.4)
    network = Detector(["nucleus"], 1, has_rays=True).eval()
    network.shift_score_logits(-5)
    (complete,), (annotated,) = label_images(network, 0.5, [image])
    torch.testing.assert_close(annotated.nuclei.centres, image.nuclei.centres)
    assert len(complete.nuclei.centres) == len(image.nuclei.centres)
    assert torch.cdist(complete.nuclei.centres, image.nuclei.centres).amin(1).max() < 4
    assert (complete.nuclei.confidences == 1).all()
    assert (complete.nuclei.class_probabilities[:, 1] == 1).all()


def test_features_have_unit_variance_and_the_components_ignore_the_nuisance() -> None:
    generator = torch.Generator().manual_seed(0)
    samples, mixing, class_axes, nuisance_axes = (
        torch.randn(count, 32, generator=generator) for count in (2000, 32, 4, 2)
    )
    samples = samples @ mixing
    features = samples @ fit_projection(samples, class_axes, nuisance_axes).T
    torch.testing.assert_close(features.std(0), torch.ones(16))
    correlations = torch.cat([features[:, 3:], samples @ nuisance_axes.T], dim=1).T.corrcoef()
    torch.testing.assert_close(correlations[:13], torch.eye(15)[:13], atol=0.01, rtol=0)


def test_averaged_kernels_ignore_fine_chroma_and_keep_fine_grey() -> None:
    kernels, stripes = torch.randn(5, 3, 4, 4), torch.tensor([1.0, -1, 1, -1]).expand(4, 4)
    averaged = kernels.clone()
    average_chroma_taps(averaged)

    def compute_response(weights: torch.Tensor, *colour: float) -> torch.Tensor:
        return (weights * torch.tensor(colour)[:, None, None] * stripes).sum((1, 2, 3))

    assert compute_response(averaged, 0.587, -0.299, 0).abs().max() < 1e-5
    expected = compute_response(kernels, 1, 1, 1)
    torch.testing.assert_close(compute_response(averaged, 1, 1, 1), expected)


def test_count_loss_moves_both_scans_towards_the_same_count() -> None:
    logits = torch.full((2, 1, 8, 8), -6.0)
    logits[:, 0, 4, 4] = torch.tensor([-0.5, -1.2])
    logits.requires_grad_()
    (gradient,) = torch.autograd.grad(compute_count_difference(logits), logits)
    assert gradient[0, 0, 4, 4] > 0 > gradient[1, 0, 4, 4]
    assert compute_count_difference(logits[[0, 0]]) == 0
