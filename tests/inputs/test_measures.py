import base64
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cbslice_jax as cb
from cbslice_jax._audit.examples import _shared_span, _thumbnail
from cbslice_jax._inputs.sources import check_sources

NOISE = np.random.default_rng(0).random((2, 16, 16, 3))
BRIGHT_AND_DARK = np.uint8(NOISE * np.reshape([255, 12], (2, 1, 1, 1)))


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: pixels.astype(np.uint16) * 257,
        lambda pixels: (pixels.astype(np.uint16) * 257).astype(">u2"),
        lambda pixels: pixels.astype(np.int32) * 257,
        lambda pixels: pixels.astype(np.int64),
        lambda pixels: pixels.astype(np.float32),
        lambda pixels: pixels / 255,
        lambda pixels: np.moveaxis(pixels / 127.5 - 1, -1, 1),
        lambda pixels: [pixels[0], pixels[1] / 255],
    ],
)
def test_the_type_of_the_pixels_does_not_change_their_measures(convert):
    found = cb.measures(images=convert(BRIGHT_AND_DARK))
    for name, expected in cb.measures(images=BRIGHT_AND_DARK).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-4)


def test_standardised_images_share_a_scale_with_each_other_and_with_a_subset():
    images = (BRIGHT_AND_DARK / 255 - 0.45) / 0.225
    bright, dark = cb.measures(images=images)["brightness"]
    assert 0 < 3 * dark < bright < 100
    assert cb.measures(images=images[1:])["brightness"] == dark


@pytest.mark.parametrize(("suffix", "dtype"), [("png", np.uint16), ("tiff", np.float32), ("tiff", np.int32)])
def test_deep_files_are_measured_on_one_scale(tmp_path, suffix, dtype):
    noise = np.random.default_rng(0).random((200, 200))
    for name, exposure in (("bright", 65535), ("dark", 100)):
        Image.fromarray((noise * exposure).astype(dtype)).save(tmp_path / f"{name}.{suffix}")
    found = cb.measures(images=[f"bright.{suffix}", f"dark.{suffix}", "absent"], image_folder=tmp_path)
    np.testing.assert_allclose(found["brightness"], [50, 50 * 100 / 65535, np.nan], rtol=0.03)
    assert found["sharpness"][1] == pytest.approx(found["sharpness"][0], rel=0.05)


def test_thumbnails_of_twelve_bits_are_visible_and_a_dark_one_looks_dark():
    sources = check_sources(None, None, BRIGHT_AND_DARK.astype(np.uint16) * 16, Path(), 2)
    span = _shared_span(sources, shown=[1])
    for row, expected in enumerate(BRIGHT_AND_DARK):
        file = base64.b64decode(_thumbnail(sources, row, span).split(",")[1])
        np.testing.assert_allclose(np.asarray(Image.open(io.BytesIO(file)), int), expected, atol=1)
