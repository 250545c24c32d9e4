"""Trains, calibrates and writes a detector."""

import math
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from torch import Tensor

from lamella_train.card import Card
from lamella_train.dataset import DatasetEntry, index_classes, read_annotations, read_index
from lamella_train.detector.calibration import choose_threshold
from lamella_train.detector.defaults import resolve_defaults
from lamella_train.detector.distillation import (
    compute_distillation_loss,
    compute_inherited_loss,
    fit_class_weights,
)
from lamella_train.detector.loss import GENERATOR_SETUP, SETUPS, Setup, compute_detection_loss
from lamella_train.detector.network import (
    BOX_CHANNELS,
    FEATURE_COUNT,
    HALO,
    RAY_COUNT,
    TILE_SIZE,
    Detector,
)
from lamella_train.detector.pseudo_labels import PseudoLabeller
from lamella_train.detector.sampler import DetectorSampler
from lamella_train.detector.teacher import Teacher
from lamella_train.errors import RecipeError
from lamella_train.evaluation import Evaluator
from lamella_train.export import export_onnx
from lamella_train.layers import normalise_pixels
from lamella_train.run import TrainingRun
from lamella_train.training_loop import Batch

NMS_IOU = 0.4
# The curve's step of 0.01 is too coarse for thresholds below this.
MIN_THRESHOLD = 0.1
LOGIT_STEP = 1.5
MAX_LOGIT_STEPS = 5
MAX_COUNTED_IMAGE_COUNT = 32
PROBE_BATCH_COUNT = 40
# The other metrics count unlabelled cells as errors.
SPARSE_METRICS = ("labelled", "detected", "centre_recall")


def train_detector(options: Namespace) -> None:
    output = {"layout": "grid", "nms_iou": NMS_IOU}
    run = TrainingRun(options, "detect", TILE_SIZE, output, HALO)
    primary_entries = run.datasets[0].training + run.datasets[0].validation
    counted_entries = _select_counted_entries(primary_entries)
    load_teacher = cache(lambda: Teacher(options.parent))
    measure_annotated_fraction = cache(
        lambda: load_teacher().measure_annotated_fraction(counted_entries, options.threads)
    )
    resolve_defaults(options, primary_entries, measure_annotated_fraction)
    run.card = replace(run.card, classes=options.classes)
    setup = SETUPS[options.setup]

    annotated_fraction = options.annotated_fraction
    if options.calibrate_on:
        calibration_entries = read_index(options.calibrate_on, "train")
    elif setup.is_distilled and not annotated_fraction:
        # The target is the teacher's count, which needs no held-out labels.
        calibration_entries, annotated_fraction = counted_entries, measure_annotated_fraction()
        run.datasets = [
            replace(each, training=each.training + each.validation, validation=[])
            for each in run.datasets
        ]
    else:
        calibration_entries = run.get_calibration_entries()
    merge_flags = [f"--merge-class={source}={target}" for source, target in options.merge_class]
    evaluator = run.create_evaluator(calibration_entries, merge_flags, "int8")

    has_points = any(entry.points for dataset in run.datasets for entry in dataset.training)
    teacher = load_teacher() if setup.is_distilled or has_points else None
    datasets = run.datasets
    if teacher:
        datasets = [
            replace(each, training=[teacher.outline_points(entry) for entry in each.training])
            for each in datasets
        ]
        run.card = _credit_teacher(run, teacher)
    sampler = DetectorSampler(
        datasets,
        options.mpp,
        _get_class_indices(options),
        options.batch_size,
        options.synthesise,
        centres_on_labels=setup.is_distilled,
    )
    pixels = run.sample_calibration_pixels(sampler)

    def create_network(**channels: bool) -> Detector:
        return run.initialise_network(Detector(options.classes, len(datasets), **channels))

    generator = None
    if setup.uses_pseudo_labels:
        network = create_network()
        compute_loss = partial(_compute_loss, network, GENERATOR_SETUP, None, None)
        run.train_network(network, sampler, compute_loss, "generator")
        threshold = _calibrate_threshold(network, pixels, evaluator, annotated_fraction)
        generator = PseudoLabeller(network.to(run.device), threshold)

    has_rays, has_features = (teacher.has_rays, teacher.has_features) if teacher else (False, False)
    network = create_network(has_rays=has_rays, has_features=has_features)
    counts = {"rays": RAY_COUNT * has_rays, "features": FEATURE_COUNT * has_features}
    run.card = replace(run.card, output=output | {key: n for key, n in counts.items() if n})
    evaluator = replace(evaluator, card=run.card)
    if setup.is_distilled and len(options.classes) > 1:
        rng = np.random.default_rng(options.seed)
        batches = (sampler(rng) for _ in range(min(options.steps, PROBE_BATCH_COUNT)))
        fit_class_weights(network, len(options.classes), batches)
    run.train_network(network, sampler, partial(_compute_loss, network, setup, generator, teacher))
    threshold = _calibrate_threshold(network, pixels, evaluator, annotated_fraction)
    thresholds = [threshold] * len(options.classes)
    report = evaluator(export_onnx(network, "int8", pixels), thresholds)
    is_sparse = not options.calibrate_on and (annotated_fraction or 1) < 1
    run.write_model(network, pixels, thresholds, report, SPARSE_METRICS if is_sparse else ())


def _select_counted_entries(entries: Sequence[DatasetEntry]) -> list[DatasetEntry]:
    """Returns evenly spaced labelled images, on which labels and detections are counted."""
    labelled = [entry for entry in entries if read_annotations(entry) or entry.points]
    if not labelled:
        raise RecipeError(f"the images of {entries[0].image_path.parent} have no labelled object")
    return labelled[:: math.ceil(len(labelled) / MAX_COUNTED_IMAGE_COUNT)]


def _credit_teacher(run: TrainingRun, teacher: Teacher) -> Card:
    """A model that learns from the teacher's output inherits its terms, even from scratch."""
    return replace(
        run.card,
        data=list(dict.fromkeys([*run.card.data, *teacher.weights.data])),
        licence=run.options.licence or teacher.weights.licence,
    )


def _compute_loss(
    network: Detector,
    setup: Setup,
    generator: PseudoLabeller | None,
    teacher: Teacher | None,
    batch: Batch,
) -> Tensor:
    if generator:
        batch = generator.add_pseudo_labels(batch)
    if setup.is_distilled:
        # A few images would shift the batch statistics, and with them every score.
        network.body.eval()
    grid: Tensor = network(normalise_pixels(batch["pixels"]), batch["dataset_indices"])
    boxes, labels, loss = batch["boxes"], batch["labels"], grid.new_zeros(())
    if teacher:
        teacher_cells = teacher.predict_grid(batch["original_pixels"])
        if inherited_count := teacher_cells.shape[-1] - BOX_CHANNELS:
            grid, inherited = grid[:, :-inherited_count], grid[:, -inherited_count:]
            loss = compute_inherited_loss(inherited.permute(0, 2, 3, 1), teacher_cells)
        if setup.is_distilled:
            cells = grid.permute(0, 2, 3, 1)
            return loss + compute_distillation_loss(cells, teacher_cells, boxes, labels)
    return loss + compute_detection_loss(grid, boxes, labels, setup, batch.get("confidence"))


def _calibrate_threshold(
    network: Detector, pixels: Tensor, evaluator: Evaluator, annotated_fraction: float | None
) -> float:
    """Returns the threshold. Sparse labels lower all scores, so this may shift their logits up."""
    for _ in range(MAX_LOGIT_STEPS):
        report = evaluator(
            export_onnx(network, "int8", pixels), [0.5] * len(evaluator.card.classes)
        )
        threshold = choose_threshold(report, annotated_fraction)
        if threshold >= MIN_THRESHOLD:
            return threshold
        network.shift_score_logits(LOGIT_STEP)
    raise RecipeError(
        f"the calibrated threshold stays below {MIN_THRESHOLD}: increase --steps"
        + (f", or check --annotated-share {annotated_fraction}" if annotated_fraction else "")
    )


def _get_class_indices(options: Namespace) -> dict[str | None, int] | None:
    if len(options.classes) == 1:
        return None
    indices = index_classes(options.classes)
    for source, target in options.merge_class:
        if target not in options.classes:
            raise RecipeError(
                f"--merge-class {source}={target}: '{target}' is not one of "
                f"--classes {options.classes}"
            )
        indices[source] = options.classes.index(target)
    return indices
