import cv2
import numpy as np
import pytest
import torch

from lamella_train.shipped.scanner import compress_jpeg


@pytest.mark.parametrize("quality", [40, 75])
@pytest.mark.parametrize("is_subsampled", [False, True])
def test_simulated_jpeg_matches_libjpeg(quality: int, is_subsampled: bool) -> None:
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    image = cv2.GaussianBlur(noise, (0, 0), 0.8)
    sampling = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444
    if is_subsampled:
        sampling = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420
    flags = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling]
    _, encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), flags)
    expected = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB), float)

    arguments = (torch.full((1, 1, 1, 1), value) for value in (quality, False, is_subsampled))
    pixels = torch.from_numpy(image).permute(2, 0, 1)[None].float()
    actual = compress_jpeg(pixels, *arguments)[0].permute(1, 2, 0).numpy()
    assert np.abs(actual - expected).mean() < 0.25 * np.abs(image - expected).mean()
