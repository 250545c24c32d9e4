"""TIAToolbox's engine, with its own reader, tiler and loader."""

from typing import Any

import numpy as np
from tiatoolbox.models.engine.io_config import IOPatchPredictorConfig
from tiatoolbox.models.engine.patch_predictor import PatchPredictor
from tiatoolbox.models.models_abc import ModelABC

from benches.peers.detector import CORE_COUNT, Array, Job, suppress_duplicates

job = Job()


class Detector(ModelABC):  # type: ignore[misc]
    def forward(self) -> None:
        pass

    @staticmethod
    def infer_batch(model: Any, batch_data: Any, *, device: str) -> Array:
        return np.stack(list(job.pool.map(job.infer_tile, batch_data.numpy())))


# A batch has about as many pixels as 32 tiles of 256 px.
batch_size = max(CORE_COUNT, 32 * 256**2 // job.tile_size**2)
engine = PatchPredictor(Detector(), batch_size=batch_size, num_workers=CORE_COUNT, verbose=False)
tiling = IOPatchPredictorConfig(
    input_resolutions=[{"units": "baseline", "resolution": 1 / job.scale}],
    patch_input_shape=(job.tile_size, job.tile_size),
    stride_shape=(job.stride, job.stride),
)
loader = engine.get_dataloader(
    job.slide_path,
    masks=job.tissue_mask,
    ioconfig=tiling,
    patch_mode=False,
    wsireader_kwargs={"mpp": job.mpp},
)
# TIAToolbox keeps every tile that intersects tissue. Apply the other peers' stricter filter.
loader.dataset.inputs = np.array(
    [tile for tile in loader.dataset.inputs if job.has_tissue(tile[:2])]
)
predictions = engine.infer_wsi(loader, save_path=None)
outputs, tile_bounds = (
    np.asarray(predictions["probabilities"]),
    np.asarray(predictions["coordinates"]),
)
job.print_report(
    suppress_duplicates(
        job.decode_boxes(output, bounds[:2])
        for output, bounds in zip(outputs, tile_bounds, strict=True)
    )
)
