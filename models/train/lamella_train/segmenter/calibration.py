"""Chooses a segmenter's thresholds subject to a limit on false-positive area."""

from collections.abc import Mapping, Sequence

import numpy as np

from lamella_train.arrays import Floats
from lamella_train.evaluation import Report

THRESHOLDS = (0.99, 0.98, 0.97, 0.95, 0.93, *(percent / 100 for percent in range(90, 25, -5)))
# For classes with no calibration examples, where the gain from a lower threshold is unknown.
DEFAULT_THRESHOLD = 0.95
# Maps a quantile of the per-image false area to its limit, as a multiple of `false_area`. With the
# lower limit on every image, one outlier would determine all thresholds.
QUANTILE_LIMITS = {0.95: 2, 1.0: 5}


def choose_thresholds(
    reports: Mapping[float, Report], classes: Sequence[str], false_area: float
) -> list[float]:
    """Greedily lowers the threshold with the best ratio of score gain to added false area."""
    max_threshold = max(reports)
    current = {
        name: max_threshold
        for name, metrics in reports[max_threshold]["by_class"].items()
        if metrics["objects"]
    }
    tissue_mm2 = _get_tissue_mm2(reports[max_threshold]["image_areas"])

    def sum_false_mm2(thresholds: Mapping[str, float]) -> Floats:
        by_class = (
            [image["false_mm2"].get(name, 0.0) for image in reports[value]["image_areas"]]
            for name, value in thresholds.items()
        )
        return sum(map(np.array, by_class), np.zeros(len(tissue_mm2)))

    def is_within_limits(thresholds: Mapping[str, float]) -> bool:
        areas = sum_false_mm2(thresholds)
        return bool(areas.sum() / tissue_mm2.sum() <= false_area) and all(
            np.quantile(areas / tissue_mm2, quantile, method="higher") / multiple <= false_area
            for quantile, multiple in QUANTILE_LIMITS.items()
        )

    def sum_scores(thresholds: Mapping[str, float]) -> float:
        # With incomplete labels, Dice alone favours false negatives and recall false positives.
        scores = (reports[value]["by_class"][name] for name, value in thresholds.items())
        return sum(float(metrics["recall"] + metrics["dice"]) for metrics in scores)

    def compute_gain_ratio(thresholds: Mapping[str, float]) -> float:
        cost = float((sum_false_mm2(thresholds) - sum_false_mm2(current)).sum() / tissue_mm2.sum())
        return (sum_scores(thresholds) - sum_scores(current)) / max(cost, 1e-6)

    while True:
        candidates = (
            {**current, name: lower}
            for name in current
            for lower in reports
            if lower < current[name]
        )
        best = max(filter(is_within_limits, candidates), key=compute_gain_ratio, default=None)
        if best is None or compute_gain_ratio(best) <= 0:
            return [current.get(name, DEFAULT_THRESHOLD) for name in classes]
        current = best


def merge_reports(reports: Sequence[Report]) -> Report:
    """Merges reports on disjoint images. Recall and Dice are means weighted by object count."""
    if len(reports) == 1:
        return reports[0]
    images = [image for report in reports for image in report["image_areas"]]

    def merge_class_scores(name: str) -> Report:
        scores = (report["by_class"].get(name) for report in reports)
        nonempty = [metrics for metrics in scores if metrics and metrics["objects"]]
        object_count = sum(metrics["objects"] for metrics in nonempty)
        return {"objects": object_count} | {
            key: sum(metrics[key] * metrics["objects"] for metrics in nonempty) / object_count
            if object_count
            else None
            for key in ("recall", "dice")
        }

    names = sorted({name for report in reports for name in report["by_class"]})
    false_mm2 = np.array([sum(image["false_mm2"].values()) for image in images])
    tissue_mm2 = _get_tissue_mm2(images)
    return {
        "images": len(images),
        "by_class": {name: merge_class_scores(name) for name in names},
        "false_area": float(false_mm2.sum() / tissue_mm2.sum()),
        "worst_false_area": float((false_mm2 / tissue_mm2).max()),
        "image_areas": images,
    }


def _get_tissue_mm2(images: Sequence[Report]) -> Floats:
    """Returns positive areas, so that an image without tissue has a false fraction of 0."""
    return np.array([max(image["tissue_mm2"], 1e-12) for image in images])
