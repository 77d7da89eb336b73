"""Each slice's most typical rows, as thumbnails or text."""

import base64
import io

import numpy as np
from jaxtyping import Int
lazy from PIL import Image

from cbslice_jax._inputs.dataset import Dataset
from cbslice_jax._inputs.predicting import spread
from cbslice_jax._inputs.sources import Sources, Span, extent, joint_extent, read_image, read_pixels
from cbslice_jax._report.findings import Entry
from cbslice_jax._report.record import Record
from cbslice_jax._report.text import shorten

PER_SLICE, IN_ALL = 8, 320
TEXT_LENGTH, ID_LENGTH = 400, 80
SPAN_IMAGES = 32


def typical_examples(data: Dataset, sources: Sources, record: Record) -> list[list[Entry]]:
    """Each slice's surest members that it covers, with its confusions in their proportions."""
    count = record.covered.shape[1]
    each = int(np.clip(IN_ALL // max(count, 1), 1, PER_SLICE))
    chosen = [_typical(data, record, rank)[: each if rank < IN_ALL else 0] for rank in range(count)]
    span = _shared_span(sources, [row for rows in chosen for row in rows.tolist()])
    return [[_example(data, sources, row, span) for row in rows.tolist()] for rows in chosen]


def _shared_span(sources: Sources, shown: list[int]) -> Span | None:
    """The values that the set's deep images use, so that thumbnails are visible and dark ones look dark."""

    def deep_extents(rows: list[int]) -> list[Span]:
        images = (read_pixels(sources.images[row], sources.image_folder) for row in rows)
        return [extent(pixels) for pixels in images if pixels is not None and pixels.dtype != np.uint8]

    if sources.images is None or not (extents := deep_extents(shown)):
        return None
    others = spread(np.arange(len(sources.images)), SPAN_IMAGES).tolist()
    return joint_extent(extents + deep_extents(others))


def _typical(data: Dataset, record: Record, rank: int) -> Int[np.ndarray, " m"]:
    rows, confidence = record.shown_errors(rank), record.confidence
    rows = rows[record.covered[rows, rank]] if record.covered[rows, rank].any() else rows
    pairs = data.rows.labels[rows] * np.int64(len(data.classes.names)) + data.rows.predictions[rows]
    order = np.lexsort((-confidence[rows], pairs))
    _, first, sizes = np.unique(pairs[order], return_index=True, return_counts=True)
    # Seats go to the confusions as in an election, by Sainte-Laguë's rule.
    turn = (np.arange(len(rows)) - np.repeat(first, sizes) + 0.5) / np.repeat(sizes, sizes)
    return rows[order[np.argsort(turn, kind="stable")]]


def _example(data: Dataset, sources: Sources, row: int, span: Span | None) -> Entry:
    example = {
        "id": f"row {row}" if sources.ids is None else shorten(str(sources.ids[row]), ID_LENGTH),
        "label": data.classes.names[data.rows.labels[row]],
        "prediction": data.classes.names[data.rows.predictions[row]],
        "text": None if sources.texts is None else shorten(str(sources.texts[row]), TEXT_LENGTH),
    }
    if sources.images is None:
        return example
    return example | {"image": _thumbnail(sources, row, span)}


def _thumbnail(sources: Sources, row: int, span: Span | None) -> str | None:
    """A data URI of the pixels alone, so nothing else in a file reaches the page; `None` for no image."""
    if (image := read_image(sources.images[row], sources.image_folder, span)) is None:
        return None
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image)
    kind, stream = "png" if max(flat.size) <= 64 else "jpeg", io.BytesIO()
    flat.save(stream, kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
