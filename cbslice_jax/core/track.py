"""Follows fitted slices while a model trains."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from cbslice_jax.core.rules.rules import as_facts
from cbslice_jax.core.slices import Slices
from cbslice_jax.core.support.numerics import full_precision
from cbslice_jax.core.support.shapes import check_classes, check_shape
from cbslice_jax.core.support.sharding import on_any_mesh


class Counts(NamedTuple):
    """How many rows each slice has, and how many of them are misclassified."""

    rows: Int[Array, " slices"]
    errors: Int[Array, " slices"]


@jax.jit(static_argnames="same_rows")
@on_any_mesh
@full_precision
def track(
    slices: Slices,
    predictions: Int[ArrayLike, " rows"],
    concepts: Float[ArrayLike, "rows concepts"] | None,
    labels: Int[ArrayLike, " rows"],
    *,
    metadata: Int[ArrayLike, "rows tests"] | None = None,
    mask: Bool[ArrayLike, " rows"] | None = None,
    same_rows: bool = True,
) -> Counts:
    """Counts rows and errors in each slice under new predictions. Works inside `lax.scan` and under `vmap`.

    A slice's rows are those that meet its rule, or else its members. Members were chosen for being wrong,
    so their errors fall under any change of the model; `compare` allows for that.

    Args:
      slices: the result of `discover`.
      predictions: any model's predicted classes.
      concepts, labels, metadata, mask: as for `discover`.
      same_rows: whether these are the rows that `slices` was fitted to. If not, a slice without a rule
        has none.
    """
    length, width = (
        len(slices.assignment) if same_rows else jnp.shape(labels)[0],
        slices.selection.class_ectp.shape[1],
    )
    check_classes("labels", labels, length)
    check_classes("predictions", predictions, length)
    check_shape("concepts", concepts, length, width)
    labels, known = (
        jnp.ravel(labels),
        jnp.full((length, width), jnp.nan) if concepts is None else jnp.asarray(concepts),
    )
    tests = jnp.full((length, 1), -1) if metadata is None else jnp.nan_to_num(metadata, nan=-1)
    meets = slices.rules.matches(as_facts(known, tests.astype(jnp.int8)), labels)
    members = same_rows and slices.assignment[:, None] == jnp.arange(len(slices.size))
    inside = jnp.where(slices.rules.is_empty, members, meets) & (
        True if mask is None else jnp.asarray(mask, bool)[:, None]
    )
    is_error = jnp.ravel(predictions) != labels
    return Counts(inside.sum(0, dtype=jnp.int32), (inside & is_error[:, None]).sum(0, dtype=jnp.int32))
