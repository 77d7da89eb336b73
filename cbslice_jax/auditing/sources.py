"""What shows a row to a person: its id, text and image."""

import io
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cbslice_jax.auditing.values import check_column, to_numpy

if TYPE_CHECKING:
    from PIL.Image import Image

THUMBNAIL_PIXELS = 160
# Formats that Pillow decodes itself; for some others it would start another program.
IMAGE_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM")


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


def read_image(source: Any, folder: Path) -> "Image | None":
    """The pixels of a path, an encoded file or an array, in RGBA and no larger than a thumbnail."""
    from PIL import Image, ImageOps

    try:
        if not _is_file(source):
            image = Image.fromarray(_eight_bits(_channels_last(to_numpy(source, "images"))))
        elif isinstance(source, bytes) or (folder / source).is_file():
            file = io.BytesIO(source) if isinstance(source, bytes) else folder / source
            with Image.open(file, formats=IMAGE_FORMATS) as opened:
                if opened.width * opened.height > (Image.MAX_IMAGE_PIXELS or np.inf):
                    return None
                opened.draft("RGB", (2 * THUMBNAIL_PIXELS,) * 2)
                image = ImageOps.exif_transpose(opened)
        else:
            return None
        if image.mode.startswith(("I", "F")):
            image = Image.fromarray(_eight_bits(np.asarray(image)))
        image = image.convert("RGBA")
    except Exception:  # Decoders raise many types, and one damaged file must not cost the report.
        return None
    image.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
    return image


def _eight_bits(pixels: np.ndarray) -> np.ndarray:
    """Deeper pixels do not say how much of their range they use, so they are stretched over it."""
    if pixels.dtype == np.uint8:
        return pixels
    pixels = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    low, high = pixels.min(), pixels.max()
    low, high = (0, 1) if low >= 0 and high <= 1 else (low, high)
    return np.round(255 * (pixels - low) / ((high - low) or 1)).astype(np.uint8)


def _channels_last(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 3 and pixels.shape[-1] > 4:
        pixels = np.moveaxis(pixels, 0, -1)
    return pixels[..., 0] if pixels.ndim == 3 and pixels.shape[-1] == 1 else pixels
