"""Chooses the detector's score threshold from the curve that `lamella evaluate` reports."""

from lamella_train.errors import RecipeError
from lamella_train.evaluation import Report


def choose_threshold(report: Report, annotated_fraction: float | None) -> float:
    """If `annotated_fraction` is None, the report's labels are assumed to be complete."""
    curve = report["curve"]
    if report["labelled"] == 0:
        raise RecipeError("the calibration images have no labels; increase --validation-share")
    if annotated_fraction is None:
        # F1 is flat near its maximum and the count is not, so trade a little F1 for count accuracy.
        f1_key = "centre_f1" if curve[0]["f1"] is None else "f1"  # points have no box to match
        best_point = max(curve, key=lambda point: point[f1_key] - point["count_error"])
    else:
        # F1 would count unlabelled cells as false positives, so match the expected count instead.
        expected_count = report["labelled"] / annotated_fraction
        best_point = min(curve, key=lambda point: abs(point["detected"] - expected_count))
    return round(float(best_point["threshold"]), 2)
