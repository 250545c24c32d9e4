import pytest

from lamella_train.detector import calibration as detector
from lamella_train.errors import RecipeError
from lamella_train.evaluation import Report
from lamella_train.segmenter import calibration as segmenter

CURVE = [
    {"threshold": 0.1, "f1": 0.700, "count_error": 0.01, "detected": 400},
    {"threshold": 0.2, "f1": 0.848, "count_error": 0.03, "detected": 103},
    {"threshold": 0.3, "f1": 0.850, "count_error": 0.08, "detected": 92},
]


def test_threshold_trades_f1_for_count_error() -> None:
    assert detector.choose_threshold({"labelled": 100, "curve": CURVE}, None) == 0.2


def test_threshold_matches_count_implied_by_annotated_fraction() -> None:
    assert detector.choose_threshold({"labelled": 100, "curve": CURVE}, 0.25) == 0.1


def test_calibration_without_labels_fails() -> None:
    with pytest.raises(RecipeError, match="no labels"):
        detector.choose_threshold({"labelled": 0, "curve": CURVE}, None)


def create_segmenter_reports(
    tissue_mm2: list[float], **classes: tuple[int, list[float]]
) -> dict[float, Report]:
    """Each class is (object count, false-positive fraction of each image at threshold 0)."""

    def create_report(threshold: float) -> Report:
        scores = {"recall": min(1 - threshold, 0.39), "dice": 0.5}
        return {
            "by_class": {name: scores | {"objects": spec[0]} for name, spec in classes.items()},
            "image_areas": [
                {
                    "tissue_mm2": area,
                    "false_mm2": {
                        name: spec[1][image] * (1 - threshold) * area
                        for name, spec in classes.items()
                    },
                }
                for image, area in enumerate(tissue_mm2)
            ],
        }

    return {threshold: create_report(threshold) for threshold in segmenter.THRESHOLDS}


@pytest.mark.parametrize(
    ("false_area", "expected"),
    [
        pytest.param(1, [0.6, 0.6, 0.95], id="stops when the gain is zero"),
        pytest.param(0.0056, [0.6, 0.95, 0.95], id="lowers the class with less false area first"),
        pytest.param(0.00001, [0.99, 0.99, 0.95], id="limit is unreachable"),
    ],
)
def test_segmenter_thresholds_respect_false_area(false_area: float, expected: list[float]) -> None:
    classes = {"fold": (5, [0.01, 0]), "tear": (5, [0.03, 0]), "edge": (0, [0.0, 0])}
    reports = create_segmenter_reports([10, 0], **classes)
    assert segmenter.choose_thresholds(reports, list(classes), false_area) == expected


@pytest.mark.parametrize(
    ("tears", "expected"),
    [
        pytest.param([0, 0.049, 0], [0.6, 0.6], id="on different images"),
        pytest.param([0.05, 0, 0], [0.65, 0.95], id="on the same image"),
    ],
)
def test_false_area_limit_applies_per_image(tears: list[float], expected: list[float]) -> None:
    reports = create_segmenter_reports([1, 1, 100], fold=(5, [0.048, 0, 0]), tear=(5, tears))
    assert segmenter.choose_thresholds(reports, ["fold", "tear"], 0.01) == expected


@pytest.mark.parametrize(
    ("image_count", "outlier_fraction", "expected"),
    [(10, 0.11, 0.85), (30, 0.11, 0.6), (30, 0.45, 0.9)],
)
def test_outlier_image_has_higher_limit(
    image_count: int, outlier_fraction: float, expected: float
) -> None:
    reports = create_segmenter_reports(
        [1] * image_count, tear=(5, [outlier_fraction] + [0] * (image_count - 1))
    )
    assert segmenter.choose_thresholds(reports, ["tear"], 0.01) == [expected]


def test_merged_reports_are_weighted_by_object_count_and_area() -> None:
    first = create_segmenter_reports([10], fold=(1, [0.2]), edge=(0, [0.0]))[0.9]
    second = create_segmenter_reports([30], fold=(3, [0.0]), edge=(0, [0.0]))[0.7]
    merged = segmenter.merge_reports([first, second])
    assert merged["by_class"]["fold"] == pytest.approx({"objects": 4, "recall": 0.25, "dice": 0.5})
    assert merged["by_class"]["edge"]["recall"] is None
    assert (merged["false_area"], merged["worst_false_area"]) == pytest.approx((0.005, 0.02))
