"""Tells a cause from the failing side of noise.

Noise takes a row from its usual logits one way as often as the opposite way, however heavy its tails. The
rows that it takes the harmful way are errors that look alike, but nothing sets them apart beforehand.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cbslice_jax._core.patterns.regions import held_out_cosines, lower_end
from cbslice_jax._core.sample import Sample
from cbslice_jax._core.support.blocks import sums_by, take
from cbslice_jax._core.support.numerics import length, ratio, unit

DEPTH = 0.6
"""Rows count if they depart as far as the members do, less this many of their standard deviations."""


def asymmetry(
    residuals: Float[Array, "rows selected"],
    members: Bool[Array, "slices rows"],
    sample: Sample,
    weights: Float[Array, " rows"],
    classes: int,
) -> Float[Array, " slices"]:
    """By how many standard errors the rows that depart like the members outnumber their mirror images.

    Only the members' classes count, each by the root of their share of it. That share leaves the row itself
    out, or members would weigh more than their mirror images. Members that share no direction are not one
    side of anything, and pass.
    """
    along = held_out_cosines(unit(residuals), members) * jnp.sqrt(length(residuals))[:, 0]
    edge, labels = jnp.maximum(lower_end(along, members, DEPTH), 0), sample.rows.labels
    own = members.T * weights[:, None]
    in_class, class_rows = take((sums_by(labels, own, classes), sums_by(labels, weights, classes)), labels)
    shares = ratio(jnp.maximum(in_class - own, 0), class_rows[:, None])
    votes = (jnp.sqrt(shares.T) * weights) * jnp.sign(along) * (jnp.abs(along) >= edge)
    return jnp.where(edge[:, 0] > 0, ratio(votes.sum(1), jnp.sqrt((votes**2).sum(1))), jnp.inf)
