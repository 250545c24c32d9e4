"""Table 3 of Kaliuzhnyi's thesis: AP50 on MoNuSeg with subsampled training labels."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lamella_train.dataset import copy_images, read_annotations, read_index, write_annotations
from lamella_train.studies.trials import evaluate_models, format_table, train_models

STEPS = 2000
# The seeds for each percentage of labels.
SEEDS = {100: [0], 25: [0], 5: [0, 1, 2]}
THESIS_AP50 = {
    "plain": {100: 0.903, 25: 0.883, 5: 0.836},
    "alpha": {100: 0.909, 25: 0.901, 5: 0.847},
    "gbrl-alpha": {100: 0.906, 25: 0.903, 5: 0.868},
}

# The pseudo-labelling setup needs more steps for its generator, and does not apply to complete
# labels.
PSEUDO_LABEL_SETUP = "generated"
PSEUDO_LABEL_PERCENTS = (25, 5)
PSEUDO_LABEL_STEP_FACTOR = 2.5


def _get_setups(percent: int) -> list[str]:
    return (
        [*THESIS_AP50, PSEUDO_LABEL_SETUP]
        if percent in PSEUDO_LABEL_PERCENTS
        else list(THESIS_AP50)
    )


def run_study(directory: Path, output_directory: Path, steps: int, job_count: int) -> str:
    runs = {}
    for percent, seeds in SEEDS.items():
        for seed in seeds:
            subsampled_directory = subsample_annotations(
                directory, output_directory / f"labels-{percent}-{seed}", percent / 100, seed
            )
            for setup in _get_setups(percent):
                setup_steps = (
                    round(steps * PSEUDO_LABEL_STEP_FACTOR)
                    if setup == PSEUDO_LABEL_SETUP
                    else steps
                )
                runs[setup, percent, seed] = [
                    *("detector", subsampled_directory),
                    *("--from", "scratch", "--learning-rate", 0.004),
                    *("--steps", setup_steps, "--setup", setup, "--seed", seed),
                    *("--annotated-share", percent / 100),
                ]
    reports = evaluate_models(train_models(runs, output_directory, job_count), directory)

    def collect_metric(metric: str, setup: str, percent: int) -> list[float]:
        return [reports[setup, percent, seed][metric] for seed in SEEDS[percent]]

    ap50: dict[str, dict[int, list[float]]] = {}
    for percent in SEEDS:
        for setup in _get_setups(percent):
            ap50.setdefault(setup, {})[percent] = collect_metric("ap50", setup, percent)
    _plot_ap50(ap50, output_directory / "sparse-labels.png")
    rows = (
        [
            f"{percent}%",
            f"`{setup}`",
            _format_mean_and_sd(ap50[setup][percent]),
            THESIS_AP50[setup][percent] if setup in THESIS_AP50 else "",
            f"{np.mean(collect_metric('count_error', setup, percent)):.0%}",
        ]
        for percent in SEEDS
        for setup in _get_setups(percent)
    )
    return format_table(["labels", "set-up", "AP50", "thesis", "count error"], rows)


def subsample_annotations(
    directory: Path, output_directory: Path, fraction: float, seed: int
) -> Path:
    """Copies the training split, keeping a random `fraction` of each image's annotations."""
    rng = np.random.default_rng(seed)
    entries = read_index(directory, "train")
    for entry, copy in zip(entries, copy_images(entries, output_directory), strict=True):
        annotations = read_annotations(entry)
        kept_indices = rng.permutation(len(annotations))[: round(len(annotations) * fraction)]
        write_annotations(copy.image_path, (annotations[index] for index in kept_indices))
    return output_directory


def _format_mean_and_sd(values: list[float]) -> str:
    return f"{np.mean(values):.3f}" + (f" ± {np.std(values, ddof=1):.3f}" if values[1:] else "")


def _plot_ap50(ap50: dict[str, dict[int, list[float]]], path: Path) -> None:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for setup, colour in zip(ap50, ("#0072b2", "#e69f00", "#009e73", "#000000"), strict=True):
        means = [np.mean(values) for values in ap50[setup].values()]
        axes.plot(list(ap50[setup]), means, "o-", color=colour, label=setup)
        if published := THESIS_AP50.get(setup):
            label = f"{setup}, thesis"
            axes.plot(list(published), list(published.values()), "x:", color=colour, label=label)
    axes.set(xscale="log", xlabel="training labels kept", ylabel="AP50 on MoNuSeg's test split")
    axes.set_xticks(list(SEEDS), [f"{percent}%" for percent in SEEDS])
    axes.minorticks_off()
    axes.legend(frameon=False, fontsize=8)
    figure.savefig(path, dpi=110)
