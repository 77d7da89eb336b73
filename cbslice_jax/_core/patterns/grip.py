"""Settles which slice accounts for an error that both a rule and a pattern could.

A pattern may take an error from a rule only if its grip is at least the rule's. The whole part of a grip is
a grade, and its fraction grows with the evidence, which so decides between equal grades. A rule that fails is
reported either way.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax._core.data import Data
from cbslice_jax._core.rules.rules import first_met
from cbslice_jax._core.rules.search import contrast
from cbslice_jax._core.support.blocks import sums_by
from cbslice_jax._core.support.numerics import ratio

NO_GRIP, LOOSE, SPECIFIC, FIRM = range(4)
WHOLE_CLASSES = 0.6
"""A rule that covers this share of its classes' rows says little more than their names."""
NARROW = 0.3
"""Evidence counts only below this share. A wider rule holds so much of any cause that it fails through it."""
COHERENT = 3.0
"""In d dimensions, a pattern is tight if the mean cosine between two members exceeds this / √d."""


def _grip(grade: Int[Array, " slices"], deviations: Float[Array, " slices"]) -> Float[Array, " slices"]:
    """`deviations` is the evidence in standard errors."""
    return grade + jnp.clip(deviations / 1000, 0, 0.9)


def grip_of_rules(data: Data, meets: Bool[Array, "rows rules"], specificity: float) -> Float[Array, " rules"]:
    """Firm if most of a rule's rows fail, and loose if it mostly names classes.

    Otherwise it is specific if its odds of failing, over those of its classes' other rows, are
    `specificity` times the share of those classes that it covers. Its evidence is against those other rows.
    """
    labels, weights = data.sample.rows.labels, data.sample_weights
    counted = jnp.stack([weights, weights * data.sample.is_error], 1)
    # The classes' other rows leave out those of earlier rules too.
    sets = jnp.stack([meets, first_met(meets) > jnp.arange(meets.shape[1])], 1)
    by_class = sums_by(labels, sets[:, :, None] * counted[:, None, :, None], data.num_classes)
    inside, outside = jnp.moveaxis(by_class, 0, 2)
    share = ratio(inside[0], sums_by(labels, weights, data.num_classes)[:, None])
    (size, hits), (others, other_hits) = inside.sum(1), (share * outside).sum(1)
    covered = ratio((share * inside[1]).sum(0), hits)

    # One more row fails at the overall rate, in case the rows are few.
    overall = ratio(*counted.sum(0)[::-1])
    rate, usual = (hits + overall) / (size + 1), (other_hits + overall) / (others + 1)
    is_much_worse = rate * (1 - usual) > specificity * covered * usual * (1 - rate)
    grade = jnp.select([covered >= WHOLE_CLASSES, rate > 0.5, is_much_worse], [LOOSE, FIRM, SPECIFIC], LOOSE)
    # They count in the rule's proportions, and unequal shares make them worth fewer.
    peers = ratio(others**2, (share**2 * outside[0]).sum(0))
    gain = contrast(hits, size, hits + peers * usual, size + peers)
    return _grip(grade, jnp.sqrt(2 * gain) * (covered < NARROW))


def grip_of_patterns(
    members: Bool[Array, "patterns errors"],
    units: Float[Array, "errors d"],
    held: Bool[Array, "errors rules"],
    skew: Float[Array, " patterns"],
    dimensions: Int[Array, ""],
) -> Float[Array, " patterns"]:
    """Specific if a pattern is tight, and no one specific rule holds half of its members.

    Its evidence is its `asymmetry`. Members that depart from their classes in no shared direction are only
    those classes, and have no grip.
    """
    weights = members.astype(units.dtype)
    sizes = weights.sum(1)
    coherence = ratio(((weights @ units) ** 2).sum(1) - sizes, sizes * (sizes - 1))
    is_own = 2 * (weights @ held.astype(units.dtype)).max(1) < sizes
    is_specific = (coherence > COHERENT / dimensions**0.5) & is_own
    return jnp.where(jnp.isfinite(skew), _grip(jnp.where(is_specific, SPECIFIC, LOOSE), skew), NO_GRIP)
