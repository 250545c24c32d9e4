"""Simulates scanners on batches [B, 3, S, S]: stain intensity, focus, noise and JPEG."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from lamella_train.shipped.batch_random import BatchRandom, get_constant

MPP_AT_20X = 0.5
BLUR_RADIUS = 3
RGB_TO_YCBCR = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))
YCBCR_TO_RGB = ((1, 0, 1.402), (1, -0.344136, -0.714136), (1, 1.772, 0))
# The quantisation tables of ITU-T T.81, annex K.
LUMA_TABLE = (
    (16, 11, 10, 16, 24, 40, 51, 61),
    (12, 12, 14, 19, 26, 58, 60, 55),
    (14, 13, 16, 24, 40, 57, 69, 56),
    (14, 17, 22, 29, 51, 87, 80, 62),
    (18, 22, 37, 56, 68, 109, 103, 77),
    (24, 35, 55, 64, 81, 104, 113, 92),
    (49, 64, 78, 87, 103, 121, 120, 101),
    (72, 92, 95, 98, 112, 100, 103, 99),
)
CHROMA_TABLE = (
    (17, 18, 24, 47, 99, 99, 99, 99),
    (18, 21, 26, 66, 99, 99, 99, 99),
    (24, 26, 56, 99, 99, 99, 99, 99),
    (47, 66, 99, 99, 99, 99, 99, 99),
    *[(99,) * 8] * 4,
)


def simulate_scanner(density: Tensor, is_degraded: Tensor) -> Tensor:
    """Converts optical density to pixels of 0 to 255. `is_degraded` [B, 1, 1, 1] is stronger."""
    random = BatchRandom(len(density), density.device)

    def choose(mild: Tensor | float, strong: Tensor | float) -> Tensor:
        return torch.where(is_degraded, strong, mild)

    gain = random.sample_log_uniform(0.68, 1.42) ** choose(0.3, 1.0)
    tint = random.sample_uniform(-0.04, 0.06) + random.sample_normal(0.015, 3)
    pixels = (255 * torch.exp(-density * gain - tint)).clamp(max=255)

    is_blurred = random.sample_mask(choose(0.1, 0.5))
    is_sharpened = ~is_blurred & random.sample_mask(0.35)
    sigma = choose(random.sample_uniform(0.35, 0.7), random.sample_uniform(0.45, 1.25))
    amount = is_blurred * 1.0 - is_sharpened * random.sample_uniform(0.2, 1.0)
    pixels = pixels.lerp(blur(pixels, sigma), amount)
    noise = random.sample_mask(0.2) * random.sample_uniform(1, 4)
    pixels = (pixels + noise * torch.randn_like(pixels)).clamp(0, 255)

    # A random shift of the whole batch moves the 8 x 8 blocks relative to the network's grid.
    size = density.shape[-1]
    steps = torch.arange(size, device=density.device)
    shift = torch.randint(16, (2, 1), device=density.device)
    (rows, columns), (inverse_rows, inverse_columns) = (
        (steps + shift) % size,
        (steps - shift) % size,
    )
    is_rgb = random.sample_mask(0.3)
    compressed = compress_jpeg(
        pixels[:, :, rows[:, None], columns],
        quality=choose(random.sample_uniform(75, 95), random.sample_uniform(32, 85)),
        is_rgb=is_rgb,
        is_subsampled=~is_rgb & random.sample_mask(0.8),
    )[:, :, inverse_rows[:, None], inverse_columns]
    return torch.where(random.sample_mask(choose(0.15, 0.65)), compressed, pixels).round()


def simulate_20x_scanner(density: Tensor, is_degraded: Tensor, mpp: float) -> Tensor:
    """Scans at about 0.5 µm/px and resamples to `mpp`, as the server does with a 20x slide."""
    size = density.shape[-1]
    scanned_size = 16 * round(size * mpp / MPP_AT_20X / 16)
    if scanned_size >= size:
        return simulate_scanner(density, is_degraded)
    reduced = functional.interpolate(density, scanned_size, mode="bicubic", antialias=True)
    pixels = simulate_scanner(reduced, is_degraded)
    return (
        functional.interpolate(pixels, size, mode="bicubic", antialias=True).clamp(0, 255).round()
    )


def blur(images: Tensor, sigma: Tensor) -> Tensor:
    """A Gaussian blur with a `sigma` [B, 1, 1, 1] in pixels for each image."""
    steps = torch.arange(images.shape[-1], device=images.device)
    distances = (steps[:, None] - steps).abs()
    matrix = torch.exp(-0.5 * (distances / sigma).square()) * (distances <= BLUR_RADIUS)
    matrix = matrix / matrix.sum(-1, keepdim=True)
    return matrix @ images @ matrix.mT


def mix_channels(images: Tensor, matrix: Tensor) -> Tensor:
    """Multiplies each pixel by `matrix`, which is [N, 3] or [B, N, 3]."""
    columns = matrix[..., None, None].unbind(-3)
    return (
        (images[:, :1] * columns[0])
        .addcmul(images[:, 1:2], columns[1])
        .addcmul(images[:, 2:], columns[2])
    )


def compress_jpeg(pixels: Tensor, quality: Tensor, is_rgb: Tensor, is_subsampled: Tensor) -> Tensor:
    """Encodes and decodes as RGB, YCbCr 4:4:4 or 4:2:0. The side is a multiple of 16."""
    device = pixels.device
    scale = torch.where(quality < 50, 50 / quality, 2 - quality / 50)
    luma_table, chroma_table = (
        (get_constant(table, device) * scale).round().clamp(1, 255)
        for table in (LUMA_TABLE, CHROMA_TABLE)
    )
    centred = pixels - 128
    planes = torch.where(is_rgb, centred, mix_channels(centred, get_constant(RGB_TO_YCBCR, device)))
    luma = _quantise_blocks(planes[:, :1], luma_table)
    chroma = _quantise_blocks(planes[:, 1:], torch.where(is_rgb, luma_table, chroma_table))
    subsampled = _quantise_blocks(functional.avg_pool2d(planes[:, 1:], 2), chroma_table)
    subsampled = functional.interpolate(subsampled, scale_factor=2.0, mode="bilinear")
    planes = torch.cat([luma, torch.where(is_subsampled, subsampled, chroma)], dim=1)
    centred = torch.where(is_rgb, planes, mix_channels(planes, get_constant(YCBCR_TO_RGB, device)))
    return (centred + 128).clamp(0, 255)


def _quantise_blocks(planes: Tensor, table: Tensor) -> Tensor:
    block_count = planes.shape[-1] // 8
    steps = torch.arange(8, device=planes.device)
    basis = torch.cos((steps + 0.5) * steps[:, None] * (math.pi / 8))
    basis = basis / basis.norm(dim=1, keepdim=True)
    dct = torch.kron(torch.eye(block_count, device=planes.device), basis)
    table = table.repeat(1, 1, block_count, block_count)
    return dct.T @ ((dct @ planes @ dct.T / table).round() * table) @ dct
