"""CB-SLICE as one pure function: select, form, explain, confirm and rank."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from cbslice_jax.core.change import prepare
from cbslice_jax.core.config import Config, Recipe, as_recipe
from cbslice_jax.core.data import Data, Rows
from cbslice_jax.core.heads import BaseHead
from cbslice_jax.core.members import Members
from cbslice_jax.core.slices import Slices
from cbslice_jax.core.support.compiling import run_stages
from cbslice_jax.core.support.numerics import full_precision
from cbslice_jax.core.support.padding import pad_rows, padded_size
from cbslice_jax.core.support.shapes import check_shape
from cbslice_jax.core.support.sharding import Devices, is_at_hand, off_mesh, per_device


class Problem(NamedTuple):
    """The arrays of `discover`, with those of `Rows.checked` as `rows`. `given` slices skip step 2."""

    key: PRNGKeyArray
    head: BaseHead
    rows: tuple[Any, ...]
    context: PyTree
    mask: Any
    given: Any = None

    def padded(self) -> "Problem":
        size = padded_size(length := len(self.rows[0]))
        mask = np.pad(np.ones(length, bool) if self.mask is None else np.bool_(self.mask), (0, size - length))
        rows, context, given = pad_rows((self.rows, self.context, self.given), size)
        return jax.device_put(Problem(self.key, self.head, rows, context, mask, given))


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
    subjects: Int[ArrayLike, " rows"] | None = None,
) -> Slices:
    """Finds, explains, tests and ranks the slices on which a concept bottleneck model fails.

    Composes with `jit` and `vmap`. Rows that are sharded over a mesh stay sharded. A direct call compiles
    quickly, and one under `jit` runs fastest.

    Args:
      key: a JAX random key.
      head: the model's head.
      concept_logits: the encoder's outputs on all validation rows, correct ones included.
      concepts: annotations in [0, 1], NaN for unknown; `None` if there are none.
      labels: class indices.
      config: static settings, or the steps themselves.
      optimizer: any optax optimiser. Reuse the object, or the program is traced again.
      context: a pytree of per-row arrays, passed to the head as a second argument.
      mask: false for padding rows.
      predictions: the model's predicted classes, if not the head's argmax.
      metadata: further facts that rules may use: 1 where a test holds, 0 where not, and −1 for unknown.
      subjects: a number for the patient, video or original that each row belongs to; negative for none.
        One subject's rows are not independent evidence.

    Raises:
      ValueError: for a wrong shape. Bad values come back in `status`.
    """
    head, recipe = prepare(head, concept_logits, context), as_recipe(config, optimizer)
    rows = concept_logits, concepts, labels, predictions, metadata, subjects
    _check.eval_shape(rows, mask)
    problem, length = Problem(key, head, rows, context, mask), jnp.shape(concept_logits)[0]
    if not is_at_hand(problem):
        return jax.jit(run, static_argnames="recipe")(problem, recipe=recipe)

    # Called directly, similar numbers of rows share one compiled program.
    problem = off_mesh(problem).padded()
    slices = run_stages({run: True}, problem, recipe=recipe)
    if len(slices.assignment) == length:
        return slices
    return slices._replace(
        **jax.tree.map(lambda each: jax.device_put(np.asarray(each)[:length]), slices.per_row())
    )


@full_precision
def run(problem: Problem, *, recipe: Recipe, num_given: int = 0) -> Slices:
    """The steps, on each device's own rows."""

    def on_device(devices: Devices, shared: tuple[Any, ...], local: tuple[Any, ...]) -> tuple[Any, Any]:
        key, head, arrays, context, mask, given = *shared, *local
        rows = Rows.checked(*arrays)
        mask = jnp.ones_like(rows.labels, bool) if mask is None else mask.astype(bool)
        data = Data.screened(devices, head, rows, context, mask, predict=arrays[3] is None)
        selection = recipe.select(data)
        fit = recipe.form(key, data, selection) if given is None else None
        members = Members.of(data, selection, fit and fit.model, given, num_given)
        explanation = recipe.explain(data, members)
        explanation = explanation._replace(confirmation=recipe.confirm(data, members, explanation))
        slices = Slices.ranked(data, fit, members, explanation, recipe.rank(data, members, explanation))
        blanks: dict[str, Any] = dict.fromkeys(slices.per_row())
        return slices.per_row(), slices._replace(**blanks)

    per_row, common = per_device(on_device, problem[:2], problem[2:])
    return common._replace(**per_row)


@jax.jit
def _check(rows: tuple[Any, ...], mask: ArrayLike | None) -> None:
    length = len(Rows.checked(*rows).labels)
    if length == 0:
        raise ValueError("`concept_logits` has no rows.")
    check_shape("mask", mask, length)
