"""SAHI's sliced prediction. It requires an in-memory image, so all tissue is read first."""

from typing import Any

import numpy as np
import openslide
from sahi.models.base import DetectionModel
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction

from benches.peers.detector import IOU_THRESHOLD, SCORE_THRESHOLD, Array, Job, Origin
from benches.peers.loop import read_region

job = Job()
block_size = max(1024, job.tile_size)
# SAHI truncates ratio * size to an integer.
overlap_ratio = (job.overlap + 0.5) / job.tile_size


class Detector(DetectionModel):  # type: ignore[misc]
    def load_model(self) -> None:
        pass

    def perform_batch_inference(self, images: list[Array]) -> None:
        self.tiles = images

    def convert_original_predictions(self, shift_amount: list[Any], full_shape: list[Any]) -> None:
        def predict_tile(tile: Array, origin: Origin) -> list[ObjectPrediction]:
            boxes = (
                job.decode_boxes(job.infer_tile(tile), origin)
                if job.has_tissue(origin)
                else np.empty((0, 5))
            )
            fields = {"category_id": 0, "category_name": "nucleus", "full_shape": full_shape[0]}
            return [
                ObjectPrediction(bbox=box[:4].clip(0).tolist(), score=box[4], **fields)
                for box in boxes
            ]

        self._object_prediction_list_per_image = list(
            job.pool.map(predict_tile, self.tiles, shift_amount)
        )


slide = openslide.OpenSlide(job.slide_path)
width, height = job.last_origin + job.tile_size
image = np.full((height + block_size, width + block_size, 3), 255, "uint8")
block_origins = sorted(
    {
        ((x + dx) // block_size * block_size, (y + dy) // block_size * block_size)
        for x, y in job.list_origins()
        for dx in (0, job.tile_size - 1)
        for dy in (0, job.tile_size - 1)
    }
)
for (x, y), pixels in zip(
    block_origins,
    job.pool.map(lambda origin: read_region(slide, job, origin, block_size), block_origins),
    strict=True,
):
    image[y : y + block_size, x : x + block_size] = pixels

result = get_sliced_prediction(
    image[:height, :width],
    Detector(confidence_threshold=SCORE_THRESHOLD, device="cpu"),
    slice_height=job.tile_size,
    slice_width=job.tile_size,
    overlap_height_ratio=overlap_ratio,
    overlap_width_ratio=overlap_ratio,
    perform_standard_pred=False,
    postprocess_type="NMS",
    postprocess_match_metric="IOU",
    postprocess_match_threshold=IOU_THRESHOLD,
    batch_size=64,
    verbose=0,
)
job.print_report(
    np.array([prediction.bbox.to_xyxy() for prediction in result.object_prediction_list])
)
