"""Runs a head on NumPy rows, a block at a time."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree

from cbslice_jax._core.heads.base import BaseHead, two_or_more
from cbslice_jax._core.heads.dense import LinearHead, MLPHead
from cbslice_jax._core.interventions import class_logits
from cbslice_jax._core.support.padding import pad_rows

BLOCK_ROWS = 2048
BLOCK_SCORES = 2**18


def take_rows(context: PyTree, rows: Any) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[rows], context)


def class_scores(
    head: BaseHead, logits: Float[np.ndarray, "n k"], context: PyTree = None
) -> Float[np.ndarray, "n classes"]:
    """Class logits of a modest number of rows. A linear or MLP head runs in NumPy, without compiling."""
    if isinstance(head, LinearHead | MLPHead):
        return two_or_more(head.forward(head.consumed(logits), None))
    blocks = []
    for start in range(0, len(logits), BLOCK_ROWS):
        block = take_rows((logits, context), slice(start, start + BLOCK_ROWS))
        blocks.append(np.asarray(class_logits(head, *pad_rows(block, BLOCK_ROWS)))[: len(block[0])])
    return np.concatenate(blocks)


def predict(
    head: BaseHead, logits: Float[np.ndarray, "n k"], context: PyTree = None
) -> Int[np.ndarray, " n"]:
    predictions = np.empty(len(logits), np.int32)
    block = (
        max(256, BLOCK_SCORES // max(np.shape(head.weight)))
        if isinstance(head, LinearHead | MLPHead)
        else BLOCK_ROWS
    )
    for start in range(0, len(logits), block):
        rows = slice(start, start + block)
        scores = class_scores(head, logits[rows], take_rows(context, rows))
        predictions[rows] = best = scores.argmax(axis=1)
        # A class may be masked with -inf, but the best score must be a number.
        if not (usable := np.isfinite(scores[np.arange(len(best)), best])).all():
            raise ValueError(
                f"head returns NaN or infinity at row {start + usable.argmin()}: check its weights."
            )
    return predictions


def spread(rows: Int[np.ndarray, " n"], most: int) -> Int[np.ndarray, " m"]:
    """At most `most` of the rows, in order. The draw is fixed, so results do not vary with it."""
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
