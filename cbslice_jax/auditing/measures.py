"""Plain measures of images and texts, as metadata, so that a blurred slice can be called blurred."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from cbslice_jax.auditing.forward import spread
from cbslice_jax.auditing.sources import THUMBNAIL_PIXELS, Sources, check_sources, read_image

IMAGE_MEASURES = ("brightness", "contrast", "sharpness", "colourfulness")
MEASURED_IMAGES = 50_000
BLOCK_PIXELS = 2**18


def measures(
    *, images: Any = None, texts: Any = None, image_folder: str | os.PathLike[str] = "."
) -> dict[str, np.ndarray]:
    """The metadata that `audit` derives from images and texts, for other rows such as the training set's."""
    rows = len(texts if images is None else images)
    return measure(check_sources(None, texts, images, Path(image_folder), rows))


def measure(sources: Sources) -> dict[str, Float[np.ndarray, " n"]]:
    """A text's length in characters, and an image's measures from 0 to about 100. NaN where there is none."""
    columns = {}
    if sources.texts is not None:
        columns["length"] = np.array(
            [len(t) if isinstance(t, str) and t else np.nan for t in sources.texts.tolist()]
        )
    if (images := sources.images) is None:
        return columns
    table, rows = (
        np.full((len(images), len(IMAGE_MEASURES)), np.nan),
        spread(np.arange(len(images)), MEASURED_IMAGES),
    )

    def from_file(row: int) -> None:
        if (image := read_image(images[row], sources.image_folder)) is not None:
            table[row] = _of_pixels(np.asarray(image.convert("RGB"))[None])

    is_plain = (
        isinstance(images, np.ndarray) and images.dtype == np.uint8 and images.shape[3:] in ((), (1,), (3,))
    )
    if is_plain and max(images.shape[1:3]) <= THUMBNAIL_PIXELS:
        for block in np.array_split(rows, min(len(rows), 1 + len(rows) * images[0].size // BLOCK_PIXELS)):
            table[block] = _of_pixels(images[block].reshape(len(block), *images.shape[1:3], -1))
    else:
        with ThreadPoolExecutor() as threads:
            list(threads.map(from_file, rows.tolist()))
    return columns | dict(zip(IMAGE_MEASURES, table.T, strict=True))


def _of_pixels(pixels: UInt8[np.ndarray, "images height width channels"]) -> Float[np.ndarray, "images 4"]:
    channels = np.moveaxis(pixels, -1, 0).astype(np.float32, order="C") * np.float32(100 / 255)
    grey = channels.max(0)  # HSV's value, so that a pure colour is not called dark
    padded, contrast = np.pad(grey, ((0, 0), (1, 1), (1, 1)), "edge"), grey.std((1, 2))
    laplacian = (
        grey - (padded[:, 2:, 1:-1] + padded[:, :-2, 1:-1] + padded[:, 1:-1, 2:] + padded[:, 1:-1, :-2]) / 4
    )
    # Relative to the contrast, so that a faint image is not called blurred.
    sharpness = 100 * laplacian.std((1, 2)) / (contrast + 1e-3)
    return np.stack([grey.mean((1, 2)), contrast, sharpness, np.ptp(channels, axis=0).mean((1, 2))], 1)
