"""Predicts each row's class, and sets aside the rows with bad values."""

import enum

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree

from cbslice_jax.core.heads import BaseHead
from cbslice_jax.core.rows import Rows
from cbslice_jax.core.support.blocks import map_rows, rows_per_block
from cbslice_jax.core.support.numerics import finite
from cbslice_jax.core.support.sharding import Devices


class Status(enum.IntFlag):
    """What `discover` found in the values, as bit flags. Rows with bad values are left out.

    >>> Status(6)
    <Status.NAN_LOGITS|BAD_LABELS: 6>
    """

    OK = 0
    NO_ERRORS = 1
    """No row is misclassified, so there is no slice."""
    NAN_LOGITS = 2
    BAD_LABELS = 4
    """A label or given prediction is not one of the head's classes."""
    BAD_CONCEPTS = 8
    """An annotation lies outside [0, 1]."""
    BAD_HEAD = 16
    """The head returned NaN or +inf."""
    DIVERGED = 32
    """The optimiser left the finite numbers; the slices are those of its last finite epoch."""
    FULL = 64
    """The capacity for slices ran out, so some may be missing: raise `Config.max_slices`."""


def screen(
    devices: Devices,
    head: BaseHead,
    rows: Rows,
    context: PyTree,
    mask: Bool[Array, " rows"],
    classes: int,
    predict: bool,
) -> tuple[Rows, Bool[Array, " rows"], Int[Array, ""]]:
    """Adds the predictions, and returns the rows, which of them are usable, and the status."""

    def screen_row(row: Rows, context: PyTree) -> tuple[Int[Array, ""], Int[Array, ""]]:
        outputs = head(finite(row.logits), context)
        prediction = outputs.argmax().astype(jnp.int32) if predict else row.predictions
        has_nan = jnp.isnan(row.logits).any()
        faults = {
            Status.NAN_LOGITS: has_nan,
            Status.BAD_LABELS: (jnp.minimum(row.labels, prediction) < 0)
            | (jnp.maximum(row.labels, prediction) >= classes),
            Status.BAD_CONCEPTS: ((row.concepts < 0) | (row.concepts > 1)).any(),
            Status.BAD_HEAD: ~jnp.isfinite(outputs).all() & ~has_nan,
        }
        return prediction, sum((flag.value * found for flag, found in faults.items()), jnp.int32(0))

    block = rows_per_block(max(rows.logits.shape[1], classes) // 8 + 1)
    predictions, faults = map_rows(screen_row, rows, context, block=block)
    flags = jnp.array(list(Status), jnp.int32)
    found = devices.largest((jnp.where(mask, faults, 0)[:, None] & flags[None]).max(0))
    return rows._replace(predictions=predictions), mask & (faults == 0), found.sum(dtype=jnp.int32)
