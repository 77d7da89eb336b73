"""Each slice's most typical rows, as thumbnails or text."""

import base64
import io
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cbslice_jax.auditing.dataset import Dataset
from cbslice_jax.auditing.findings import Findings
from cbslice_jax.auditing.values import check_column, to_numpy
from cbslice_jax.io.text import shorten

if TYPE_CHECKING:
    from PIL.Image import Image

PER_SLICE, IN_ALL = 8, 320
THUMBNAIL_PIXELS = 160
TEXT_LENGTH, ID_LENGTH = 400, 80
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


def typical_examples(
    data: Dataset, sources: Sources, assignment: Int[np.ndarray, " n"], confidence: Float[np.ndarray, " n"]
) -> list[list[Findings]]:
    """The surest members of each slice, in rank order."""
    rows = np.flatnonzero(assignment >= 0)
    rows = rows[np.argsort(-confidence[rows], kind="stable")]
    ranks = np.unique(assignment[rows])
    each = int(np.clip(IN_ALL // max(len(ranks), 1), 1, PER_SLICE))
    chosen = [
        rows[assignment[rows] == rank][: each if place < IN_ALL else 0] for place, rank in enumerate(ranks)
    ]
    return [[_example(data, sources, row) for row in members.tolist()] for members in chosen]


def _example(data: Dataset, sources: Sources, row: int) -> Findings:
    example = {
        "id": f"row {row}" if sources.ids is None else shorten(str(sources.ids[row]), ID_LENGTH),
        "label": data.classes.names[data.labels[row]],
        "prediction": data.classes.names[data.predictions[row]],
        "text": None if sources.texts is None else shorten(str(sources.texts[row]), TEXT_LENGTH),
    }
    if sources.images is None:
        return example
    return example | {"image": _thumbnail(sources.images[row], sources.image_folder)}


def _is_file(source: Any) -> bool:
    return isinstance(source, str | bytes | os.PathLike | float | None)


def read_image(source: Any, folder: Path) -> "Image | None":
    """The pixels of a path, an encoded file or an array, in RGBA and no larger than a thumbnail."""
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            if not _is_file(source):
                image = Image.fromarray(_eight_bits(_channels_last(to_numpy(source, "images"))))
            elif isinstance(source, bytes) or (folder / source).is_file():
                file = io.BytesIO(source) if isinstance(source, bytes) else folder / source
                with Image.open(file, formats=IMAGE_FORMATS) as opened:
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


def _thumbnail(source: Any, folder: Path) -> str | None:
    """A data URI of the pixels alone, so nothing else in a file reaches the page; `None` for no image."""
    from PIL import Image

    if (image := read_image(source, folder)) is None:
        return None
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image)
    kind, stream = "png" if max(flat.size) <= 64 else "jpeg", io.BytesIO()
    flat.save(stream, kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"


def _channels_last(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 3 and pixels.shape[-1] > 4:
        pixels = np.moveaxis(pixels, 0, -1)
    return pixels[..., 0] if pixels.ndim == 3 and pixels.shape[-1] == 1 else pixels
