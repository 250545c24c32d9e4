"""The stages common to all recipes, from loading the datasets to writing the model."""

import json
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import cv2
import numpy as np
import onnx
import torch
from torch import Tensor, nn

from lamella_train.card import Card
from lamella_train.cli import log_message
from lamella_train.dataset import DatasetEntry, load_dataset
from lamella_train.errors import RecipeError
from lamella_train.evaluation import Evaluator, Report
from lamella_train.export import export_onnx
from lamella_train.layers import Network, Precision
from lamella_train.options import MUTABLE_OPTIONS
from lamella_train.segmenter.resnet import IMAGENET, load_imagenet_weights
from lamella_train.training_loop import Batch, BatchSampler, Schedule, train_network
from lamella_train.weights import SCRATCH, load_parent_weights, save_weights

CALIBRATION_BATCH_COUNT = 6
# The keys in settings.json of the options that are stored under another name.
SETTINGS_KEYS = {
    "dataset_directories": "folders",
    "validation_fraction": "validation_share",
    "generated_fraction": "generated_share",
}

NetworkT = TypeVar("NetworkT", bound=Network)


class TrainingRun:
    def __init__(
        self,
        options: Namespace,
        task: str,
        tile_size: int,
        output: Mapping[str, Any],
        halo: int | None = None,
    ) -> None:
        """Validates the inputs, so that errors are reported before training starts."""
        self.options = options
        self.datasets = [
            load_dataset(path, weight, options.validation_fraction)
            for path, weight in zip(options.dataset_directories, options.weights, strict=True)
        ]
        torch.manual_seed(options.seed)
        self.parent = None
        if options.parent == IMAGENET:
            self.parent = load_imagenet_weights()
        elif options.parent != SCRATCH:
            self.parent = load_parent_weights(options.parent, task, options.network)
        self.device = select_device(options.device)
        credits = options.credit or [path.resolve().name for path in options.dataset_directories]
        self.card = Card(
            name=options.name,
            task=task,
            description=options.description,
            mpp=options.mpp,
            tile_size=tile_size,
            output=output,
            classes=options.classes or (),
            data=list(dict.fromkeys(credits + (self.parent.data if self.parent else []))),
            licence=options.licence or (self.parent.licence if self.parent else "not stated"),
            notes=options.notes,
            halo=halo,
        )
        cv2.setNumThreads(1)  # crops are too small to benefit from threads
        torch.set_num_threads(options.threads)
        torch.set_flush_denormal(True)

    def initialise_network(self, network: NetworkT) -> NetworkT:
        if self.parent:
            self.parent.copy_into(network)
        return network

    def train_network(
        self,
        network: nn.Module,
        sample_batch: BatchSampler,
        compute_loss: Callable[[Batch], Tensor],
        stage: str = "network",
    ) -> None:
        options = self.options
        self._record_settings(is_resuming=any(options.output_directory.glob("*.checkpoint")))
        log_message(f"Training the {stage} of {self.card.name} on {self.device}")
        schedule = Schedule(options.steps, options.learning_rate, options.seed)
        # On a CPU, all cores go to the gradient step rather than to data-loading workers.
        worker_count = options.threads - 1 if self.device.type == "cuda" else 0
        checkpoint_path = options.output_directory / f"{stage}.checkpoint"
        train_network(
            network,
            sample_batch,
            compute_loss,
            schedule,
            checkpoint_path,
            self.device,
            worker_count,
        )

    def sample_calibration_pixels(self, sample_batch: BatchSampler) -> Tensor:
        rng = np.random.default_rng(self.options.seed)
        return torch.cat([sample_batch(rng)["pixels"] for _ in range(CALIBRATION_BATCH_COUNT)])

    def get_calibration_entries(self) -> list[DatasetEntry]:
        primary_dataset = self.datasets[0]
        if not primary_dataset.validation:
            log_message(
                f"{primary_dataset.directory} has one group, "
                "so thresholds are calibrated on its training images"
            )
        return primary_dataset.validation or primary_dataset.training

    def create_evaluator(
        self, entries: Sequence[DatasetEntry], flags: Sequence[str], precision: Precision
    ) -> Evaluator:
        threads = ["--threads", str(self.options.threads)]
        return Evaluator(self.card, precision, entries, [*flags, *threads])

    def write_model(
        self,
        network: Network,
        pixels: Tensor,
        thresholds: Sequence[float],
        report: Report,
        metric_names: Sequence[str] = (),
    ) -> None:
        """Logs the values of `metric_names` in `report`, or by default all its fractions."""
        output_directory, precisions = self.options.output_directory, network.precisions
        for precision in precisions:
            onnx.save(
                export_onnx(network, precision, pixels),
                output_directory / self.card.get_onnx_name(precision),
            )
        save_weights(output_directory / f"{self.card.name}.pt", network, self.card)
        self.card.write(output_directory, precisions, thresholds)
        (output_directory / "validation.json").write_text(json.dumps(report, indent=2))
        metric_names = metric_names or [key for key in report if type(report[key]) is float]
        metrics = (f"{key} {round(report[key], 3)}" for key in metric_names)
        log_message(
            f"Thresholds {list(thresholds)}; on the calibration images: {', '.join(metrics)}"
        )
        name = self.card.name
        flags = f"--detector {name}"
        if self.options.recipe == "segmenter":
            flags = f"--segmenter {name} for artefacts, or --compartments {name} for tissue classes"
        log_message(f"Use it with: --models {output_directory} {flags}")

    def _record_settings(self, is_resuming: bool) -> None:
        output_directory = self.options.output_directory
        path = output_directory / "settings.json"
        current = get_settings(self.options)
        if is_resuming and path.exists():
            previous = json.loads(path.read_text())
            if differences := [
                f"{key} was {previous.get(key)}, is now {current[key]}"
                for key in current
                if current[key] != previous.get(key)
            ]:
                raise RecipeError(
                    f"--out {output_directory} contains a run with different settings "
                    f"({', '.join(differences)}): "
                    "repeat its command to resume it, or choose another --out"
                )
        output_directory.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(current, indent=2))


def get_settings(options: Namespace) -> dict[str, Any]:
    """Returns the options that must match when a run is resumed, as settings.json stores them."""
    settings = {
        SETTINGS_KEYS.get(key, key): value
        for key, value in vars(options).items()
        if key not in MUTABLE_OPTIONS
    }
    return dict(json.loads(json.dumps(settings, default=lambda path: str(path.resolve()))))


def select_device(name: str) -> torch.device:
    if name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if name == "cuda":
        raise RecipeError(
            "--device is cuda, but PyTorch finds no CUDA device: "
            "check the driver, or use --device cpu"
        )
    return torch.device("cpu")
