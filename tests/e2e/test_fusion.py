"""Tiling and max-fusion, compared with brute-force references on the same ONNX files."""

import itertools
import re
import tomllib

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageDraw

from tests.e2e.support import slides
from tests.e2e.support.geometry import compute_iou, compute_match_fraction
from tests.e2e.support.program import REPOSITORY_ROOT, run_lamella
from tests.e2e.support.server import Server, decode_image


def read_card(model):
    return tomllib.loads((REPOSITORY_ROOT / f"models/{model}.toml").read_text())


def infer_tiles(card, pixels):
    """Returns the origin and output of each tile at 50% overlap."""
    session = onnxruntime.InferenceSession(
        REPOSITORY_ROOT / "models" / card["files"]["int8"]["path"]
    )
    tile_size, name = card["tile"], session.get_inputs()[0].name
    starts = [range(0, length - tile_size + 1, tile_size // 2) for length in pixels.shape[:2]]

    def infer_tile(y, x):
        return session.run(None, {name: pixels[None, y : y + tile_size, x : x + tile_size]})[0][0]

    return [(x, y, infer_tile(y, x)) for y, x in itertools.product(*starts)]


def decode_tile(card, output):
    """Returns the boxes, the scores, and the centres of the grid positions that predict them."""
    scores = 1 / (1 + np.exp(-output[0]))
    rows, columns = np.nonzero(scores >= card["files"]["int8"]["thresholds"][0])
    stride, predictions = card["tile"] / len(scores), output[:, rows, columns].astype(float)
    anchors = (np.stack([columns, rows]).T + 0.5) * stride
    centres = anchors + predictions[1:3].T * stride
    half_sizes = np.exp(predictions[3:5]).T * stride / 2
    boxes = np.hstack([centres - half_sizes, centres + half_sizes])
    return boxes, scores[rows, columns].round(4), anchors


def has_context(points, context, x, y, tile_size, image_size):
    """Whether each point is at least `context` px from every edge that has a neighbouring tile."""
    is_inner = np.array([x > 0, y > 0, x + tile_size < image_size, y + tile_size < image_size])
    return ~(np.hstack([points < context, points >= tile_size - context]) & is_inner).any(1)


def suppress_duplicates(boxes, iou_threshold):
    kept = np.empty((0, 5))
    for box in sorted(boxes, key=lambda box: (-box[4], box[0], box[1])):
        if not (compute_iou(box, kept) > iou_threshold).any():
            kept = np.vstack([kept, box])
    return kept


def assert_same_cells(cells, expected):
    assert len(cells) == len(expected) > 300
    # Two candidates for a cell can have equal scores, in which case NMS may keep either.
    np.testing.assert_allclose(np.sort(cells[:, 4]), np.sort(expected[:, 4]), atol=2e-4)
    assert compute_match_fraction(cells, expected) == 1
    assert np.mean([np.abs(expected - cell).max(1).min() < 0.11 for cell in cells]) > 0.97


def test_windows_give_the_cells_of_literal_tiles_at_half_overlap(server, slide_root):
    card = read_card("nuclei")
    image_size = 4 * card["tile"]
    pixels = slides.make_mosaic(4, 4)[:image_size, :image_size]
    path = slides.write_image(slide_root / "windows.png", pixels)
    job = server.run_job(path, mpp=card["mpp"], tissue="none", tasks="cells")

    candidates = []
    for x, y, output in infer_tiles(card, pixels):
        boxes, scores, anchors = decode_tile(card, output)
        boxes = (boxes + np.tile([x, y], 2)).clip(0, image_size).round(1)
        has_halo = has_context(anchors, card["halo"], x, y, card["tile"], image_size)
        candidates.extend(np.column_stack([boxes, scores])[has_halo])
    expected = suppress_duplicates(np.unique(candidates, axis=0), card["output"]["nms_iou"])
    assert_same_cells(server.get_cells(job), expected)
    assert image_size**2 < job["summary"]["timings"]["network_pixels"] < 2 * image_size**2


def test_halo_that_is_too_small_is_refused(model_directory):
    path = model_directory / "nuclei.toml"
    path.write_text(re.sub(r"(?m)^halo = .*", "halo = 16", path.read_text()))
    result = run_lamella("models", "--models", model_directory, expect_success=False)
    assert "`halo` is 16, and the network needs" in result.stderr


def test_card_without_halo_matches_brute_force_nms(slide_root, model_directory, tmp_path):
    card_path = model_directory / "nuclei.toml"
    text = re.sub(r"(?m)^halo = .*", "", card_path.read_text())
    card_path.write_text(re.sub(r"(?m)^tile = .*", "tile = 256", text))
    card = tomllib.loads(card_path.read_text())
    # 8 x 8 tiles, which the planner groups into blocks of 2 x 2. A job of fewer than 54 tiles
    # has one tile per block, and would not test suppression within a block.
    image_size = 1152
    pixels = slides.make_mosaic(3, 3)[:image_size, :image_size]
    path = slides.write_image(slide_root / "brute.png", pixels)
    with Server(slide_root, tmp_path / "data", "--models", model_directory) as server:
        cells = server.get_cells(server.run_job(path, mpp=card["mpp"], tissue="none"))

    iou_threshold, candidates = card["output"]["nms_iou"], []
    for x, y, output in infer_tiles(card, pixels):
        boxes, scores, _ = decode_tile(card, output)
        boxes = boxes.clip(0, 256)
        is_accepted = has_context((boxes[:, :2] + boxes[:, 2:]) / 2, 56, x, y, 256, image_size)
        slide_boxes = np.column_stack([(boxes + np.tile([x, y], 2)).round(1), scores])
        candidates.extend(suppress_duplicates(slide_boxes[is_accepted], iou_threshold))
    assert_same_cells(cells, suppress_duplicates(candidates, iou_threshold))


def test_masks_match_maximum_probability_over_tiles(slide_root, model_directory, tmp_path):
    # Under other names, the classes are not verified after fusion.
    card_path = model_directory / "artefacts.toml"
    card_path.write_text(re.sub(r'(?m)^name = "', 'name = "raw ', card_path.read_text()))
    image = Image.fromarray(
        np.tile(slides.resize_pixels(slides.read_sample()[:2560, :2048], 1 / 16), (2, 3, 1))
    )
    ImageDraw.Draw(image).line([(10, 30), (200, 250), (370, 100)], fill=(20, 50, 150), width=30)
    pixels = np.asarray(image)
    path = slides.write_image(slide_root / "pen.png", pixels)
    with Server(slide_root, tmp_path / "data", "--models", model_directory) as server:
        job = server.run_job(path, mpp=8, tasks=["artefacts"], tissue="none")
        labels = np.asarray(decode_image(server.get_job_file(job, "artefacts.png")))

    card = read_card("artefacts")
    outputs, tile_size = infer_tiles(card, pixels), card["tile"]
    max_probabilities = np.zeros((len(card["classes"]), *pixels.shape[:2]), "float32")
    for x, y, output in outputs:
        window = max_probabilities[:, y : y + tile_size, x : x + tile_size]
        np.maximum(window, output, out=window)
    max_probabilities[
        max_probabilities < np.float32(card["files"]["int8"]["thresholds"])[:, None, None]
    ] = 0

    np.testing.assert_array_equal(labels > 0, max_probabilities.any(0))
    label_probabilities = np.take_along_axis(
        max_probabilities, labels[None].astype(int).clip(1) - 1, 0
    )[0]
    np.testing.assert_array_equal(label_probabilities, max_probabilities.max(0))
    pen_label = 1 + [item["name"] for item in card["classes"]].index("pen")
    assert (labels == pen_label).sum() > 10_000


@pytest.fixture(scope="module")
def tissue_pixels():
    """Copies at several scales, so that threshold crossings of single cells are uncorrelated."""
    copies = [
        slides.resize_pixels(slides.make_mosaic(6, 1), 1 + step / 30)[:512, :3072]
        for step in range(6)
    ]
    return np.vstack(copies)


@pytest.fixture(scope="module")
def reference_cells(server, slide_root, tissue_pixels):
    path = slides.write_image(
        slide_root / "unshifted.png", slides.pad_with_background(tissue_pixels, 64, 64, 64)
    )
    return server.get_cells(server.run_job(path, mpp=0.5))


@pytest.mark.parametrize(
    ("left", "top", "overlap"), [(144, 112, 0.5), (101, 155, 0.5), (64, 64, 0.625), (64, 64, 0)]
)
def test_count_is_stable_under_grid_shift_and_overlap(
    server, slide_root, tissue_pixels, reference_cells, left, top, overlap
):
    path = slides.write_image(
        slide_root / f"shift-{left}-{overlap}.png",
        slides.pad_with_background(tissue_pixels, left, top, 64),
    )
    cells = server.get_cells(server.run_job(path, mpp=0.5, overlap=overlap))

    assert len(cells) == pytest.approx(len(reference_cells), rel=0.005)
    assert all((compute_iou(cell, cells) > 0.41).sum() == 1 for cell in cells)
    cells[:, :4] -= np.tile([left - 64, top - 64], 2)
    assert compute_match_fraction(cells, reference_cells) > 0.9


@pytest.mark.parametrize("flags", [["--threads", 1], ["--threads", 5], ["--batch", 3]])
def test_results_are_independent_of_thread_count_and_batch_size(
    server, sample_job, slide_root, tmp_path, flags
):
    with Server(slide_root, tmp_path, *flags) as other_server:
        job = other_server.run_job("sample.svs")
        for name in ["cells.geojson", "artefacts.geojson", "tissue.geojson"]:
            assert (
                other_server.get_job_file(job, name).content
                == server.get_job_file(sample_job, name).content
            )
