"""Checks what any classifier gives, whether or not it has concepts: probabilities and embeddings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cbslice_jax._inputs import values
from cbslice_jax._inputs.classes import check_class_count

MAX_PHRASES = 100_000
SUM_TOLERANCE = 0.05


class Probabilities(NamedTuple):
    """Each row's likeliest class, and the log-odds by which it leads the next.

    `threshold` is `None` unless only the second of two classes had its probability given.
    """

    likeliest: Int[np.ndarray, " n"]
    margins: Float[np.ndarray, " n"]
    classes: int
    threshold: float | None


class Phrases(NamedTuple):
    texts: list[str]
    vectors: Float[np.ndarray, "phrases width"]


def _table(value: Any, argument: str, rows: int | None) -> Float[np.ndarray, "n width"]:
    array = values.to_numpy(value, argument)
    if array.dtype == object and array.ndim == 1 and array.size and np.ndim(array[0]) > 0:
        array = values.to_numpy(array.tolist(), argument)
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or array.size == 0 or rows not in (None, len(array)):
        raise ValueError(
            f"{argument} has shape {array.shape}: give one vector for each of {rows or 'the'} rows."
        )
    table = values.to_float32(array, argument)
    if not np.isfinite([table.min(), table.max()]).all():
        row = np.isfinite(table).all(1).argmin()
        raise ValueError(f"{argument} holds NaN or infinity at row {row} (counting from 0): drop such rows.")
    return table


def check_probabilities(value: Any, rows: int, threshold: float) -> Probabilities:
    table = _table(value, "probabilities", rows)
    check_class_count(table.shape[1], "probabilities")
    if table.min() < -values.ROUNDING or table.max() > 1 + values.ROUNDING:
        raise ValueError("probabilities must lie within [0, 1]. If these are logits, take their softmax.")
    if not 0 < threshold < 1:
        raise ValueError(f"threshold must lie between 0 and 1, not {threshold}.")
    if table.shape[1] > 1 and (is_off := np.abs(table.sum(1) - 1) > SUM_TOLERANCE).any():
        raise ValueError(
            f"probabilities do not add up to 1 at row {is_off.argmax()}: give one for every class."
        )
    if table.shape[1] <= 2:
        second = np.float64(table[:, -1]).clip(1e-9, 1 - 1e-9)
        margins = np.abs(np.log(second / (1 - second) * (1 - threshold) / threshold))
        likeliest = table[:, -1] >= np.float32(threshold)
        return Probabilities(likeliest.astype(np.int32), margins.astype(np.float32), 2, threshold)
    if threshold != 0.5:
        raise ValueError(f"threshold needs two classes, and probabilities has {table.shape[1]}.")
    runner_up, best = np.log(np.partition(table, -2, axis=1)[:, -2:].clip(1e-30)).T
    return Probabilities(table.argmax(1).astype(np.int32), best - runner_up, table.shape[1], None)


def check_embeddings(value: Any, rows: int | None, width: int | None = None) -> Float[np.ndarray, "n width"]:
    table = _table(value, "embeddings", rows)
    if table.shape[1] > values.MAX_WIDTH:
        raise ValueError(
            f"embeddings have {table.shape[1]:,} numbers a row, and the limit is {values.MAX_WIDTH:,}. "
            "Pool them, or keep their main components."
        )
    if width not in (None, table.shape[1]):
        raise ValueError(f"embeddings have {table.shape[1]} numbers a row, but the audit's had {width}.")
    return table


def check_phrases(phrases: Any, embeddings: np.ndarray | None) -> Phrases | None:
    if phrases is None:
        return None
    if not isinstance(phrases, Mapping) or not 0 < len(phrases) <= MAX_PHRASES:
        raise ValueError(f"phrases must be a dict from up to {MAX_PHRASES:,} texts to their vectors.")
    if embeddings is None:
        raise ValueError("phrases are compared with each row's embeddings: give embeddings as well.")
    vectors = [values.to_float32(vector, "phrases").ravel() for vector in phrases.values()]
    if any(len(vector) != embeddings.shape[1] for vector in vectors):
        raise ValueError(f"phrases must have vectors of {embeddings.shape[1]} numbers, as the embeddings do.")
    return Phrases([str(text) for text in phrases], _table(np.stack(vectors), "phrases", None))
