"""Resolves the detector's options whose defaults depend on the labels."""

from argparse import Namespace
from collections.abc import Callable, Sequence

from lamella_train.cli import log_message
from lamella_train.dataset import DatasetEntry, read_annotations
from lamella_train.detector.loss import DISTILLED
from lamella_train.errors import RecipeError
from lamella_train.options import DEFAULT_CLASS, MAX_CLASS_COUNT, resolve_schedule

# Boxes or outlines for a smaller fraction of the cells that the teacher detects are sparse.
MIN_COMPLETE_FRACTION = 0.5


def resolve_defaults(
    options: Namespace,
    entries: Sequence[DatasetEntry],
    measure_annotated_fraction: Callable[[], float],
) -> None:
    """Sets `setup`, `classes` and the schedule. `entries` are those of the first dataset."""
    has_points = any(entry.points for entry in entries)
    options.setup = options.setup or _choose_setup(options, has_points, measure_annotated_fraction)
    resolve_schedule(options)
    if not options.classes:
        uses_label_names = has_points or options.setup == DISTILLED
        names = _list_classes(options, entries) if uses_label_names else []
        options.classes = names if len(names) > 1 else [DEFAULT_CLASS]
        log_message(f"The classes are {options.classes}; --classes sets them")


def _choose_setup(
    options: Namespace, has_points: bool, measure_annotated_fraction: Callable[[], float]
) -> str:
    # Distillation keeps every cell of the teacher, which one specific class would mislabel.
    is_specific = len(options.classes or ()) == 1 and options.classes != [DEFAULT_CLASS]
    if has_points and is_specific:
        raise RecipeError(
            f"--classes has only '{options.classes[0]}', so every nucleus would get that class: "
            "also label a class of other cells, or pass --annotated-share with the fraction of "
            "these cells that have a point (1 for all)"
        )
    fraction = measure_annotated_fraction()
    if not has_points and fraction >= MIN_COMPLETE_FRACTION:
        return "tuned"
    coverage = f"The label count is {fraction:.1%} of the detected nuclei."
    if is_specific:
        log_message(
            f"{coverage} Unlabelled nuclei are trained as not '{options.classes[0]}'. "
            "If that is wrong, pass --annotated-share or --calibrate-on"
        )
        return "tuned"
    log_message(
        f"{coverage} The labels are trained as sparse, so unlabelled nuclei are still detected. "
        "If every cell of interest is labelled, pass --annotated-share 1"
    )
    return DISTILLED


def _list_classes(options: Namespace, entries: Sequence[DatasetEntry]) -> list[str]:
    renames = dict(options.merge_class)
    labels = (label for entry in entries for label in read_annotations(entry) + entry.points)
    names = sorted({renames.get(label.name, label.name) for label in labels if label.name})
    if len(names) > MAX_CLASS_COUNT:
        raise RecipeError(
            f"the labels have {len(names)} classes, and the limit is {MAX_CLASS_COUNT}: "
            "use --merge-class"
        )
    return names
