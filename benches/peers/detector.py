"""Code common to all peers: Lamella's detector and tissue mask, the tile grid, and NMS."""

import argparse
import json
import os
import threading
import time
import tomllib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from PIL import Image
from scipy.spatial import KDTree

Array = NDArray[Any]
Origin = tuple[int, int]

MODEL_DIRECTORY = Path(__file__).resolve().parents[2] / "models"
CARD = tomllib.loads((MODEL_DIRECTORY / "nuclei.toml").read_text())
IOU_THRESHOLD: float = CARD["output"]["nms_iou"]
SCORE_THRESHOLD: float = CARD["files"]["int8"]["thresholds"][0]
# Score, centre offset (x, y) and log size (x, y). Any further channels are ignored.
BOX_CHANNEL_COUNT = 5
# A box counts only if its centre is this many pixels inside its tile, or as many as the overlap
# allows when two tiles disagree on the centre by CENTRE_TOLERANCE.
MAX_CONTEXT, CENTRE_TOLERANCE = 56, 3
CORE_COUNT = len(os.sched_getaffinity(0))


class Job:
    """One peer run, configured by the command line. Lengths are in model input pixels."""

    def __init__(self) -> None:
        parser = argparse.ArgumentParser()
        parser.add_argument("slide", type=Path)
        parser.add_argument("result_directory", type=Path, help="has summary.json and tissue.png")
        parser.add_argument("tile_size", type=int)
        parser.add_argument("overlap", type=int)
        arguments = parser.parse_args()
        self.slide_path: Path = arguments.slide
        self.tile_size: int = arguments.tile_size
        self.overlap: int = arguments.overlap
        self.stride = self.tile_size - self.overlap

        slide = json.loads((arguments.result_directory / "summary.json").read_text())["slide"]
        self.mpp: float = slide["mpp"]
        self.scale: float = CARD["mpp"] / self.mpp
        self.size = np.round(np.array([slide["width"], slide["height"]]) / self.scale).astype(int)
        stride_counts = np.ceil((self.size - self.tile_size).clip(0) / self.stride).astype(int)
        self.last_origin = stride_counts * self.stride
        self.tissue_mask = np.asarray(Image.open(arguments.result_directory / "tissue.png"))
        self._mask_scale = self.tissue_mask.shape[::-1] / self.size
        self._thread_state = threading.local()
        self._inference_seconds: list[float] = []
        self.pool = ThreadPoolExecutor(CORE_COUNT)
        self._start_time = time.perf_counter()

    def has_tissue(self, origin: Origin) -> bool:
        """Whether the tile contains tissue outside the half of the overlap nearest its edges."""
        margin = self.overlap // 2
        start = np.where(np.array(origin) > 0, np.add(origin, margin), 0)
        end = np.where(origin < self.last_origin, np.add(origin, margin + self.stride), self.size)
        x0, y0 = np.floor(start * self._mask_scale).astype(int)
        x1, y1 = np.ceil(end * self._mask_scale).astype(int)
        return bool((origin <= self.last_origin).all() and self.tissue_mask[y0:y1, x0:x1].any())

    def list_origins(self) -> list[Origin]:
        columns, rows = (range(0, last + 1, self.stride) for last in self.last_origin)
        return [(x, y) for y in rows for x in columns if self.has_tissue((x, y))]

    def infer_tile(self, tile: Array) -> Array:
        if not hasattr(self._thread_state, "session"):
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            path = MODEL_DIRECTORY / CARD["files"]["int8"]["path"]
            self._thread_state.session = onnxruntime.InferenceSession(path, options)
        session, start_time = self._thread_state.session, time.thread_time()
        output: Array = session.run(None, {session.get_inputs()[0].name: tile[None]})[0][0]
        self._inference_seconds.append(time.thread_time() - start_time)
        return output[:BOX_CHANNEL_COUNT]

    def decode_boxes(self, output: Array, origin: Origin) -> Array:
        """Returns the tile's cells as rows of x0, y0, x1, y1 and score."""
        rows, columns = np.nonzero(output[0] >= np.log(SCORE_THRESHOLD / (1 - SCORE_THRESHOLD)))
        predictions, output_stride = output[:, rows, columns], self.tile_size / output.shape[1]
        centres = (np.stack([columns, rows]) + 0.5 + predictions[1:3]).T * output_stride
        sizes, scores = (
            np.exp(predictions[3:5]).T * output_stride,
            1 / (1 + np.exp(-predictions[0])),
        )
        context = min(MAX_CONTEXT, self.overlap // 2 - CENTRE_TOLERANCE)
        is_near_start = (centres < context) & (np.array(origin) > 0)
        is_near_end = (centres >= self.tile_size - context) & (origin < self.last_origin)
        scores[(is_near_start | is_near_end).any(1)] = 0
        starts = centres - sizes / 2 + origin
        rectangles = np.hstack([starts, sizes]).tolist()
        indices = np.int64(cv2.dnn.NMSBoxes(rectangles, scores.tolist(), 0.01, IOU_THRESHOLD))
        cells: Array = np.column_stack([starts, starts + sizes, scores])[indices]
        return cells

    def print_report(self, cells: Array) -> None:
        centres = (cells[:, :2] + cells[:, 2:4]) / 2
        centres = centres[((centres >= 0) & (centres < self.size)).all(1)]
        x, y = (centres * self._mask_scale).astype(int).T
        report = {
            "cell_count": int(np.count_nonzero(self.tissue_mask[y, x])),
            "seconds": time.perf_counter() - self._start_time,
            "inference_thread_seconds": sum(self._inference_seconds),
        }
        print(json.dumps(report))


def suppress_duplicates(boxes_by_tile: Iterable[Array]) -> Array:
    """Greedy non-maximum suppression across tiles, among boxes with centres within 16 px."""
    boxes = np.vstack(list(boxes_by_tile))
    boxes = boxes[np.argsort(-boxes[:, 4])]
    pairs = KDTree((boxes[:, :2] + boxes[:, 2:4]) / 2).query_pairs(16, output_type="ndarray")
    first, second = boxes[pairs.T]
    sizes = np.minimum(first[:, 2:4], second[:, 2:4]) - np.maximum(first[:, :2], second[:, :2])
    intersections = sizes.clip(0).prod(1)
    unions = (boxes[:, 2:4] - boxes[:, :2]).prod(1)[pairs].sum(1) - intersections
    is_kept = np.ones(len(boxes), bool)
    for higher, lower in sorted(pairs[intersections > IOU_THRESHOLD * unions].tolist()):
        is_kept[lower] &= not is_kept[higher]
    kept: Array = boxes[is_kept]
    return kept
