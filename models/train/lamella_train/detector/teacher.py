"""The trained detector that supplies what clicks lack: boxes, outlines and the other cells."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lamella_train.arrays import Floats
from lamella_train.dataset import (
    Annotation,
    DatasetEntry,
    read_annotations,
    read_image,
    write_index,
)
from lamella_train.detector.network import BOX_CHANNELS, RAY_COUNT, STRIDE, Detector
from lamella_train.detector.targets import decode_boxes
from lamella_train.errors import RecipeError
from lamella_train.evaluation import evaluate_model
from lamella_train.layers import normalise_pixels
from lamella_train.weights import (
    SHIPPED_WEIGHTS_DIRECTORY,
    find_weights_path,
    load_weights,
    read_parent_card,
)

SHIPPED_TEACHER = "nuclei"
# An input's sides must be multiples of the network's coarsest stride.
INPUT_ALIGNMENT = 32
# A point is matched to the predictions of the grid cells within this many cells of it.
SEARCH_RADIUS = 3
# The standard deviation of a click around its nucleus's centre, as a fraction of the box's size.
CLICK_DEVIATION = 0.25
# A prediction with a lower score gives only the size of a nucleus, and the point its position.
MIN_LOCATING_SCORE = 0.05

_ANGLES = torch.arange(RAY_COUNT) * (2 * torch.pi / RAY_COUNT)
_RAY_DIRECTIONS = torch.column_stack([_ANGLES.cos(), _ANGLES.sin()])


class Teacher:
    def __init__(self, parent: str) -> None:
        """Uses the model `parent` if its card is beside its weights, else the shipped one."""
        parent_card = read_parent_card(parent)
        source = parent if parent_card else SHIPPED_TEACHER
        self.mpp: float = (parent_card or read_parent_card(source))["mpp"]
        self.weights_path, self.weights = find_weights_path(source), load_weights(source)
        self.has_rays = "log ray 0" in self.weights.head
        self.has_features = self.has_rays and "feature 0" in self.weights.head
        channels = {"has_rays": self.has_rays, "has_features": self.has_features}
        self.network = Detector(["nucleus"], 1, **channels).eval()
        self.weights.copy_into(self.network)

    @torch.no_grad()
    def predict_grid(self, pixels: Tensor) -> Tensor:
        """Maps uint8 [B, H, W, 3] to [B, H / 4, W / 4, 5 (+ rays) (+ features)]."""
        network = self.network.to(pixels.device)
        grid: Tensor = network.head(network.body(normalise_pixels(pixels)))
        return grid.permute(0, 2, 3, 1)

    def measure_annotated_fraction(self, entries: Sequence[DatasetEntry], threads: int) -> float:
        """Returns the label count of `entries`, divided by the cell count that a job gives."""
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            write_index(directory, entries, "train")
            # The binary has the shipped models, and uses them for a name that has no card.
            is_shipped = self.weights_path.parent == SHIPPED_WEIGHTS_DIRECTORY
            card_path = self.weights_path.with_suffix(".toml")
            card_path = directory / card_path.name if is_shipped else card_path
            report = evaluate_model(directory, card_path, "--split=train", f"--threads={threads}")
        return float(report["labelled"] / max(report["detected"], 1))

    def outline_points(self, entry: DatasetEntry) -> DatasetEntry:
        """Returns `entry` with an outline in place of each of its points."""
        if not entry.points:
            return entry
        points = np.concatenate([point.polygons[0][0] for point in entry.points])
        _check_regions(entry, points)
        factor = entry.mpp / self.mpp
        interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
        image = read_image(entry.image_path)
        image = cv2.resize(image, None, fx=factor, fy=factor, interpolation=interpolation)
        bottom, right = (-side % INPUT_ALIGNMENT for side in image.shape[:2])
        pixels = functional.pad(torch.from_numpy(image), (0, 0, 0, right, 0, bottom), value=255)
        polygons = match_outlines(self.predict_grid(pixels[None])[0], torch.tensor(points * factor))
        outlines = [
            Annotation(point.name, [[polygon / factor]])
            for point, polygon in zip(entry.points, polygons.numpy(), strict=True)
        ]
        return replace(entry, annotations=read_annotations(entry) + outlines, points=[])


def match_outlines(grid: Tensor, points: Tensor) -> Tensor:
    """Returns the polygon [N, RAY_COUNT, 2] of the likeliest prediction for each point [N, 2]."""
    steps = torch.arange(-SEARCH_RADIUS, SEARCH_RADIUS + 1)
    positions = (points[:, None] / STRIDE).long() + torch.cartesian_prod(steps, steps)
    columns = positions[..., 0].clamp(0, grid.shape[1] - 1)
    rows = positions[..., 1].clamp(0, grid.shape[0] - 1)
    cells = grid[rows, columns]
    corners = decode_boxes(
        cells[..., 1:BOX_CHANNELS].flatten(0, 1), rows.flatten(), columns.flatten()
    ).view(len(points), -1, 2, 2)
    centres, sizes = corners.mean(2), corners[:, :, 1] - corners[:, :, 0]
    offsets = (points[:, None] - centres) / sizes
    log_likelihoods = functional.logsigmoid(cells[..., 0])
    log_likelihoods -= 0.5 * (offsets / CLICK_DEVIATION).square().sum(2)
    # A confident neighbour must not capture a click on a nucleus that the teacher misses.
    log_likelihoods -= 1e3 * (offsets.norm(dim=2) > 0.6)
    best = (torch.arange(len(points)), log_likelihoods.argmax(1))
    cells, centres, sizes = cells[best], centres[best], sizes[best]

    # Two points on one prediction are two nuclei that the teacher merges.
    _, indices, counts = torch.unique(centres, dim=0, return_inverse=True, return_counts=True)
    is_located = (counts[indices] == 1) & (cells[:, 0].sigmoid() >= MIN_LOCATING_SCORE)
    centres = torch.where(is_located[:, None], centres, points)
    if cells.shape[1] == BOX_CHANNELS:
        return centres[:, None] + _RAY_DIRECTIONS * sizes[:, None] / 2
    vertices = _RAY_DIRECTIONS * cells[:, BOX_CHANNELS : BOX_CHANNELS + RAY_COUNT, None].exp()
    low, high = vertices.amin(1, keepdim=True), vertices.amax(1, keepdim=True)
    return centres[:, None] + ((vertices - low) / (high - low) - 0.5) * sizes[:, None]


def _check_regions(entry: DatasetEntry, points: Floats) -> None:
    for annotation in read_annotations(entry):
        for ring, *_ in annotation.polygons:
            is_near = ((points >= ring.min(axis=0)) & (points <= ring.max(axis=0))).all(axis=1)
            if any(cv2.pointPolygonTest(ring, xy, False) > 0 for xy in points[is_near].tolist()):
                raise RecipeError(
                    f"in {entry.image_path}, an area of the class '{annotation.name}' contains "
                    "points, so it is a region and not a cell: "
                    "run `lamella dataset` again with --class and the cells' classes"
                )
