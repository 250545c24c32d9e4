"""A taught classifier on CoNSeP, from LAMELLA_TEST_DATA."""

import csv
import gzip
import json

import numpy as np
from scipy.spatial import KDTree
from shapely.geometry import shape

from tests.e2e.viewer.labelling import get_classes, put_correction

OPTIONS = {"detector": "cell-types", "tasks": ["cells"], "tissue": "none"}
CLICKS_PER_CLASS = 30
TRIAL_COUNT = 5
# 3 µm, as in `lamella evaluate`.
MAX_MATCH_PIXELS = 12
MAIN_CLASSES = {
    "healthy epithelial": "epithelial",
    "malignant epithelial": "epithelial",
    "inflammatory": "inflammatory",
    "fibroblast": "spindle-shaped",
    "muscle": "spindle-shaped",
    "endothelial": "spindle-shaped",
}
CLASS_NAMES = sorted(set(MAIN_CLASSES.values()))


def match_labels(image_path, centres):
    """Returns the class of each detection whose nearest label has it as its nearest, or ""."""
    document = json.loads(gzip.decompress(image_path.with_suffix(".geojson.gz").read_bytes()))
    labels = document["features"]
    boxes = np.array([shape(label["geometry"]).bounds for label in labels])
    label_centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    distances, nearest = KDTree(label_centres).query(centres)
    is_mutual = KDTree(centres).query(label_centres)[1][nearest] == np.arange(len(centres))
    names = [
        MAIN_CLASSES.get(label["properties"]["classification"]["name"], "") for label in labels
    ]
    return np.where(is_mutual & (distances <= MAX_MATCH_PIXELS), np.array(names)[nearest], "")


def analyse_split(server, directory, split):
    """Returns the jobs, and for all their cells the job's index, the centre and the true class."""
    jobs, columns = [], []
    for row in csv.DictReader((directory / "index.csv").read_text().splitlines()):
        if row["split"] == split:
            path = directory / row["file"]
            job = server.run_job(path, mpp=float(row["mpp"]), **OPTIONS)
            centres, _ = get_classes(server, job)
            columns.append(([len(jobs)] * len(centres), centres, match_labels(path, centres)))
            jobs.append(job)
    return jobs, *map(np.concatenate, zip(*columns, strict=True))


def test_30_clicks_a_class_type_the_nuclei_of_consep(real_data_server, real_data_directory):
    server, directory = real_data_server, real_data_directory / "nuclei/consep"
    jobs, job_indices, centres, classes = analyse_split(server, directory, "train")
    test_jobs, _, _, expected = analyse_split(server, directory, "test")
    rng, accuracies = np.random.default_rng(0), []
    for _ in range(TRIAL_COUNT):
        clicks = [
            put_correction(server, jobs[job_indices[index]]["slide"], *centres[index], name)
            for name in CLASS_NAMES
            for index in rng.choice(
                np.flatnonzero(classes == name), CLICKS_PER_CLASS, replace=False
            )
        ]
        draft = server.post("/v1/classifiers", json={"jobs": [job["id"] for job in jobs]}).json()
        assert draft["validation"]["example_counts"] == [CLICKS_PER_CLASS] * 3
        actual = np.concatenate(
            [get_classes(server, job, classifier=draft["name"])[1] for job in test_jobs]
        )
        accuracies.append([np.mean(actual[expected == name] == name) for name in CLASS_NAMES])
        for click in clicks:
            server.delete(click.url).raise_for_status()
    print(f"{np.sum(expected != '')} matched nuclei; by trial and class:", np.round(accuracies, 3))
    assert np.mean(accuracies) >= 0.75
