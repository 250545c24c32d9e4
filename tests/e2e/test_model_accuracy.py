"""Accuracy of the shipped segmenter on the labelled images in LAMELLA_TEST_DATA."""

from tests.e2e.support.program import run_evaluate


def test_artefacts_recall_and_false_positive_area(real_data_directory):
    atlas = run_evaluate(real_data_directory / "artefacts/atlas", "--model", "artefacts")
    assert atlas["by_class"]["fold"]["recall"] >= 0.8
    assert atlas["by_class"]["tear"]["recall"] >= 0.6
    assert atlas["by_class"]["dirt"]["recall"] >= 0.7
    assert atlas["false_area"] <= 0.01 and atlas["worst_false_area"] <= 0.02
    assert atlas["tiles"]["penalty"] < 104  # the baseline's
    pen = run_evaluate(
        real_data_directory / "artefacts/pen",
        "--model",
        "artefacts",
        "--mask-class",
        "pen",
        "--mask-ignore",
        128,
    )
    assert pen["dice"] >= 0.9
