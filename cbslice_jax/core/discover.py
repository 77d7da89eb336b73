"""The four steps of CB-SLICE as one pure function."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from cbslice_jax.core.change import prepare
from cbslice_jax.core.config import Config, Recipe, as_recipe
from cbslice_jax.core.data import Data, Rows
from cbslice_jax.core.heads import BaseHead
from cbslice_jax.core.members import Members
from cbslice_jax.core.slices import Slices
from cbslice_jax.core.support.compiling import quick_jit
from cbslice_jax.core.support.numerics import full_precision
from cbslice_jax.core.support.padding import pad_rows, padded_size
from cbslice_jax.core.support.shapes import check_shape
from cbslice_jax.core.support.sharding import Devices, per_device


def discover(
    key: PRNGKeyArray,
    head: BaseHead,
    concept_logits: Float[ArrayLike, "rows concepts"],
    concepts: Float[ArrayLike, "rows concepts"] | None,
    labels: Int[ArrayLike, " rows"],
    *,
    config: Config | Recipe = Config(),  # noqa: B008
    optimizer: optax.GradientTransformation | None = None,
    context: PyTree = None,
    mask: Bool[ArrayLike, " rows"] | None = None,
    predictions: Int[ArrayLike, " rows"] | None = None,
    metadata: Int[ArrayLike, "rows tests"] | None = None,
) -> Slices:
    """Finds, explains and ranks the slices on which a concept bottleneck model fails.

    Composes with `jit` and `vmap`. Rows that are sharded over a mesh stay sharded.

    Args:
      key: a JAX random key.
      head: the model's head.
      concept_logits: the encoder's outputs on all validation rows, correct ones included.
      concepts: annotations in [0, 1], NaN for unknown; `None` if there are none.
      labels: class indices.
      config: static settings, or the four steps themselves.
      optimizer: any optax optimiser. Reuse the object, or the program is traced again.
      context: a pytree of per-row arrays, passed to the head as a second argument.
      mask: false for padding rows.
      predictions: the model's predicted classes, if not the head's argmax.
      metadata: further facts that rules may use: 1 where a test holds, 0 where not, and −1 for unknown.

    Raises:
      ValueError: for a wrong shape. Bad values come back in `status`.
    """
    head, recipe = prepare(head, concept_logits, context), as_recipe(config, optimizer)
    rows = concept_logits, concepts, labels, predictions, metadata
    _check.eval_shape(rows, mask)
    length, leaves = len(labels), jax.tree.leaves((rows, context, mask))  # type: ignore[arg-type]
    # Under an outer transformation, even a constant is traced.
    if not all(map(_is_at_hand, [lax.iota(np.int32, 1), key, *jax.tree.leaves(head), *leaves])):
        return run(key, head, rows, context, mask, None, recipe=recipe)

    # Called directly, similar numbers of rows share one compiled program.
    size, compiled = padded_size(length), quick_jit(run, True, "recipe")
    rows, context, mask = pad_rows((rows, context, np.ones(length, bool) if mask is None else mask), size)
    slices = compiled(
        key, head, rows, context, np.logical_and(mask, np.arange(size) < length), None, recipe=recipe
    )
    if size == length:
        return slices
    return Slices(*(jax.device_put(np.asarray(each)[:length]) for each in slices[:3]), *slices[3:])


def _is_at_hand(array: Any) -> bool:
    """Whether it is neither traced nor spread over devices."""
    return not isinstance(array, jax.Array) or (
        not isinstance(array, jax.core.Tracer) and len(array.devices()) == 1
    )


@jax.jit
def _check(rows: tuple[Any, ...], mask: ArrayLike | None) -> None:
    length = len(Rows.checked(*rows).labels)
    if length == 0:
        raise ValueError("`concept_logits` has no rows.")
    check_shape("mask", mask, length)


@functools.partial(jax.jit, static_argnames=("recipe", "num_given"))
@full_precision
def run(
    key: PRNGKeyArray,
    head: BaseHead,
    rows: tuple[Any, ...],
    context: PyTree,
    mask: Array | None,
    given: Int[Array, " rows"] | None,
    *,
    recipe: Recipe,
    num_given: int = 0,
) -> Slices:
    """`discover` on the arguments of `Rows.checked`. Slices that are `given` take the place of step 2."""
    predict, checked = rows[3] is None, Rows.checked(*rows)
    mask = jnp.ones_like(checked.labels, bool) if mask is None else mask.astype(bool)

    def on_device(
        devices: Devices, shared: tuple[Array, BaseHead], local: tuple[Any, ...]
    ) -> tuple[Any, Any]:
        (key, head), (rows, context, mask, given) = shared, local
        data, predictions, status = Data.screened(devices, head, rows, context, mask, predict)

        selection = recipe.select(data)
        fit = recipe.form(key, data, selection) if given is None else None
        members, assignment, confidence = Members.of(data, selection, fit and fit.model, given, num_given)
        explanation = recipe.explain(data, members)
        scores = recipe.rank(data, members, explanation)

        slices, rank = Slices.ranked(data, fit, members, explanation, scores, status)
        return (jnp.where(assignment >= 0, rank[assignment], -1), confidence, predictions), slices[3:]

    per_row, common = per_device(on_device, (key, head), (checked, context, mask, given))
    return Slices(*per_row, *common)
