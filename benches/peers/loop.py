"""A multithreaded tile loop with openslide-python and ONNX Runtime."""

import numpy as np
import openslide
from PIL import Image

from benches.peers.detector import Array, Job, Origin, suppress_duplicates


def read_region(slide: openslide.OpenSlide, job: Job, origin: Origin, size: int) -> Array:
    x, y = np.round(np.multiply(origin, job.scale)).astype(int)
    level_0_size = round(size * job.scale)
    region = slide.read_region((int(x), int(y)), 0, (level_0_size, level_0_size))
    opaque = Image.new("RGB", region.size, "white")
    opaque.paste(region, mask=region)
    return np.asarray(opaque.resize((size, size), Image.Resampling.BICUBIC))


if __name__ == "__main__":
    job = Job()
    slide = openslide.OpenSlide(job.slide_path)

    def detect_cells(origin: Origin) -> Array:
        tile = read_region(slide, job, origin, job.tile_size)
        return job.decode_boxes(job.infer_tile(tile), origin)

    job.print_report(suppress_duplicates(job.pool.map(detect_cells, job.list_origins())))
