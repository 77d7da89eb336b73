"""Tests whether a pattern's region fails more often than other rows on which the model is equally sure.

The test starts from one member, and grows a region around it. Each step takes the nearest rows by their
logits alone, bets that they are errors, and only then lets them move the region. If the model's sureness is
all that bears on whether a row fails, the bets are fair, and by Ville's inequality the winnings reach w with
a chance of at most 1 / w. The p-value allows for every error that could have been the start.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import log_ndtr
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax._core.data import Data
from cbslice_jax._core.evidence.rule_test import PATTERNS_SHARE, Tally
from cbslice_jax._core.members import Members
from cbslice_jax._core.patterns.mirror import asymmetry
from cbslice_jax._core.patterns.regions import held_out_cosines
from cbslice_jax._core.support.blocks import for_each, map_rows, rows_per_block, sums_by, take
from cbslice_jax._core.support.numerics import ratio, unit

STARTS, STEPS, ROWS_A_STEP = 8, 10, 20
STAKES = np.array([0.1, 0.3, 0.6, 0.9], np.float32)
"""The chances that the cause breaks a row. A bet is placed on each."""
REPULSION = 0.3
"""An error draws the region towards it, and a correct row pushes it away by this much."""
QUANTILES = np.array([0.01, 0.02, 0.04, 0.07, 0.11, 0.16, 0.25, 0.4, 0.6], np.float32)
"""Rows between two of these quantiles of the margin are equally sure."""
PRIOR_ROWS = 5.0
LEAST_ASYMMETRY = 3.0
"""Heavy-tailed noise gives errors on which the model is sure, and only their mirror images show it."""


def test_patterns(data: Data, members: Members, is_pattern: Bool[Array, " slices"]) -> Tally:
    """The test of each pattern, and its region's rows, each counted as if it had not shaped the region."""
    sample, weights, slicer = data.sample, data.sample_weights, members.slicer
    narrowed = slicer.selection.place(sample.rows, slicer.kinds)
    units, level = unit(slicer.regions.outlook(narrowed.logits)), _sureness(data)
    residuals = members.view.reference.departure(narrowed).residual

    independence = sample.is_real.astype(units.dtype)
    if (subjects := sample.rows.subjects) is not None:
        independence = ratio(independence, take(sums_by(subjects, independence, data.num_rows), subjects))
    # Rows and errors: first with each subject counted once, as it is bet on, then as they stand for all rows.
    counts = jnp.stack([independence, independence * sample.is_error, weights, weights * sample.is_error], 1)
    levels = jax.nn.one_hot(level, len(QUANTILES) + 1, dtype=units.dtype)
    by_level = (levels[..., None] * counts[:, None]).reshape(len(units), -1)
    everywhere = (levels.T @ counts).reshape(-1, 2, 2)
    overall = (everywhere[..., 1] + 0.5) / (everywhere[..., 0] + 1)

    def count(index: Int[Array, ""]) -> tuple[Tally, Float[Array, " levels"], Int[Array, " starts"], Array]:
        own = take(members.in_sample, index)
        cosines = held_out_cosines(units, own)
        is_inside = (cosines >= take(slicer.regions.edge, index)).astype(units.dtype)
        inside = (is_inside @ by_level).reshape(everywhere.shape)
        # The rate of equally sure rows outside the region. Where those are few, the region's own stand in.
        outside = everywhere - inside
        chances, usual = ((outside[..., 1] + PRIOR_ROWS * overall) / (outside[..., 0] + PRIOR_ROWS)).T
        rows, errors = inside[:, 1].sum(0)
        tally = Tally(
            rows, errors, ratio(inside[:, 1, 0] @ usual, rows), is_inside @ independence, jnp.zeros(())
        )
        starts = lax.top_k(jnp.where(own, cosines, -2), min(STARTS, len(own)))[1]
        return tally, chances, starts, asymmetry(residuals, own[None], sample, weights, data.num_classes)[0]

    tally, chances, starts, skew = for_each(count, is_pattern, block=4)

    def log_winnings(index: Int[Array, ""]) -> Float[Array, ""]:
        own, chance, first = take((members.in_sample, chances, starts), index)
        bets = jax.vmap(lambda start: _bet(data, units, take(chance, level), own, start))(first)
        return (bets * take(own, first)).max()

    winnings = for_each(log_winnings, skew >= LEAST_ASYMMETRY, block=1)
    log_p = jnp.log(jnp.maximum(sample.is_error.sum(), 1) / PATTERNS_SHARE) - winnings
    if data.projection is not None:
        # The axes were fitted to the errors, which favours the bets. It favours a mirror image just as much.
        log_p = jnp.maximum(log_p, log_ndtr(-skew) + jnp.log(is_pattern.sum() / PATTERNS_SHARE))
    return jax.tree.map(jnp.float32, tally._replace(log_p=jnp.minimum(log_p, 0)))


def _sureness(data: Data) -> Int[Array, " rows"]:
    """Each sampled row's level, by the margin between its two likeliest classes."""
    sample = data.sample
    block = rows_per_block(max(data.num_classes, sample.rows.logits.shape[1]))
    margins = map_rows(data.head.margin, sample.rows.logits, sample.context, block=block)
    ordered = jnp.sort(jnp.where(sample.is_real, margins, jnp.inf))
    return (margins[:, None] > take(ordered, (QUANTILES * sample.size).astype(jnp.int32))).sum(1)


def _bet(
    data: Data,
    units: Float[Array, "rows d"],
    chance: Float[Array, " rows"],
    members: Bool[Array, " rows"],
    start: Int[Array, ""],
) -> Float[Array, ""]:
    """Log of the most that the bets win while most of the errors that they won on are members."""
    is_error, subjects = data.sample.is_error, data.sample.rows.subjects

    def step(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        direction, is_open = state
        cosines = jnp.where(is_open, units @ direction, -jnp.inf)
        best, nearest = lax.top_k(cosines, min(ROWS_A_STEP, len(units)))
        counts, is_open = jnp.isfinite(best), cosines < best.min()
        if subjects is not None:  # A subject is bet on once, at its nearest row.
            drawn = take(subjects, nearest)
            counts &= ~jnp.tril(drawn[:, None] == drawn, -1).any(1)
            is_open &= (subjects != drawn[:, None]).all(0)
        pull = (jnp.where(take(is_error, nearest), 1, -REPULSION) * counts).astype(units.dtype)
        return (direction + pull @ take(units, nearest), is_open & jnp.isfinite(cosines)), (nearest, counts)

    owners = jnp.arange(len(units)) if subjects is None else subjects
    first = take(units, start), data.sample.is_real & (owners != take(owners, start))
    rows, counts = (each.ravel() for each in lax.scan(step, first, length=STEPS)[1])
    failed, usual = take(is_error, rows) & counts, take(chance, rows)[:, None]
    gains = jnp.where(failed[:, None], jnp.log1p(STAKES * (1 - usual) / usual), np.log1p(-STAKES))
    wealth = jax.nn.logsumexp(jnp.cumsum(gains * counts[:, None], 0), 1) - math.log(len(STAKES))
    is_about_slice = 2 * jnp.cumsum(take(members, rows) & counts) >= jnp.cumsum(failed)
    return wealth.max(where=is_about_slice, initial=0)
