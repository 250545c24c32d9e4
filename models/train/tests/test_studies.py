import os
from pathlib import Path

import numpy as np
import pytest

from lamella_train.dataset import read_annotations, read_index, read_mask
from lamella_train.studies.corruptions import TABLE_4, Corruption, compute_mean_f1
from lamella_train.studies.snow import compute_p_values
from lamella_train.studies.sparse_labels import subsample_annotations
from tests.synthetic_datasets import create_cell_dataset


def test_box_and_omission_corruptions_apply_per_object() -> None:
    rng, instances = np.random.default_rng(0), np.kron(np.diag(np.arange(1, 201)), np.eye(2))
    assert Corruption(as_boxes=True)(rng, instances).sum() == 800
    mask = Corruption(omitted_fraction=0.5)(rng, instances).diagonal().reshape(-1, 2)
    assert (mask[:, 0] == mask[:, 1]).all()
    assert mask.mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.skipif("LAMELLA_TEST_DATA" not in os.environ, reason="LAMELLA_TEST_DATA is not set")
@pytest.mark.parametrize("name", ["low deformation", "high deformation", "bounding boxes"])
def test_corruption_f1_matches_paper(name: str) -> None:
    entries = read_index(Path(os.environ["LAMELLA_TEST_DATA"]) / "glas", "train")
    corruption, published_f1 = TABLE_4[name]
    assert compute_mean_f1(corruption, list(map(read_mask, entries))) == pytest.approx(
        published_f1, abs=0.035
    )


def test_subsampling_keeps_fraction_and_is_seeded(tmp_path: Path) -> None:
    full = create_cell_dataset(tmp_path / "full", 1)

    def get_kept_checksums(seed: int) -> set[float]:
        (entry,) = read_index(subsample_annotations(full, tmp_path / "thin", 0.25, seed), "train")
        return {float(annotation.polygons[0][0].sum()) for annotation in read_annotations(entry)}

    assert len(get_kept_checksums(0)) == 16
    assert get_kept_checksums(0) == get_kept_checksums(0) != get_kept_checksums(1)


def test_only_different_method_is_significant() -> None:
    first = np.linspace(0.5, 0.9, 40)
    similar = first + np.resize([0.01, -0.01], 40)
    overall, similar_pair, *others = compute_p_values(
        [list(first), list(similar), list(first - 0.2)]
    )
    assert [overall, *others] == ["< 0.001"] * 3
    assert float(similar_pair) > 0.5
