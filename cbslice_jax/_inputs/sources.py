"""What shows a row to a person: its id, text and image."""

import io
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Shaped
lazy from PIL import Image, ImageOps

from cbslice_jax._inputs.values import check_column, to_numpy

THUMBNAIL_PIXELS = 160
# Formats that Pillow decodes itself; for some others it would start another program.
IMAGE_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM")

Pixels = Shaped[np.ndarray, "height width channels"]
Span = tuple[float, float]
"""A lowest and a highest pixel value."""


class Sources(NamedTuple):
    """What shows a row to a person. `images` holds paths from `image_folder`, encoded files or pixels."""

    ids: np.ndarray | None
    texts: np.ndarray | None
    images: Any
    image_folder: Path


def check_sources(ids: Any, texts: Any, images: Any, image_folder: Path, rows: int) -> Sources:
    def column(value: Any, argument: str) -> np.ndarray | None:
        # As objects, or one long text would make NumPy reserve its length for every row.
        value = np.array(value, object) if isinstance(value, list | tuple) else value
        return None if value is None else check_column(value, argument, rows)

    if images is not None:
        if not hasattr(images, "__len__") or getattr(images, "ndim", 1) == 0 or len(images) != rows:
            raise ValueError(f"images must hold one path or array for each of the {rows} rows.")
        images = images.to_numpy() if hasattr(images, "to_numpy") else images
        if isinstance(images, np.ndarray) and images.dtype.kind == "S":
            images = to_numpy(images, "images")
        first = images[0]
        if not _is_file(first) and (pixels := to_numpy(first, "images")).ndim not in (2, 3):
            raise ValueError(
                f"images holds {pixels.dtype} rows of shape {pixels.shape}: "
                "give paths, or arrays of shape [height, width] or [height, width, channels]."
            )
    return Sources(column(ids, "ids"), column(texts, "texts"), images, image_folder)


def _is_file(source: Any) -> bool:
    return isinstance(source, str | bytes | os.PathLike | float | None)


def read_pixels(source: Any, folder: Path) -> Pixels | None:
    """The pixels of a path, an encoded file or an array, in their own type; `None` if there are none."""
    try:
        if not _is_file(source):
            pixels = _channels_last(to_numpy(source, "images"))
        elif isinstance(source, bytes):
            pixels = _decode(io.BytesIO(source))
        elif (folder / source).is_file():
            pixels = _decode(folder / source)
        else:
            return None
        if pixels.ndim != 3 or not pixels.size or pixels.shape[-1] > 4 or pixels.dtype.kind not in "biuf":
            return None
    except Exception:  # Decoders raise many types, and one damaged file must not cost the report.
        return None
    if pixels.dtype == bool:
        return pixels * np.uint8(255)
    return np.nan_to_num(pixels, posinf=0, neginf=0) if pixels.dtype.kind == "f" else pixels


def _decode(file: Path | io.BytesIO) -> Pixels:
    with Image.open(file, formats=IMAGE_FORMATS) as opened:
        if opened.width * opened.height > (Image.MAX_IMAGE_PIXELS or np.inf):
            raise ValueError("The image is too large to decode.")
        opened.draft("RGB", (2 * THUMBNAIL_PIXELS,) * 2)
        image = ImageOps.exif_transpose(opened)
    is_deep = image.mode.startswith(("I", "F"))
    return np.atleast_3d(np.asarray(image if is_deep else image.convert("RGBA")))


def colours(pixels: Pixels) -> Pixels:
    """The grey channel or the three colours, without opacity."""
    return pixels[..., : 1 if pixels.shape[-1] < 3 else 3]


def extent(pixels: Pixels) -> Span:
    """The lowest and the highest value of any colour."""
    return float(colours(pixels).min()), float(colours(pixels).max())


def joint_extent(extents: list[Span]) -> Span:
    return min(low for low, _ in extents), max(high for _, high in extents)


def read_image(source: Any, folder: Path, span: Span | None = None) -> Image.Image | None:
    """A source's `thumbnail`, or `None` if it has no pixels."""
    pixels = read_pixels(source, folder)
    return None if pixels is None else thumbnail(pixels, span)


def thumbnail(pixels: Pixels, span: Span | None = None) -> Image.Image:
    """A small RGBA image. Pixels deeper than 8 bits are stretched over `span`, or else over their own."""
    if pixels.dtype != np.uint8:
        pixels = _eight_bits(pixels, span or extent(pixels))
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).convert("RGBA")
    image.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
    return image


def _eight_bits(pixels: Pixels, span: Span) -> Pixels:
    low, high = (0, 1) if span[0] >= 0 and span[1] <= 1 else span
    shares = (pixels.astype(np.float32) - low) / ((high - low) or 1)
    if pixels.shape[-1] in (2, 4):  # Opacity has a scale of its own.
        shares[..., -1] = pixels[..., -1] / (pixels[..., -1].max() or 1)
    return np.round(255 * shares.clip(0, 1)).astype(np.uint8)


def _channels_last(pixels: np.ndarray) -> Pixels:
    if pixels.ndim == 3 and pixels.shape[-1] > 4:
        pixels = np.moveaxis(pixels, 0, -1)
    return pixels[..., None] if pixels.ndim == 2 else pixels
