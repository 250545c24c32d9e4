"""Compares artefact recall at a fixed false-positive area, on the validation slides."""

from pathlib import Path

from lamella_train.dataset import load_dataset, write_index
from lamella_train.evaluation import Report, evaluate_model
from lamella_train.studies.trials import format_table, train_models

STEPS = 1200
VALIDATION_FRACTION = 0.4
MAX_FALSE_AREA = 0.01
THRESHOLDS = [percent / 100 for percent in range(2, 101)]
# The other classes have too few examples.
EVALUATED_CLASSES = ("fold", "tear", "dirt")
SYNTHESIS_FLAGS = ("--synthesise", "--per-object", "tear")
PRETRAINED_FLAGS = ("--from", "imagenet", *SYNTHESIS_FLAGS, "--strategy")
SMALL_FLAGS = ("--from", "scratch", "--learning-rate", 0.004, "--strategy")
METHODS = {
    "small-plain-baseline": (*SMALL_FLAGS, "baseline", "--loss", "plain"),
    "small-balanced": (*SMALL_FLAGS, "balanced", *SYNTHESIS_FLAGS),
    **{name: (*PRETRAINED_FLAGS, name) for name in ("only-positive", "generated", "balanced")},
}


def run_study(directory: Path, output_directory: Path, steps: int, job_count: int) -> str:
    common_arguments = [
        *("segmenter", directory, "--classes", *EVALUATED_CLASSES),
        *("--steps", steps, "--threshold", 0.5, "--validation-share", VALIDATION_FRACTION),
    ]
    card_paths = train_models(
        {(name,): [*common_arguments, *flags] for name, flags in METHODS.items()},
        output_directory,
        job_count,
    )
    write_index(
        output_directory, load_dataset(directory, 1, VALIDATION_FRACTION).validation, "validation"
    )
    rows = []
    for (name,), card_path in card_paths.items():
        report = _evaluate_at_limit(output_directory, card_path)
        class_scores = [report["by_class"][class_name] for class_name in EVALUATED_CLASSES]
        overall_recall = sum(scores["recall"] * scores["objects"] for scores in class_scores) / sum(
            scores["objects"] for scores in class_scores
        )
        recalls = [
            f"{recall:.0%}"
            for recall in [*(scores["recall"] for scores in class_scores), overall_recall]
        ]
        rows.append([name, f"{report['threshold']:.2f}", f"{report['false_area']:.2%}", *recalls])
    return format_table(
        ["method", "threshold", "false area", *EVALUATED_CLASSES, "all three"], rows
    )


def _evaluate_at_limit(directory: Path, card_path: Path) -> Report:
    """Returns the scores at the lowest common threshold whose false area is within the limit."""
    flags = ("--split", "validation", f"--curve={','.join(map(str, THRESHOLDS))}")
    curve: list[Report] = evaluate_model(directory, card_path, *flags)["curve"]
    return next((point for point in curve if point["false_area"] <= MAX_FALSE_AREA), curve[-1])
