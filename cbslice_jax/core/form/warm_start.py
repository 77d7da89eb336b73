"""The default start of step 2: a slice for each seed, and EM for the errors that the seeds leave."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from cbslice_jax.core.config import Config
from cbslice_jax.core.form.em import Model, moments
from cbslice_jax.core.form.mixture import Mixture
from cbslice_jax.core.rows import Sample, positions
from cbslice_jax.core.rules.seeds import Seeds
from cbslice_jax.core.support.blocks import take
from cbslice_jax.core.support.numerics import IMPOSSIBLE

MODEL = Model(logit_weight=0.7, prior_rows=2.0, prior_variance=0.5, min_variance=0.02)
"""For standardised logits."""
SIZES = (1, 2, 4, 8)
"""The numbers of slices that EM tries."""
INDEPENDENT_CONCEPTS = 12
"""More concepts than this count for no more in a posterior, since they are correlated."""
MIN_SIGNATURE, HOLD = 2.5, 5.0
"""A seeded slice whose logits are within this many nats of a slice without a rule gains these log-odds."""
JOINT_STEPS = 2
MAX_EM_ROWS = 1024
SEEDING_ROWS = 128
BLOCK = 128


def assigning_model(concepts: int) -> Model:
    """`MODEL`, with the weight that the logits get against the rules."""
    return MODEL._replace(logit_weight=MODEL.logit_weight * min(1, INDEPENDENT_CONCEPTS / concepts))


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
    key: PRNGKeyArray,
    logits: Float[Array, "rows concepts"],
    chosen: Bool[Array, " rows"],
    room: Int[Array, ""],
    config: Config,
) -> Float[Array, "slices moments"]:
    """Fits the chosen rows with at most `room` slices, and returns the totals of the best run by BIC."""
    sizes = (
        [config.num_slices] if config.num_slices else sorted({min(size, config.max_slices) for size in SIZES})
    )
    sizes *= config.restarts
    capacity, available = min(len(logits), MAX_EM_ROWS), chosen.sum(dtype=jnp.int32)
    count = jnp.minimum(available, capacity)
    logits = take(
        logits, take(positions(chosen), jnp.arange(capacity) * jnp.maximum(available, capacity) // capacity)
    )

    points = take(logits, jnp.arange(SEEDING_ROWS) * count // SEEDING_ROWS)
    distances = ((points[:, None] - points[None]) ** 2).sum(-1)
    draws = jax.random.uniform(key, (len(sizes), max(sizes)), logits.dtype)
    centres = points[jax.vmap(kmeans_plus_plus, (0, None))(draws, distances)]
    in_use = jnp.arange(max(sizes))[None] < jnp.minimum(jnp.asarray(sizes), room)[:, None]
    offsets = jnp.where(in_use, -(centres**2).sum(-1), IMPOSSIBLE)[..., None]
    nearest_centre = jnp.concatenate([offsets, 2 * centres, jnp.zeros_like(centres)], -1)
    totals, log_likelihood = MODEL.iterate(
        nearest_centre, moments(logits), count=count, steps=config.em_steps, block=BLOCK
    )

    is_populated = totals[..., 0] >= 0.25
    parameters = (1 + MODEL.logit_weight * 2 * logits.shape[1]) * is_populated.sum(1)
    bic = parameters * jnp.log(jnp.maximum(count, 1)) / 2 - log_likelihood
    best = (-log_likelihood if config.num_slices else bic).argmin()
    scale = (available / jnp.maximum(count, 1)).astype(totals.dtype)
    return jnp.where(is_populated[best, :, None] & (room > 0), scale * totals[best], 0)


def has_signature(
    mixture: Mixture, size: Float[Array, " slices"], is_seeded: Bool[Array, " slices"], logit_weight: float
) -> Bool[Array, " slices"]:
    """Whether each slice's logits stand apart from those of every slice without a rule."""
    _, means, variances = mixture
    spread = variances[:, None] / variances[None]
    divergence = ((means[:, None] - means[None]) ** 2 / variances[None] + spread - 1 - jnp.log(spread)).sum(
        -1
    ) / 2
    nearest = jnp.where((~is_seeded & (size > 0))[None], divergence, jnp.inf).min(1)
    by_chance = means.shape[1] / jnp.maximum(size, 1)
    return logit_weight * (nearest - by_chance) >= MIN_SIGNATURE


def warm_start(
    key: PRNGKeyArray, logits: Float[Array, "rows concepts"], sample: Sample, seeds: Seeds, config: Config
) -> tuple[Mixture, Seeds, Float[Array, "rows slices"]]:
    """Fits the sample's standardised logits.

    Returns:
      The mixture, whose seeded slices come first; the seeds with their final log-odds; and each
      row's log-prior.
    """
    rows, model, is_seeded = moments(logits), assigning_model(logits.shape[1]), ~seeds.rules.is_empty
    claims, is_open = jax.vmap(seeds.claim)(sample.rows)
    num_seeds = is_seeded.sum()
    grouped = group_by_em(key, logits, sample.is_real & ~claims.any(1), len(is_seeded) - num_seeds, config)
    # Half an average row keeps a seed alive even if the sample missed all its errors.
    reserve = is_seeded[:, None] * jnp.asarray(
        [[0.5] + [0] * logits.shape[1] + [0.5] * logits.shape[1]], rows.dtype
    )
    totals = (claims & sample.is_real[:, None]).astype(rows.dtype).T @ rows + reserve
    totals = totals.at[num_seeds + jnp.arange(len(grouped))].add(grouped, mode="drop")
    mixture = model.maximise(totals)

    # Errors that meet a rule by chance can now leave its slice, but only where the logits tell them apart.
    holds_on = ~has_signature(mixture, totals[:, 0], is_seeded, model.logit_weight)
    seeds = seeds._replace(log_odds=jnp.where(holds_on, seeds.log_odds + HOLD, seeds.log_odds))
    log_prior = jax.vmap(seeds.log_prior)(claims, is_open).astype(rows.dtype)
    totals, _ = model.iterate(
        model.coefficients(mixture)[None],
        rows,
        count=sample.size,
        steps=JOINT_STEPS,
        block=BLOCK,
        log_prior=log_prior,
        prior_totals=reserve[None],
    )
    return model.maximise(totals[0]), seeds, log_prior
