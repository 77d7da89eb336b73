"""Calls the core on rows padded to a few sizes, so that compiled programs are reused."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Int, PRNGKeyArray

from cbslice_jax.auditing.dataset import Dataset
from cbslice_jax.auditing.forward import take_rows
from cbslice_jax.auditing.programs import run_program
from cbslice_jax.core.change import prepare
from cbslice_jax.core.config import Recipe
from cbslice_jax.core.data import Status
from cbslice_jax.core.discover import Problem, run
from cbslice_jax.core.slicer import Slicer
from cbslice_jax.core.slices import Slices
from cbslice_jax.core.support.padding import pad_rows, padded_size

ASSIGN_ROWS = 4096


def discover_padded(
    key: PRNGKeyArray, data: Dataset, recipe: Recipe, given: Int[np.ndarray, " n"] | None
) -> Slices:
    """`discover`, with NumPy results. Slices that are `given` are numbered from 0."""
    length, width = data.logits.shape
    size, concepts = padded_size(length), data.concepts
    if concepts is None and size > length:
        concepts = np.full_like(data.logits, np.nan)  # the same program as with annotations
    tests = data.facts[:, width:] if data.tests else None
    subjects = data.subjects.astype(np.int32) if data.subjects.max() + 1 < length else None
    rows = data.logits, concepts, data.labels, data.predictions, tests, subjects
    # Prepared outside jit, so that weights which the head closes over are read afresh.
    head = prepare(data.head, data.logits, data.context)
    problem = Problem(key, head, rows, data.context, None, given).padded()
    capacity = 0 if given is None else 32 * (int(given.max()) // 32 + 1) or 32
    slices = jax.device_get(run_program({run: True}, problem, recipe=recipe, num_given=capacity))
    if int(slices.status) & Status.BAD_HEAD:
        raise ValueError("head returns NaN or infinity on some rows: check its weights and context.")
    return slices._replace(**take_rows(slices.per_row(), slice(length)))


def in_blocks(function: Callable[..., Any], slicer: Slicer, *rows: np.ndarray | None) -> Any:
    """`function(slicer, *rows)` with NumPy results, in blocks of one size."""
    length, slicer = len(jax.tree.leaves(rows)[0]), jax.device_put(slicer)
    pieces = (take_rows(rows, slice(start, start + ASSIGN_ROWS)) for start in range(0, length, ASSIGN_ROWS))
    blocks = [run_program({function: True}, slicer, *pad_rows(piece, ASSIGN_ROWS)) for piece in pieces]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:length], *jax.device_get(blocks))
