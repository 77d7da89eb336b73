"""CB-SLICE as one pure function: select, form, explain, confirm and rank."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from cbslice_jax._core.config import Config, Recipe
from cbslice_jax._core.data import Data
from cbslice_jax._core.evidence.causes import diagnose, harm_of
from cbslice_jax._core.evidence.corrections import Corrections
from cbslice_jax._core.given import FormAsGiven
from cbslice_jax._core.heads.base import BaseHead
from cbslice_jax._core.interventions import prepare
from cbslice_jax._core.members import Members
from cbslice_jax._core.mixture.loss import Losses
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.slices import Diagnostics, Slices
from cbslice_jax._core.support.numerics import full_precision
from cbslice_jax._core.support.padding import pad_rows, padded_size
from cbslice_jax._core.support.shapes import check_shape
from cbslice_jax._core.support.sharding import Devices, is_at_hand, off_mesh, per_device

KEPT_PROGRAMS = 8
"""On a CPU each holds about 3,500 memory maps, and Linux ends a process that asks for over 65,530."""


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
    assignment: Int[ArrayLike, " rows"] | None = None,
    embeddings: Float[ArrayLike, "rows width"] | None = None,
) -> Slices:
    """Finds, explains, tests and ranks the slices on which a concept bottleneck model fails.

    Composes with `jit` and `vmap`. Rows that are sharded over a mesh stay sharded. A direct call pads
    the rows to a few sizes, so that similar data sets share one compiled program.

    Args:
      key: a JAX random key.
      head: the model's head.
      concept_logits: the encoder's outputs on all validation rows, correct ones included.
      concepts: annotations in [0, 1], NaN for unknown; `None` if there are none.
      labels: class indices.
      config: static settings, or the steps themselves.
      optimizer: any optax optimiser, for a `Config`. Reuse the object, or the program is traced again.
      context: a pytree of per-row arrays, passed to the head as a second argument.
      mask: false for padding rows.
      predictions: the model's predicted classes, if not the head's argmax.
      metadata: further facts that rules may use: 1 where a test holds, 0 where not, and −1 for unknown.
      subjects: a number for the patient, video or original that each row belongs to; negative for none.
        One subject's rows are not independent evidence.
      assignment: slices that were found elsewhere, numbered below `config.slice_capacity`, or −1 for none.
        They are explained, tested and ranked. A `Recipe` needs `steps.FormAsGiven` as its `form` for that.
      embeddings: any vector for each row, such as a hidden layer. Patterns are then formed in these, while
        the concepts still give keywords and causes.

    Raises:
      ValueError: for a wrong shape. Bad values come back in `status`.
    """
    head, recipe = prepare(head, concept_logits, context), _recipe(config, optimizer, assignment is not None)
    rows: Any = concept_logits, concepts, labels, predictions, metadata, subjects, assignment, embeddings
    _check.eval_shape(rows, mask)
    if not is_at_hand((key, head, rows, context, mask)):
        return _compiled_run(key, head, rows, context, mask, recipe)

    key, head, rows, context = off_mesh((key, head, rows, context))
    size = padded_size(length := len(rows[0]))
    mask = np.pad(np.ones(length, bool) if mask is None else np.asarray(mask, bool), (0, size - length))
    slices = _compiled_run(key, head, *pad_rows((rows, context), size), mask, recipe)
    if size == length:
        return slices
    # Cut on the host, since JAX would compile a program for each length.
    per_row = jax.tree.map(lambda each: jax.device_put(np.asarray(each)[:length]), slices.per_row())
    return slices._replace(**per_row)


def _compiled_run(*arguments: Any) -> Slices:
    leaves, structure = jax.tree.flatten(arguments)
    return _program(structure, *map(jax.typeof, leaves))(*arguments)


@functools.lru_cache(KEPT_PROGRAMS)
def _program(*signature: Hashable) -> Callable[..., Slices]:
    """A new function for each signature, so that JAX frees its program once it leaves this cache."""
    return jax.jit(functools.partial(_run))


def _steps(key: PRNGKeyArray, data: Data, recipe: Recipe) -> Slices:
    selection = recipe.select(data)
    fit = recipe.form(key, data, selection)
    members = Members.of(data, selection, fit.model)
    explanation = recipe.explain(data, members)
    explanation = explanation._replace(confirmation=recipe.confirm(data, members, explanation))
    corrections = Corrections.of(data)
    harm = harm_of(data, corrections)
    diagnosis = diagnose(data, members, explanation.rules, corrections, harm)
    scores = recipe.rank(data, members, explanation)
    losses = fit.losses or Losses(jnp.zeros(0), jnp.zeros(0), {})
    diagnostics = Diagnostics(
        losses, data.num_errors, jnp.int32(fit.num_fitted), harm, corrections.noise, corrections.boundary
    )
    return Slices.ranked(data, fit, members, explanation, diagnosis, diagnostics, scores)


@full_precision
def _run(
    key: PRNGKeyArray, head: BaseHead, rows: tuple, context: PyTree, mask: Any, recipe: Recipe
) -> Slices:
    """The steps, on each device's own rows."""

    def on_device(devices: Devices, shared: tuple, local: tuple) -> tuple[dict[str, Any], Slices]:
        (key, head), (arrays, context, mask) = shared, local
        rows, has_predictions = Rows.checked(*arrays), Rows(*arrays).predictions is not None
        mask = jnp.ones_like(rows.labels, bool) if mask is None else mask.astype(bool)
        slices = _steps(key, Data.screened(devices, head, rows, context, mask, not has_predictions), recipe)
        blanks: dict[str, Any] = dict.fromkeys(slices.per_row())
        return slices.per_row(), slices._replace(**blanks)

    per_row, common = per_device(on_device, (key, head), (rows, context, mask))
    return common._replace(**per_row)


def _recipe(
    config: Config | Recipe, optimizer: optax.GradientTransformation | None, is_given: bool
) -> Recipe:
    if isinstance(config, Config):
        recipe = config.recipe(optimizer)
        return recipe._replace(form=FormAsGiven(config.slice_capacity)) if is_given else recipe
    if optimizer is not None:
        raise ValueError("`optimizer` cannot reach into a recipe: give it to `Config.recipe` instead.")
    return config


@jax.jit
def _check(rows: tuple, mask: ArrayLike | None) -> None:
    length = len(Rows.checked(*rows).labels)
    if length == 0:
        raise ValueError("`concept_logits` has no rows.")
    check_shape("mask", mask, length)
