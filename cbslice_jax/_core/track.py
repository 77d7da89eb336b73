"""Follows fitted slices while a model trains."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from cbslice_jax._core.slicer import covers
from cbslice_jax._core.slices import Slices
from cbslice_jax._core.support.numerics import full_precision
from cbslice_jax._core.support.shapes import check_classes, check_shape
from cbslice_jax._core.support.sharding import on_any_mesh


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
    concept_logits: Float[ArrayLike, "rows concepts"] | None = None,
    embeddings: Float[ArrayLike, "rows width"] | None = None,
) -> Counts:
    """Counts rows and errors in each slice under new predictions. Works inside `lax.scan` and under `vmap`.

    A slice's rows are those that it `covers`. They were chosen for failing, so their errors fall under
    almost any change of the model; `compare` allows for that.

    Args:
      slices: the result of `discover`.
      predictions: any model's predicted classes.
      concepts, labels, metadata, mask: as for `discover`.
      same_rows: whether these are the rows that `slices` was fitted to.
      concept_logits, embeddings: for other rows, those of the model that `slices` was fitted to. Without
        them, a pattern has no rows.
    """
    length = len(slices.assignment) if same_rows else jnp.shape(labels)[0]
    width, labels = slices.selection.class_ectp.shape[1], jnp.asarray(labels)
    check_classes("labels", labels, length)
    check_classes("predictions", predictions, length)
    check_shape("concepts", concepts, length, width)
    logits = jnp.full((length, width), jnp.nan) if concept_logits is None else concept_logits
    if embeddings is None and (projection := slices.slicer.projection) is not None:
        embeddings = jnp.full((length, len(projection.centre)), jnp.nan)
    inside = (
        slices.covered if same_rows else covers(slices.slicer, logits, concepts, labels, embeddings, metadata)
    )
    inside &= True if mask is None else jnp.asarray(mask, bool)[:, None]
    is_error = jnp.ravel(predictions) != labels.ravel()
    return Counts(inside.sum(0, dtype=jnp.int32), (inside & is_error[:, None]).sum(0, dtype=jnp.int32))
