"""One real slide as DICOM, lossless OME-TIFF and JPEG 2000, each against its lower bound."""

import functools
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import mkdtemp

import imagecodecs
import numpy as np
import pydicom
import tifffile
from numpy.typing import NDArray
from PIL import Image

from benches import lower_bound
from benches.analysis import compute_medians
from benches.measure import CORE_COUNT, Settings, measure_seconds, print_table, run_command
from tests.e2e.formats.writers import write_dicom
from tests.e2e.support.program import BINARY

SLIDE, MPP = "slides/resection-he-20x.svs", 0.505
TILE_SIZE, LEVEL_FACTOR = 256, 4

Levels = list[NDArray[np.uint8]]


def read_levels(path: Path) -> Levels:
    base = tifffile.imread(path)
    image = Image.fromarray(base)
    return [base, *(np.asarray(image.reduce(LEVEL_FACTOR**index)) for index in (1, 2))]


def write_dicom_series(path: Path, levels: Levels) -> None:
    for index, pixels in enumerate(levels):
        write_dicom(
            path / f"{index}.dcm",
            [pixels],
            pydicom.uid.JPEGBaseline8Bit,
            TILE_SIZE,
            MPP * LEVEL_FACTOR**index,
            PhotometricInterpretation="YBR_FULL_422",
        )


def write_ome_tiff(path: Path, levels: Levels, compression: str, level: int) -> None:
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for index, pixels in enumerate(levels):
            tiff.write(
                pixels,
                tile=(TILE_SIZE, TILE_SIZE),
                compression=compression,
                compressionargs={"level": level},
                maxworkers=CORE_COUNT,
                subifds=None if index else len(levels) - 1,
                subfiletype=1 if index else 0,
                metadata={"PhysicalSizeX": MPP, "PhysicalSizeY": MPP},
            )


COPIES: dict[str, Callable[[Path, Levels], None]] = {
    "dicom-jpeg": write_dicom_series,
    "deflate.ome.tif": functools.partial(write_ome_tiff, compression="zlib", level=6),
    # The level is the PSNR in dB.
    "jpeg-2000.ome.tif": functools.partial(write_ome_tiff, compression="jpeg2000", level=40),
}


def measure_dicom_decoding(series: Path, mask_path: Path) -> float:
    dataset = pydicom.dcmread(series / "0.dcm")
    column_count = -(-dataset.TotalPixelMatrixColumns // TILE_SIZE)
    row_count = dataset.NumberOfFrames // column_count
    tile_mask = lower_bound.resize_mask(Image.open(mask_path), column_count, row_count)
    frames = list(pydicom.encaps.generate_frames(dataset.PixelData))
    tissue_frames = [frames[index] for index in np.flatnonzero(tile_mask)]

    def decode_frame(frame: bytes) -> None:
        imagecodecs.jpeg8_decode(frame)

    with ThreadPoolExecutor(CORE_COUNT) as pool:
        return measure_seconds(lambda: list(pool.map(decode_frame, tissue_frames)))


def measure_copy(settings: Settings, path: Path) -> list[float]:
    """The lower bound runs on all cores without a pause, so one measurement of it is enough."""
    output_directories = []

    def run_analysis() -> list[float]:
        output_directories.append(Path(mkdtemp(dir=settings.temporary_directory)))
        flags = ["--out", output_directories[-1], "--device", settings.device]
        usage, _ = run_command(BINARY, "analyze", path, "--export", "tissue.png", *flags)
        return [usage.seconds, usage.peak_megabytes]

    seconds, peak_megabytes = compute_medians(run_analysis)
    summary = json.loads((output_directories[0] / path.name / "summary.json").read_text())
    mask_path = output_directories[0] / path.name / "tissue.png"
    inference = lower_bound.measure_inference(summary["timings"]["network_pixels"], mask_path)
    measure_decoding = measure_dicom_decoding if path.is_dir() else lower_bound.measure_decoding
    decoding = measure_decoding(path, mask_path)
    return [
        *(summary["cells"]["count"], inference, decoding),
        *(seconds, seconds / (inference + decoding), peak_megabytes),
    ]


def measure_formats(settings: Settings) -> None:
    levels = read_levels(settings.data_directory / SLIDE)
    for name, write_copy in COPIES.items():
        write_copy(settings.temporary_directory / name, levels)
    del levels
    columns = ["copy", "cells", "inference, s", "decoding, s", "analyze, s"]
    columns += ["over the lower bound", "peak MB"]
    rows = ((name, *measure_copy(settings, settings.temporary_directory / name)) for name in COPIES)
    print_table("Formats", columns, rows)
