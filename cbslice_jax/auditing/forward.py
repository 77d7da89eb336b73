"""Runs a head on NumPy rows, a block at a time."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree

from cbslice_jax.core.change import class_logits
from cbslice_jax.core.heads import BaseHead, LinearHead

BLOCK_ROWS = 2048
BLOCK_SCORES = 2**22
# Beyond the last size, the work outweighs compilation and a padded copy would cost memory.
PADDED_SIZES = (512, 2048, 4096, 8192, 16384, 32768, 65536)


def head_values(logits: Float[np.ndarray, "n k"], inputs: str) -> Float[np.ndarray, "n k"]:
    if inputs == "hard":
        return (logits > 0).astype(np.float32)
    return 0.5 + 0.5 * np.tanh(0.5 * logits) if inputs == "probs" else logits


def linear_parameters(
    head: LinearHead,
) -> tuple[Float[np.ndarray, "k classes"], Float[np.ndarray, " classes"]]:
    """The weight and bias with a column per class: one logit z is the two-class head (0, z)."""
    weight = np.asarray(head.weight, np.float32)
    bias = np.broadcast_to(np.asarray(0 if head.bias is None else head.bias, np.float32), weight.shape[1:])
    if weight.shape[1] == 1:
        return np.pad(weight, ((0, 0), (1, 0))), np.pad(bias, (1, 0))
    return weight, bias


def take_rows(context: PyTree, rows: Any) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[rows], context)


def padded_size(rows: int) -> int:
    return next((size for size in PADDED_SIZES if size >= rows), rows)


def pad_rows(tree: PyTree, rows: int) -> PyTree:
    """Repeats the last row up to `rows`, so that compiled programs are reused."""

    def pad(leaf: np.ndarray) -> np.ndarray:
        return leaf if len(leaf) == rows else leaf[np.minimum(np.arange(rows), len(leaf) - 1)]

    return jax.tree.map(pad, tree)


def class_scores(
    head: BaseHead, logits: Float[np.ndarray, "n k"], context: PyTree = None
) -> Float[np.ndarray, "n classes"]:
    """Class logits of a modest number of rows. A linear head needs no compilation, any other needs one."""
    if isinstance(head, LinearHead):
        weight, bias = linear_parameters(head)
        return head_values(logits, head.inputs) @ weight + bias
    blocks = []
    for start in range(0, len(logits), BLOCK_ROWS):
        block = take_rows((logits, context), slice(start, start + BLOCK_ROWS))
        blocks.append(np.asarray(class_logits(head, *pad_rows(block, BLOCK_ROWS)))[: len(block[0])])
    return np.concatenate(blocks)


def predict(
    head: BaseHead, logits: Float[np.ndarray, "n k"], context: PyTree = None
) -> Int[np.ndarray, " n"]:
    predictions = np.empty(len(logits), np.int32)
    block = BLOCK_SCORES // max(np.shape(head.weight)) if isinstance(head, LinearHead) else BLOCK_ROWS
    for start in range(0, len(logits), block):
        rows = slice(start, start + block)
        scores = class_scores(head, logits[rows], take_rows(context, rows))
        # A class may be masked with -inf, but the best score must be a number.
        if not (usable := np.isfinite(scores.max(axis=1))).all():
            raise ValueError(
                f"head returns NaN or infinity at row {start + usable.argmin()}: check its weights."
            )
        predictions[rows] = scores.argmax(axis=1)
    return predictions


def spread(rows: Int[np.ndarray, " n"], most: int) -> Int[np.ndarray, " m"]:
    """At most `most` of the rows, in order. The draw is fixed, so results do not vary with it."""
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
