"""Trains the three shipped detectors, and writes their files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
import torch
from torch import Tensor

from lamella_train.cli import log_message
from lamella_train.detector.network import Detector
from lamella_train.export import export_onnx
from lamella_train.shipped.cards import CARDS, CELL_TYPE_LOGIT_OFFSETS, THRESHOLDS
from lamella_train.shipped.combine import combine_models
from lamella_train.shipped.corpus import OUTLINED_DATASETS, Corpus
from lamella_train.shipped.features import add_features
from lamella_train.shipped.stages import MIXTURES
from lamella_train.shipped.trainer import ScanSampler, Stage, train_stage
from lamella_train.weights import Weights, load_weights, save_weights

CALIBRATION_BATCH_COUNT = 4


@dataclass(frozen=True)
class TrainedNetwork:
    network: Detector
    calibration_pixels: Tensor


def train_shipped_detectors(
    data_directory: Path,
    output_directory: Path,
    stages: Mapping[str, Stage],
    parent: Weights | None,
    device: torch.device,
) -> None:
    """`parent` initialises the base network. Checkpoints in `output_directory` are resumed."""
    corpus = Corpus(data_directory, device)
    output_directory.mkdir(parents=True, exist_ok=True)

    def run_stage(name: str, classes: Sequence[str], weights: Weights | None) -> TrainedNetwork:
        log_message(f"Training {name} on {device}")
        network = Detector(classes, len(OUTLINED_DATASETS), has_rays=True)
        if weights:
            weights.copy_into(network)
        sampler = ScanSampler(corpus.get_sources(MIXTURES[name]), stages[name], device)
        train_stage(network, sampler, output_directory / f"{name}.checkpoint")
        pixels = torch.cat([sampler.sample()[0] for _ in range(CALIBRATION_BATCH_COUNT)])
        return TrainedNetwork(network, pixels.byte().cpu())

    base = run_stage("base", CARDS["nuclei"].classes, parent).network
    base_path = output_directory / "base.pt"
    save_weights(base_path, base, CARDS["nuclei"])
    log_message("Labelling the images that have no outlines")
    corpus.label(base.to(device), stages["nuclei"].mpp)
    weights = load_weights(str(base_path))
    trained = {name: run_stage(name, card.classes, weights) for name, card in CARDS.items()}
    write_models(trained, output_directory)
    log_message(f"Use them with: --models {output_directory}")


def write_models(trained: Mapping[str, TrainedNetwork], output_directory: Path) -> None:
    networks = {}
    for name, each in trained.items():
        classifier = trained["cell-types"] if name == "nuclei" else each
        networks[name] = add_features(
            each.network, CARDS[name].classes, classifier.network, classifier.calibration_pixels
        )
    nuclei = networks["nuclei"]
    for precision in nuclei.precisions:
        models = {
            name: export_onnx(networks[name], precision, each.calibration_pixels)
            for name, each in trained.items()
        }
        models["cell-types"] = combine_models(
            models["nuclei"], models["cell-types"], CELL_TYPE_LOGIT_OFFSETS
        )
        for name, model in models.items():
            onnx.save(model, output_directory / CARDS[name].get_onnx_name(precision))
    for name, card in CARDS.items():
        card.write(output_directory, nuclei.precisions, [THRESHOLDS[name]] * len(card.classes))
    save_weights(output_directory / "nuclei.pt", nuclei, CARDS["nuclei"])
