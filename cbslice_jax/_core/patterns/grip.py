"""Settles which slice accounts for an error that both a rule and a pattern could.

A pattern may take an error from a rule only if its grip is at least the rule's. The whole part of a grip is
a grade, and its fraction grows with the evidence, which so decides between equal grades. A rule that fails is
reported either way.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax._core.data import Data
from cbslice_jax._core.rules.search import contrast
from cbslice_jax._core.support.blocks import sums_by, take
from cbslice_jax._core.support.numerics import ratio

NO_GRIP, LOOSE, SPECIFIC, FIRM = range(4)
WHOLE_CLASSES = 0.6
"""A rule that covers this share of its classes' rows says little more than their names."""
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
    inside, failing = meets.astype(weights.dtype), weights * data.sample.is_error
    class_rows = sums_by(labels, weights, data.num_classes)[:, None]
    share = take(ratio(sums_by(labels, inside * weights[:, None], data.num_classes), class_rows), labels)
    covered = ratio(failing @ (share * inside), failing @ inside)
    # The classes' other rows, in the rule's proportions and without those of earlier rules. One more row
    # fails at the overall rate, in case they are few.
    others, correct, rate = (
        share * (meets.cumsum(1) == 0),
        weights - failing,
        ratio(failing.sum(), weights.sum()),
    )
    odds, usual = ((failing @ each + rate) / (correct @ each + 1 - rate + 1e-6) for each in (inside, others))
    conditions = [covered >= WHOLE_CLASSES, odds > 1, odds > specificity * covered * usual]
    hits, size = failing @ inside, weights @ inside
    # Unequal shares make the other rows worth fewer.
    peers = ratio((weights @ others) ** 2, weights @ others**2)
    gain = contrast(hits, size, hits + peers * usual / (1 + usual), size + peers)
    return _grip(jnp.select(conditions, [LOOSE, FIRM, SPECIFIC], LOOSE), jnp.sqrt(2 * gain))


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
