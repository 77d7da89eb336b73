"""The four steps of CB-SLICE as one pure function."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from cbslice_jax.core.blocks import map_rows, rows_per_block, take
from cbslice_jax.core.config import Config
from cbslice_jax.core.fit import fit, usual_logits
from cbslice_jax.core.heads import BaseHead
from cbslice_jax.core.interventions import num_classes, prepare
from cbslice_jax.core.keywords import Keywords
from cbslice_jax.core.losses import Losses
from cbslice_jax.core.mixture import Mixture
from cbslice_jax.core.numerics import IMPOSSIBLE, finite, full_precision
from cbslice_jax.core.rows import Rows, Status, positions, sample_errors
from cbslice_jax.core.rule_search import Conditions, describe, pack
from cbslice_jax.core.rules import Rules
from cbslice_jax.core.seeds import Seeds, find_seeds
from cbslice_jax.core.selection import Selection, select_concepts
from cbslice_jax.core.shapes import check_shape
from cbslice_jax.core.sharding import Devices, per_device
from cbslice_jax.core.slicer import Slicer, as_rows
from cbslice_jax.core.summary import summarise


class Diagnostics(NamedTuple):
    """How the fit went.

    Attributes:
      losses: the mean of each term over each epoch.
      num_errors: how many rows are misclassified.
      num_fitted: how many of them the mixture was fitted to.
    """

    losses: Losses
    num_errors: Int[Array, ""]
    num_fitted: Int[Array, ""]


class Slices(NamedTuple):
    """The result of `discover`. Per-slice arrays are in rank order, with the `active` ones first.

    Attributes:
      assignment: each row's slice; −1 for a correct row or no slice.
      confidence: the log-odds of that slice against the others; 0 without a slice.
      predictions: each row's predicted class.
      status: `Status` flags; 0 if all is well.
      active: which slices have members.
      size: how many.
      informativeness: the paper's SI.
      evidence: how clearly the rule that a slice grew from fails more often than the other rows,
        as a penalised log-likelihood ratio; 0 for a slice without one.
      label, prediction: the commonest among the members.
      keywords: the concepts with the highest ECSA.
      rules: a short description of each slice in annotations and label.
      slicer: assigns new rows; see `assign`.
    """

    assignment: Int[Array, " rows"]
    confidence: Float[Array, " rows"]
    predictions: Int[Array, " rows"]
    status: Int[Array, ""]
    active: Bool[Array, " slices"]
    size: Int[Array, " slices"]
    informativeness: Float[Array, " slices"]
    evidence: Float[Array, " slices"]
    label: Int[Array, " slices"]
    prediction: Int[Array, " slices"]
    keywords: Keywords
    rules: Rules
    slicer: Slicer
    diagnostics: Diagnostics

    @property
    def mixture(self) -> Mixture:
        """The slices as Gaussians over the raw logits of `selection.concepts`."""
        return self.slicer.mixture

    @property
    def selection(self) -> Selection:
        """The error-prone concepts."""
        return self.slicer.selection


def discover(
    key: PRNGKeyArray,
    head: BaseHead,
    concept_logits: Float[ArrayLike, "rows concepts"],
    concepts: Float[ArrayLike, "rows concepts"] | None,
    labels: Int[ArrayLike, " rows"],
    *,
    config: Config = Config(),  # noqa: B008
    optimizer: optax.GradientTransformation | None = None,
    context: PyTree = None,
    mask: Bool[ArrayLike, " rows"] | None = None,
    predictions: Int[ArrayLike, " rows"] | None = None,
) -> Slices:
    """Finds, explains and ranks the slices on which a concept bottleneck model fails.

    Composes with `jit` and `vmap`. Rows that are sharded over a mesh stay sharded.

    Args:
      key: a JAX random key.
      head: the model's head.
      concept_logits: the encoder's outputs on all validation rows, correct ones included.
      concepts: annotations in [0, 1], NaN for unknown; `None` if there are none.
      labels: class indices.
      config: static settings.
      optimizer: any optax optimiser. Reuse the object, or the program is traced again.
      context: a pytree of per-row arrays, passed to the head as a second argument.
      mask: false for padding rows.
      predictions: the model's predicted classes, if not the head's argmax.

    Raises:
      ValueError: for a wrong shape. Bad values come back in `status`.
    """
    head = prepare(head, concept_logits, context)
    return _discover(
        key, head, concept_logits, concepts, labels, context, mask, predictions, config, optimizer
    )


@functools.partial(jax.jit, static_argnames=("config", "optimizer"))
@full_precision
def _discover(
    key: PRNGKeyArray,
    head: BaseHead,
    concept_logits: Array,
    concepts: Array | None,
    labels: Array,
    context: PyTree,
    mask: Array | None,
    predictions: Array | None,
    config: Config,
    optimizer: optax.GradientTransformation | None,
) -> Slices:
    rows = as_rows(concept_logits, concepts, labels, predictions)
    length = len(rows.labels)
    if length == 0:
        raise ValueError("`concept_logits` has no rows.")
    check_shape("mask", mask, length)
    mask = jnp.ones_like(rows.labels, bool) if mask is None else mask.astype(bool)
    steps = functools.partial(
        _steps,
        capacity=min(length, config.max_errors or length),
        predict=predictions is None,
        config=config,
        optimizer=optimizer,
    )
    per_row, per_slice = per_device(steps, (key, head), (rows, context, mask))
    return Slices(*per_row, *per_slice)


def _screen(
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
        return prediction, sum(jnp.int32(flag) * found for flag, found in faults.items())

    block = rows_per_block(max(rows.logits.shape[1], classes) // 8 + 1)
    predictions, faults = map_rows(screen_row, rows, context, block=block)
    flags = jnp.array(list(Status), jnp.int32)
    found = devices.largest((jnp.where(mask, faults, 0)[:, None] & flags[None]).max(0))
    return rows._replace(predictions=predictions), mask & (faults == 0), found.sum(dtype=jnp.int32)


def _steps(
    devices: Devices,
    shared: tuple[PRNGKeyArray, BaseHead],
    local: tuple[Rows, PyTree, Bool[Array, " rows"]],
    *,
    capacity: int,
    predict: bool,
    config: Config,
    optimizer: optax.GradientTransformation | None,
) -> tuple[tuple[Array, ...], tuple[PyTree, ...]]:
    (key, head), (rows, context, mask) = shared, local
    sample_key, fit_key = jax.random.split(key)
    classes, slices = num_classes(head, rows.logits, context), config.slice_capacity

    rows, usable, status = _screen(devices, head, rows, context, mask, classes, predict)
    is_error = usable & (rows.predictions != rows.labels)
    errors, num_errors = positions(is_error), is_error.sum(dtype=jnp.int32)
    sample = sample_errors(
        devices, jax.random.uniform(sample_key, (capacity,), jnp.float32), rows, context, errors, num_errors
    )
    sample = sample._replace(rows=sample.rows._replace(logits=finite(sample.rows.logits)))

    selection = select_concepts(head, sample, classes, config)

    conditions = Conditions.of(rows, classes, devices)
    seeds = Seeds.none(slices)
    if config.warm_start and config.seed_with_rules:
        limit = config.num_slices or max(1, 3 * slices // 4)
        seeds = find_seeds(
            conditions, pack(is_error), pack(usable), sample, classes, capacity=slices, limit=limit
        )
    usual = usual_logits(devices, rows, usable, selection) if config.warm_start else None
    slicer, losses, diverged = fit(fit_key, sample, selection, usual, seeds, config, optimizer)

    verdicts, totals = summarise(devices, slicer, head.extremes, rows, errors, num_errors)
    size = totals.classes[0].sum(-1, dtype=jnp.int32)
    active = size > 0
    keywords = totals.profile.keywords(config.num_keywords, selection.active)
    keywords = keywords._replace(
        concept=jnp.where(keywords.concept >= 0, selection.concepts[keywords.concept], -1)
    )
    is_seeded = ~seeds.rules.is_empty
    described = describe(conditions, verdicts.slice, pack(usable), active & ~is_seeded)
    rules = jax.tree.map(lambda seed, own: jnp.where(is_seeded, seed.T, own.T).T, seeds.rules, described)
    farthest = devices.largest(jax.ops.segment_max(verdicts.distance, verdicts.slice, slices))

    informativeness = totals.coherence.informativeness()
    merit = jnp.where(is_seeded & (config.rank_by == "evidence"), 1 + jnp.exp(seeds.merit), informativeness)
    order = jax.lax.top_k(jnp.where(active, merit, -1), slices)[1]
    rank = (order[None] == jnp.arange(slices)[:, None]).argmax(1).astype(jnp.int32)
    mixture = slicer.mixture._replace(log_weights=jnp.where(active, slicer.mixture.log_weights, IMPOSSIBLE))
    slicer = slicer._replace(mixture=mixture, reach=1.5 * jnp.maximum(farthest, 2)).reordered(order)

    assigned = verdicts.slice >= 0
    status |= Status.NO_ERRORS.value * (sample.count == 0) | Status.DIVERGED.value * diverged
    label, prediction = totals.classes.argmax(-1).astype(jnp.int32)
    return (
        jnp.where(assigned, rank[verdicts.slice], -1),
        jnp.where(assigned, verdicts.log_odds, 0),
        rows.predictions,
    ), (
        status,
        *take((active, size, informativeness, seeds.evidence, label, prediction, keywords, rules), order),
        slicer,
        Diagnostics(losses, devices.total(num_errors), sample.count),
    )
