"""Plain measures of images and texts, as metadata, so that a blurred slice can be called blurred."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped
lazy from PIL import Image

from cbslice_jax._inputs.predicting import spread
from cbslice_jax._inputs.sources import (
    THUMBNAIL_PIXELS,
    Pixels,
    Sources,
    Span,
    check_sources,
    colours,
    extent,
    joint_extent,
    read_pixels,
    thumbnail,
)

IMAGE_MEASURES = ("brightness", "contrast", "sharpness", "colourfulness")
MEASURED_IMAGES = 50_000
BLOCK_PIXELS = 2**18

EIGHT_BITS, SIXTEEN_BITS = (0, 255), (0, 65535)
# Other types do not say which value is white. The usual conventions, rather than a set's own extremes,
# keep the measures of two sets comparable.
WHITES = (1, 255, 65535)
CENTRED_WHITES = (1, 3, 16, 128, 32768)
OVERSHOOT = 0.125
"""Resampling and noise push some pixels past black and white, by up to this share of the range."""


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
    table = np.full((len(images), len(IMAGE_MEASURES)), np.nan)
    rows = spread(np.arange(len(images)), MEASURED_IMAGES)
    is_plain = (
        isinstance(images, np.ndarray) and images.dtype == np.uint8 and images.shape[3:] in ((), (1,), (3,))
    )
    if is_plain and max(images.shape[1:3]) <= THUMBNAIL_PIXELS:
        for block in np.array_split(rows, min(len(rows), 1 + len(rows) * images[0].size // BLOCK_PIXELS)):
            table[block] = _of_pixels(images[block].reshape(len(block), *images.shape[1:3], -1), EIGHT_BITS)
    else:
        table[rows] = _one_by_one(sources, rows)
    return columns | dict(zip(IMAGE_MEASURES, table.T, strict=True))


def _one_by_one(sources: Sources, rows: Int[np.ndarray, " m"]) -> Float[np.ndarray, "m 4"]:
    """Images whose type has no scale are read twice: to find one for them all, and to be measured on it."""
    table = np.full((len(rows), len(IMAGE_MEASURES)), np.nan)
    extents: dict[int, Span] = {}

    def visit(place: int, shared_scale: Span | None = None) -> None:
        pixels = read_pixels(sources.images[int(rows[place])], sources.image_folder)
        if pixels is None:
            return
        if scale := _scale_of_type(pixels.dtype) or shared_scale:
            table[place] = _of_pixels(_reduced(pixels)[None], scale)
        else:
            extents[place] = extent(pixels)

    with ThreadPoolExecutor() as threads:
        list(threads.map(visit, range(len(rows))))
        if extents:
            shared_scale = _scale_of_values(*joint_extent(list(extents.values())))
            list(threads.map(lambda place: visit(place, shared_scale), extents))
    return table


def _scale_of_type(dtype: np.dtype) -> Span | None:
    """Black and white, for the types that define them."""
    return {1: EIGHT_BITS, 2: SIXTEEN_BITS}.get(dtype.itemsize) if dtype.kind == "u" else None


def _scale_of_values(low: float, high: float) -> Span:
    """Black and white in the narrowest convention that holds these values."""
    is_centred, reach = -low > OVERSHOOT * abs(high), max(-low, high)
    whites = CENTRED_WHITES if is_centred else WHITES
    white = next((each for each in whites if reach <= (1 + OVERSHOOT) * each), reach)
    return -white if is_centred else 0, white


def _reduced(pixels: Pixels) -> Pixels:
    """The colours at a thumbnail's size. Deep ones are not rounded, which would flatten a dark image."""
    if pixels.dtype == np.uint8:
        return np.asarray(thumbnail(pixels).convert("RGB"))
    planes = [Image.fromarray(plane) for plane in np.unstack(colours(pixels).astype(np.float32), axis=-1)]
    for plane in planes:
        plane.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
    return np.stack([np.asarray(plane) for plane in planes], -1)


def _of_pixels(
    pixels: Shaped[np.ndarray, "images height width channels"], scale: Span
) -> Float[np.ndarray, "images 4"]:
    black, white = scale
    channels = np.moveaxis(pixels, -1, 0).astype(np.float32, order="C")
    channels -= black
    channels *= np.float32(100 / (white - black))
    grey = channels.max(0)  # HSV's value, so that a pure colour is not called dark
    padded, contrast = np.pad(grey, ((0, 0), (1, 1), (1, 1)), "edge"), grey.std((1, 2))
    laplacian = (
        grey - (padded[:, 2:, 1:-1] + padded[:, :-2, 1:-1] + padded[:, 1:-1, 2:] + padded[:, 1:-1, :-2]) / 4
    )
    # Relative to the contrast, so that a faint image is not called blurred.
    sharpness = 100 * laplacian.std((1, 2)) / (contrast + 1e-3)
    return np.stack([grey.mean((1, 2)), contrast, sharpness, np.ptp(channels, axis=0).mean((1, 2))], 1)
