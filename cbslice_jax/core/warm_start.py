"""The default start of step 2: slices for the failing rules, and EM for the errors that they leave."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax.core import em
from cbslice_jax.core.blocks import take
from cbslice_jax.core.config import Config
from cbslice_jax.core.numerics import IMPOSSIBLE
from cbslice_jax.core.rows import positions

SIZES = (1, 2, 4, 8, 12)
"""The numbers of slices that EM tries."""
MAX_EM_ROWS = 1024
SEEDING_ROWS = 128
BLOCK = 128


def candidate_sizes(config: Config) -> tuple[int, ...]:
    """One number of slices for each EM run."""
    sizes = (
        [config.num_slices] if config.num_slices else sorted({min(size, config.max_slices) for size in SIZES})
    )
    return tuple(sizes) * config.restarts


def spread_out(count: Int[Array, ""], wanted: int) -> Int[Array, " wanted"]:
    """Evenly spaced indices below `count`, with repeats if there are too few."""
    return (jnp.arange(wanted, dtype=jnp.int32) * (count / wanted)).astype(jnp.int32)


def kmeans_plus_plus(
    draws: Float[Array, " slices"], distances: Float[Array, "rows rows"]
) -> Int[Array, " slices"]:
    """Picks each next centre with probability proportional to its squared distance from the nearest."""
    up_to = jnp.tri(len(distances), dtype=distances.dtype)

    def pick(nearest: Float[Array, " rows"], draw: Float[Array, ""]) -> tuple[Array, Array]:
        cumulative = up_to @ nearest
        centre = jnp.minimum((cumulative <= draw * cumulative[-1]).sum(), len(nearest) - 1)
        return jnp.minimum(nearest, distances[centre]), centre

    return lax.scan(pick, jnp.full(len(distances), distances.max() + 1), draws)[1]


def group_by_em(
    draws: Float[Array, "runs slices"],
    model: em.Model,
    features: Float[Array, "rows features"],
    chosen: Bool[Array, " rows"],
    room: Int[Array, ""],
    config: Config,
) -> Float[Array, "slices features"]:
    """Fits the chosen rows with at most `room` slices, and returns the totals of the best run by BIC."""
    capacity = min(len(features), MAX_EM_ROWS)
    count = jnp.minimum(chosen.sum(), capacity)
    rows = take(features, take(positions(chosen), spread_out(jnp.maximum(chosen.sum(), capacity), capacity)))

    # Squared distance is Σ (h − h')² + Σ (t − t')²: the squares of h are left out.
    width = (features.shape[1] - 1 - len(model.families)) // 2
    in_distance = np.r_[
        0, np.full(width, model.logit_weight**0.5), np.zeros(width), np.ones(len(model.families))
    ]
    points = take(rows, spread_out(count, SEEDING_ROWS)) * jnp.asarray(in_distance[None], rows.dtype)
    lengths = (points**2).sum(1)
    distances = jnp.maximum(lengths[:, None] + lengths[None] - 2 * points @ points.T, 0)
    centres = points[jax.vmap(kmeans_plus_plus, (0, None))(draws, distances)]

    in_use = (
        jnp.arange(draws.shape[1])[None] < jnp.minimum(jnp.asarray(candidate_sizes(config)), room)[:, None]
    )
    offsets = jnp.where(in_use, -(centres**2).sum(-1), IMPOSSIBLE)
    nearest_centre = (2 * centres * jnp.asarray(in_distance[None, None], rows.dtype)).at[..., 0].set(offsets)
    totals, log_likelihood = em.iterate(
        model, nearest_centre, rows, count=count, steps=config.em_steps, block=BLOCK
    )

    is_populated = totals[..., 0] >= 0.5
    parameters = model.logit_weight * 2 * width + len(model.families) - len(set(model.families)) + 1
    bic = parameters * is_populated.sum(1) * jnp.log(jnp.maximum(count, 1)) / 2 - log_likelihood
    best = (-log_likelihood if config.num_slices else bic).argmin()
    return jnp.where(is_populated[best, :, None] & (room > 0), totals[best], 0) * (
        chosen.sum() / jnp.maximum(count, 1)
    )


def warm_start(
    draws: Float[Array, "runs slices"],
    model: em.Model,
    features: Float[Array, "rows features"],
    seed: Int[Array, " rows"],
    num_seeds: Int[Array, ""],
    count: Int[Array, ""],
    config: Config,
) -> em.Joint:
    """Fits the joint mixture.

    Args:
      draws: uniform numbers for k-means++.
      seed: each row's failing rule, or −1. Those rules take the first slices.
      count: how many rows are real.
    """
    capacity = config.slice_capacity
    is_real = jnp.arange(len(seed)) < count
    seeded = jax.nn.one_hot(jnp.where(is_real, seed, -1), capacity, dtype=features.dtype).T @ features
    grouped = group_by_em(draws, model, features, is_real & (seed < 0), capacity - num_seeds, config)
    totals = seeded.at[num_seeds + jnp.arange(len(grouped))].add(grouped.astype(seeded.dtype), mode="drop")
    return model.maximise(totals)
