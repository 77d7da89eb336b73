"""The four steps of CB-SLICE as one pure function."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from cbslice_jax.core.change import prepare
from cbslice_jax.core.config import Config, Recipe, as_recipe
from cbslice_jax.core.data import Rows
from cbslice_jax.core.heads import BaseHead
from cbslice_jax.core.slices import Slices
from cbslice_jax.core.stages import Problem, run, stages
from cbslice_jax.core.support.compiling import run_stages
from cbslice_jax.core.support.shapes import check_shape
from cbslice_jax.core.support.sharding import is_at_hand, off_mesh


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

    Composes with `jit` and `vmap`. Rows that are sharded over a mesh stay sharded. A direct call compiles
    quickly, and one under `jit` runs fastest.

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
    problem, length = Problem(key, head, rows, context, mask), jnp.shape(concept_logits)[0]
    if not is_at_hand(problem):
        return run(problem, recipe=recipe)

    # Called directly, similar numbers of rows share one compiled program.
    problem = off_mesh(problem).padded()
    slices = run_stages(stages(problem, recipe), problem, recipe=recipe)
    if len(slices.assignment) == length:
        return slices
    return Slices(*(jax.device_put(np.asarray(each)[:length]) for each in slices[:3]), *slices[3:])


@jax.jit
def _check(rows: tuple[Any, ...], mask: ArrayLike | None) -> None:
    length = len(Rows.checked(*rows).labels)
    if length == 0:
        raise ValueError("`concept_logits` has no rows.")
    check_shape("mask", mask, length)
