"""The networks that are trained, in order, with their hyperparameters and data."""

from lamella_train.shipped.corpus import Mixture
from lamella_train.shipped.trainer import Stage

# `base` labels the images that have no outlines, and the other three networks start from it.
STAGES = {
    "base": Stage(3600, 1e-3, 0.5, 96, 8, scan_count=2, restains=True),
    "nuclei": Stage(2500, 5e-4, 0.4, 96, 8, scan_count=2, restains=True),
    "cell-types": Stage(2500, 1e-3, 0.4, 96, 14, scan_count=1, restains=False, class_gain=3),
    "ki67": Stage(
        5000, 1e-3, 0.5, 96, 7, scan_count=2, restains=False, class_gain=0.7, low_passes_chroma=True
    ),
}
# From random weights, `base` needs a longer schedule.
SCRATCH_BASE_STAGE = Stage(120_000, 4e-3, 0.4, 96, 8, scan_count=2, restains=True)

OUTLINE_WEIGHTS = {"monuseg": 4, "consep": 1.2, "nuinsseg": 1.3, "puma": 1.1, "tnbc": 0.6}
MIXTURES = {
    "base": Mixture(annotated=OUTLINE_WEIGHTS),
    "nuclei": Mixture(
        annotated=OUTLINE_WEIGHTS,
        model_labelled={"bcdata": 1.6, "brca-m2c": 0.6, "atlas-he": 0.9, "atlas-ihc": 0.3},
    ),
    "cell-types": Mixture(
        annotated={"consep": 2.5, "puma": 0.7}, model_labelled={"brca-m2c": 2.5, "monusac": 1}
    ),
    "ki67": Mixture(outlined_points={"bcdata": 1}),
}
