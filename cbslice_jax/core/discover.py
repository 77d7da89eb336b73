"""The four steps of CB-SLICE as one pure function."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from cbslice_jax.core.change import num_classes, prepare
from cbslice_jax.core.config import Config
from cbslice_jax.core.form.fit import fit, usual_logits
from cbslice_jax.core.heads import BaseHead
from cbslice_jax.core.rows import Rows, positions, sample_errors
from cbslice_jax.core.rules.search import Conditions, describe, pack
from cbslice_jax.core.rules.seeds import Seeds, find_seeds
from cbslice_jax.core.screening import Status, screen
from cbslice_jax.core.select import select_concepts
from cbslice_jax.core.slicer import as_rows
from cbslice_jax.core.slices import Diagnostics, Slices
from cbslice_jax.core.summary import summarise
from cbslice_jax.core.support.blocks import take
from cbslice_jax.core.support.numerics import full_precision
from cbslice_jax.core.support.shapes import check_shape
from cbslice_jax.core.support.sharding import Devices, per_device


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
    per_row, common = per_device(steps, (key, head), (rows, context, mask))
    return Slices(**per_row, **common)


def _steps(
    devices: Devices,
    shared: tuple[PRNGKeyArray, BaseHead],
    local: tuple[Rows, PyTree, Bool[Array, " rows"]],
    *,
    capacity: int,
    predict: bool,
    config: Config,
    optimizer: optax.GradientTransformation | None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Runs on each device's rows. Returns the per-row fields of `Slices`, and the others."""
    (key, head), (rows, context, mask) = shared, local
    sample_key, start_key, train_key = jax.random.split(key, 3)
    classes, slices = num_classes(head, rows.logits, context), config.slice_capacity

    rows, usable, status = screen(devices, head, rows, context, mask, classes, predict)
    is_error = usable & (rows.predictions != rows.labels)
    errors, num_errors = positions(is_error), is_error.sum(dtype=jnp.int32)
    jitter = jax.random.uniform(sample_key, (capacity,), jnp.float32)
    sample = sample_errors(devices, jitter, rows, context, errors, num_errors)

    # 1. Filter the concepts.
    selection = select_concepts(head, sample, classes, config)

    # 2. Form slices.
    conditions, usable_bits, seeds = Conditions.of(rows, classes, devices), pack(usable), Seeds.none(slices)
    is_full = jnp.bool_(False)
    if config.warm_start and config.seed_with_rules:
        limit = config.num_slices or max(1, 3 * slices // 4)
        seeds = find_seeds(
            conditions, pack(is_error), usable_bits, sample, classes, capacity=slices, limit=limit
        )
        is_full = (~seeds.rules.is_empty).sum() >= limit if config.num_slices is None else is_full
    usual = usual_logits(devices, rows, usable, selection) if config.warm_start else None
    slicer, losses, diverged = fit(start_key, train_key, sample, selection, usual, seeds, config, optimizer)
    verdicts, totals = summarise(devices, slicer, head.extremes, rows, errors, num_errors)
    size = totals.classes[0].sum(-1, dtype=jnp.int32)
    farthest = devices.largest(jax.ops.segment_max(verdicts.distance, verdicts.slice, slices))
    active, is_seeded = size > 0, ~seeds.rules.is_empty

    # 3. Explain them.
    described = describe(conditions, verdicts.slice, usable_bits, active & ~is_seeded)
    in_rule = (seeds.rules.concept[..., None] == selection.concepts[None, None]).any(1)
    keywords = totals.profile.keywords(
        config.num_keywords, selection.active, in_rule if config.warm_start else None
    )
    keywords = keywords._replace(
        concept=jnp.where(keywords.concept >= 0, selection.concepts[keywords.concept], -1)
    )
    label, prediction = totals.classes.argmax(-1).astype(jnp.int32)

    # 4. Rank them. SI is at most 1, so by evidence the seeded slices come first.
    informativeness = totals.coherence.informativeness()
    merit = jnp.where(is_seeded & (config.rank_by == "evidence"), 1 + jnp.exp(seeds.merit), informativeness)
    order = jax.lax.top_k(jnp.where(active, merit, -1), slices)[1]
    rank = (order[None] == jnp.arange(slices)[:, None]).argmax(1).astype(jnp.int32)

    per_row = {
        "assignment": jnp.where(verdicts.slice >= 0, rank[verdicts.slice], -1),
        "confidence": jnp.where(verdicts.slice >= 0, verdicts.log_odds, 0),
        "predictions": rows.predictions,
    }
    per_slice = {
        "active": active,
        "size": size,
        "informativeness": informativeness,
        "evidence": seeds.evidence,
        "label": label,
        "prediction": prediction,
        "keywords": keywords,
        "rules": jax.tree.map(
            lambda seed, own: jnp.where(is_seeded, seed.T, own.T).T, seeds.rules, described
        ),
    }
    return per_row, take(per_slice, order) | {
        "status": status
        | Status.FULL.value * is_full
        | Status.NO_ERRORS.value * (sample.size == 0)
        | Status.DIVERGED.value * diverged,
        "slicer": slicer.finished(size, farthest, order),
        "diagnostics": Diagnostics(losses, devices.total(num_errors), sample.size),
    }
