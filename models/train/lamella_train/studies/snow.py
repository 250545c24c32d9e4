"""Tables 4 and 5 of Foucart et al. (2020): gland segmentation on GlaS from corrupted labels."""

from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
from scikit_posthocs import posthoc_nemenyi_friedman
from scipy.stats import friedmanchisquare

from lamella_train.dataset import copy_images, read_index, read_mask
from lamella_train.studies.corruptions import TABLE_4, Corruption, compute_mean_f1
from lamella_train.studies.trials import evaluate_models, format_table, train_models

STEPS = 2000
HALF_SIZE_MPP = 1.24
LABEL_VARIANTS = {"original": Corruption(), "omitted": Corruption(omitted_fraction=0.5)}
TABLE_5 = {
    "baseline": {"original": 0.841, "omitted": 0.231},
    "only-positive": {"original": 0.836, "omitted": 0.768},
    "generated": {"original": 0.837, "omitted": 0.764},
}


def run_study(directory: Path, output_directory: Path, steps: int, job_count: int) -> str:
    entries = read_index(directory, "train")
    instance_maps = [read_mask(entry) for entry in entries]
    runs = {}
    for variant, corruption in LABEL_VARIANTS.items():
        rng = np.random.default_rng(0)
        copies = copy_images(entries, output_directory / variant)
        for copy, instances in zip(copies, instance_maps, strict=True):
            cv2.imwrite(str(copy.image_path.with_suffix(".mask.png")), corruption(rng, instances))
        for strategy in TABLE_5:
            runs[strategy, variant] = [
                *("segmenter", output_directory / variant),
                *("--classes", "gland", "--mpp", HALF_SIZE_MPP),
                *("--from", "scratch", "--learning-rate", 0.004, "--steps", steps),
                *("--strategy", strategy, "--generated-share", 1),
                *("--loss", "plain", "--threshold", 0.5),
            ]
    reports = evaluate_models(train_models(runs, output_directory, job_count), directory)
    f1 = {key: report["image_dice"] for key, report in reports.items()}

    corruption_rows = (
        [name, f"{compute_mean_f1(corruption, instance_maps):.3f}", f"{published_f1:.3f}"]
        for name, (corruption, published_f1) in TABLE_4.items()
    )
    score_rows = (
        [variant, f"`{strategy}`", f"{np.mean(f1[strategy, variant]):.3f}", published_f1[variant]]
        for variant in LABEL_VARIANTS
        for strategy, published_f1 in TABLE_5.items()
    )
    pairs = [f"{first} and {second}" for first, second in combinations(TABLE_5, 2)]
    test_rows = (
        [variant, *compute_p_values([f1[strategy, variant] for strategy in TABLE_5])]
        for variant in LABEL_VARIANTS
    )
    return "\n".join(
        [
            format_table(["corruption", "F1", "paper"], corruption_rows),
            format_table(["labels", "strategy", "F1", "paper"], score_rows),
            format_table(["labels", "Friedman", *pairs], test_rows),
        ]
    )


def compute_p_values(scores: list[list[float]]) -> list[str]:
    """Returns Friedman's p-value, then Nemenyi's for each pair, from paired per-image `scores`."""
    nemenyi = posthoc_nemenyi_friedman(np.transpose(scores)).to_numpy()
    pairs = [nemenyi[pair] for pair in combinations(range(len(scores)), 2)]
    return [
        f"{p:.3f}" if p >= 0.001 else "< 0.001" for p in [friedmanchisquare(*scores).pvalue, *pairs]
    ]
