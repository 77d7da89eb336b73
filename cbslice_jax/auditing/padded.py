"""Calls the core on rows padded to a few sizes, so that compiled programs are reused."""

import jax
import numpy as np
import optax
from jaxtyping import Float, Int, PRNGKeyArray

from cbslice_jax.auditing.compiling import quick_jit
from cbslice_jax.auditing.dataset import Dataset
from cbslice_jax.auditing.forward import pad_rows, padded_size, take_rows
from cbslice_jax.core.change import prepare
from cbslice_jax.core.config import Config
from cbslice_jax.core.discover import Slices, discover
from cbslice_jax.core.screening import Status
from cbslice_jax.core.slicer import Slicer, assign

# Up to these sizes, optimising the program takes longer than it saves.
SMALL_VALUES, SMALL_ERRORS = 2**20, 2048
ASSIGN_ROWS = 2048


def discover_padded(
    key: PRNGKeyArray, data: Dataset, config: Config, optimizer: optax.GradientTransformation | None
) -> Slices:
    """`discover`, with NumPy results."""
    rows = len(data.labels)
    size = padded_size(rows)
    concepts = data.concepts
    if concepts is None and size > rows:
        concepts = np.full_like(data.logits, np.nan)  # the same program as with annotations
    logits, concepts, labels, predictions, context = pad_rows(
        (data.logits, concepts, data.labels, data.predictions, data.context), size
    )
    optimised = logits.size > SMALL_VALUES or data.is_error.sum() > SMALL_ERRORS
    slices = quick_jit(discover, bool(optimised), "config", "optimizer")(
        key,
        # Outside jit, so that weights which the head closes over are read afresh.
        prepare(data.head, logits, context),
        logits,
        concepts,
        labels,
        config=config,
        optimizer=optimizer,
        context=context,
        mask=np.arange(size) < rows,
        predictions=predictions,
    )
    slices = jax.device_get(slices)
    if int(slices.status) & Status.BAD_HEAD:
        raise ValueError("head returns NaN or infinity on some rows: check its weights and context.")
    return slices._replace(
        **{name: getattr(slices, name)[:rows] for name in ("assignment", "confidence", "predictions")}
    )


def assign_padded(
    slicer: Slicer,
    logits: Float[np.ndarray, "n k"],
    predictions: Int[np.ndarray, " n"],
    concepts: Float[np.ndarray, "n k"] | None,
    labels: Int[np.ndarray, " n"],
) -> tuple[Int[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """`assign`, in blocks of one size."""
    assignment, confidence = np.empty(len(logits), np.int32), np.empty(len(logits), np.float32)
    for start in range(0, len(logits), ASSIGN_ROWS):
        rows = slice(start, start + ASSIGN_ROWS)
        block = take_rows((logits, predictions, concepts, labels), rows)
        results = jax.device_get(quick_jit(assign, True)(slicer, *pad_rows(block, ASSIGN_ROWS)))
        assignment[rows], confidence[rows] = take_rows(results, slice(len(block[0])))
    return assignment, confidence
