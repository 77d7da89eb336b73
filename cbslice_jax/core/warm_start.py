"""The default start of step 2: a slice for each seed, and EM for the errors that the seeds leave."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from cbslice_jax.core.blocks import take
from cbslice_jax.core.config import Config
from cbslice_jax.core.em import Model, moments
from cbslice_jax.core.numerics import IMPOSSIBLE
from cbslice_jax.core.rows import positions

MODEL = Model(logit_weight=0.7, prior_rows=2.0, prior_variance=0.5, min_variance=0.02)
"""For standardised logits."""
SIZES = (1, 2, 4, 8)
"""The numbers of slices that EM tries."""
INDEPENDENT_CONCEPTS = 12
"""More concepts than this count for no more in a posterior, since they are correlated."""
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


def warm_start(
    key: PRNGKeyArray,
    logits: Float[Array, "rows concepts"],
    log_prior: Float[Array, "rows slices"],
    is_seeded: Bool[Array, " slices"],
    count: Int[Array, ""],
    config: Config,
) -> Float[Array, "slices moments"]:
    """Fits the first `count` rows of standardised logits, and returns each slice's totals.

    Args:
      log_prior: positive where a row meets a slice's rule.
      is_seeded: which slices have a rule; they come first.
    """
    (length, slices), rows = log_prior.shape, moments(logits)
    is_real, meets, num_seeds = jnp.arange(length) < count, log_prior > 0, is_seeded.sum()
    seed = jnp.where(is_real & meets.any(1), meets.argmax(1), -1)
    # Half an average row keeps a seed alive even if the sample missed all its errors.
    average = jnp.concatenate(
        [jnp.ones(1), jnp.zeros(logits.shape[1]), jnp.ones(logits.shape[1])], dtype=rows.dtype
    )
    reserve = 0.5 * is_seeded[:, None] * average[None]
    totals = jax.nn.one_hot(seed, slices, dtype=rows.dtype).T @ rows + reserve
    grouped = group_by_em(key, logits, is_real & (seed < 0), slices - num_seeds, config)
    totals = totals.at[num_seeds + jnp.arange(len(grouped))].add(grouped, mode="drop")

    # Errors that meet a rule by chance now move to the slices that they resemble.
    model = assigning_model(logits.shape[1])
    start = model.coefficients(model.maximise(totals))[None]
    return model.iterate(
        start,
        rows,
        count=count,
        steps=JOINT_STEPS,
        block=BLOCK,
        log_prior=log_prior,
        prior_totals=reserve[None],
    )[0][0]
