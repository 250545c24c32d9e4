"""Trains, calibrates and writes a segmenter."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor
from tqdm import tqdm

from lamella_train.dataset import Dataset, DatasetEntry, index_classes, load_dataset, make_folds
from lamella_train.errors import RecipeError
from lamella_train.evaluation import Report
from lamella_train.export import export_onnx
from lamella_train.layers import normalise_pixels
from lamella_train.run import TrainingRun
from lamella_train.segmenter.calibration import THRESHOLDS, choose_thresholds, merge_reports
from lamella_train.segmenter.labels import LabelMapping
from lamella_train.segmenter.loss import (
    LOSSES,
    compute_background_weights,
    compute_object_weights,
    compute_targets,
    trim_gap_labels,
)
from lamella_train.segmenter.network import Segmenter
from lamella_train.segmenter.sampler import CROP_SIZE, SegmenterSampler
from lamella_train.segmenter.strategies import (
    ONLY_POSITIVE,
    STRATEGIES,
    AutoEncoder,
    apply_pseudo_labels,
)
from lamella_train.training_loop import Batch


def train_segmenter(options: Namespace) -> None:
    run = TrainingRun(options, "segment", CROP_SIZE, {"layout": "probabilities"})
    primary_dataset = run.datasets[0]
    if options.cross_validate:
        folds = make_folds(primary_dataset, options.cross_validate)
        entries = primary_dataset.training + primary_dataset.validation
        sampler = _create_sampler(run, replace(primary_dataset, training=entries))
        network, pixels = _train_stages(run, sampler)
        scorers = []
        for fold_number, held_out in enumerate(folds, 1):
            fold_sampler = sampler.exclude_entries(held_out)
            fold_network, fold_pixels = _train_stages(run, fold_sampler, f"split-{fold_number}-")
            scorers.append(_create_scorer(run, fold_network, fold_pixels, held_out))
    else:
        network, pixels = _train_stages(run, _create_sampler(run, primary_dataset))
        scorers = [_create_scorer(run, network, pixels, run.get_calibration_entries())]

    thresholds = [options.threshold] * len(options.classes)
    if options.threshold is None:
        curve_flag = f"--curve={','.join(map(str, THRESHOLDS))}"
        max_thresholds = [max(THRESHOLDS)] * len(options.classes)
        curves = [
            score(max_thresholds, curve_flag)["curve"] for score in tqdm(scorers, "Calibrating")
        ]
        reports = dict(zip(THRESHOLDS, map(merge_reports, zip(*curves, strict=True)), strict=True))
        thresholds = choose_thresholds(reports, options.classes, options.false_area)
    report = merge_reports([score(thresholds) for score in scorers])
    run.write_model(network, pixels, thresholds, report)


def _create_scorer(
    run: TrainingRun, network: Segmenter, pixels: Tensor, entries: Sequence[DatasetEntry]
) -> Callable[..., Report]:
    mask_flags = {"--mask-class": run.options.mask_class, "--mask-ignore": run.options.mask_ignore}
    flags = [f"{flag}={value}" for flag, value in mask_flags.items() if value is not None]
    precision = network.precisions[0]
    evaluator = run.create_evaluator(entries, flags, precision)
    return partial(evaluator, export_onnx(network, precision, pixels))


def _create_sampler(run: TrainingRun, primary_dataset: Dataset) -> SegmenterSampler:
    """Samples the training images of `primary_dataset` and of the run's other datasets."""
    options = run.options
    class_indices = index_classes(options.classes)
    sampler = SegmenterSampler(
        [primary_dataset, *run.datasets[1:]],
        [load_dataset(path, 1, options.validation_fraction) for path in options.clean_fields],
        options.mpp,
        LabelMapping(class_indices, options.mask_class, options.mask_ignore),
        options.batch_size,
        options.synthesise,
    )
    if sampler.classes_without_examples:
        raise RecipeError(
            f"--classes includes '{sampler.classes_without_examples[0]}', "
            "but no training image has a label of that class"
        )
    return sampler


def _train_stages(
    run: TrainingRun, sampler: SegmenterSampler, prefix: str = ""
) -> tuple[Segmenter, Tensor]:
    """Returns a trained network and its calibration batch. `prefix` prefixes checkpoint names."""
    options = run.options
    strategy = STRATEGIES[options.strategy]
    per_object_labels = [options.classes.index(name) + 1 for name in options.per_object or ()]
    is_gap = [name in (options.gaps or ()) for name in options.classes]

    def compute_loss(network: Segmenter, generator: Segmenter | None, batch: Batch) -> Tensor:
        target, valid = compute_targets(batch["labels"], len(options.classes), network.stride)
        if generator:
            target = apply_pseudo_labels(generator, batch, target)
        weight = compute_object_weights(batch["labels"], per_object_labels, network.stride)
        background_weight = compute_background_weights(batch["pixels"], is_gap, network.stride)
        logits = network(normalise_pixels(batch["pixels"]))
        valid, weight = trim_gap_labels(logits, target, valid, weight, is_gap)
        return LOSSES[options.loss](logits, target, valid, weight, background_weight)

    network, generator = run.initialise_network(Segmenter(options.classes, options.network)), None
    if strategy.pretrains_encoder:
        auto_encoder = AutoEncoder(network.get_encoder(), CROP_SIZE)
        sample_batch = partial(sampler, STRATEGIES["baseline"], 0.0)
        run.train_network(
            auto_encoder, sample_batch, auto_encoder.compute_loss, f"{prefix}auto-encoder"
        )
    if strategy.uses_pseudo_labels:
        generator = run.initialise_network(Segmenter(options.classes, options.network))
        sample_batch = partial(sampler, ONLY_POSITIVE, 0.0)
        run.train_network(
            generator, sample_batch, partial(compute_loss, generator, None), f"{prefix}generator"
        )
        generator.to(run.device)
    sample_batch = partial(sampler, strategy, options.generated_fraction if generator else 0.0)
    run.train_network(
        network, sample_batch, partial(compute_loss, network, generator), f"{prefix}network"
    )
    return network, run.sample_calibration_pixels(partial(sampler, STRATEGIES["balanced"], 0.0))
