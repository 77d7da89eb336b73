"""How a row's logits depart from those of the rows that the model gets right.

An ordinary error lies between its label's usual logits and its prediction's. A cause adds a signature:

    h = a · m(label, annotations) + b · m(prediction) + signature + noise
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cbslice_jax._core.patterns.whitening import scatter, whitener
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.support.blocks import sums_by, take
from cbslice_jax._core.support.numerics import ratio

FARTHEST_ORIGIN = 10.0
"""Logits fade towards 0, unless that lies more standard deviations away than this, as after an offset."""
RELUCTANCE = 1.5
"""The ridge on b. A cause that always gives one prediction would otherwise pass for an ordinary error."""
PRIOR_ROWS = 10.0
"""An annotation counts as having no effect on the logits in this many more rows."""


def class_means(
    values: Float[Array, "rows d"], labels: Int[Array, " rows"], counts: Array, classes: int
) -> Float[Array, "classes d"]:
    """Each class's mean of the known values in the rows that count, drawn a little towards everyone's."""
    known = ~jnp.isnan(values) & counts[:, None]
    sums = sums_by(labels, jnp.where(known, values, 0), classes)
    sizes = sums_by(labels, known.astype(values.dtype), classes)
    return (sums + 0.1 * ratio(sums.sum(0), sizes.sum(0))) / (sizes + 0.1)


class Departure(NamedTuple):
    """A row's whitened `residual` h − m(label, annotations), split into (a − 1, b) and the `signature`."""

    residual: Float[Array, "*rows selected"]
    blend: Float[Array, "*rows 2"]
    signature: Float[Array, "*rows selected"]


class Reference(NamedTuple):
    """What the correct rows of each class look like. Its methods take rows narrowed to the selected concepts.

    Attributes:
      logits, concepts: each class's mean logits and annotations.
      slopes: how far the logits follow each annotation within a class.
      origin: what logits fade towards.
      whitener: takes their noise to a sphere.
    """

    logits: Float[Array, "classes selected"]
    concepts: Float[Array, "classes selected"]
    slopes: Float[Array, "selected selected"]
    origin: Float[Array, " selected"]
    whitener: Float[Array, "selected selected"]

    @classmethod
    def of(
        cls, rows: Rows, is_correct: Array, shares: Array, scale: Array, classes: int, shrinkage: float
    ) -> Self:
        """`shares` weigh the rows that set the spread, and `scale` gives each logit a spread of 1.

        The means take every correct row. Without those near the errors, noise would look one-sided.
        """
        centre = shares @ rows.logits
        logits = centre + class_means(rows.logits - centre, rows.labels, is_correct, classes)
        concepts = class_means(rows.concepts, rows.labels, is_correct, classes)
        residuals = rows.logits - take(logits, rows.labels)
        unusual = jnp.nan_to_num(rows.concepts - take(concepts, rows.labels)) * is_correct[:, None]
        ridge = PRIOR_ROWS * jnp.eye(concepts.shape[1], dtype=centre.dtype)
        slopes = jnp.linalg.solve(unusual.T @ unusual + ridge, unusual.T @ residuals)
        matrix = scale[:, None] * whitener(scatter((residuals - unusual @ slopes) * scale, shares), shrinkage)
        farthest = ratio(jnp.full_like(scale, FARTHEST_ORIGIN), scale)
        return cls(logits, concepts, slopes, centre - jnp.clip(centre, -farthest, farthest), matrix)

    def departure(self, rows: Rows) -> Departure:
        usual, annotations = take((self.logits, self.concepts), rows.labels)
        expected = usual + jnp.nan_to_num(rows.concepts - annotations) @ self.slopes
        residual, own = (rows.logits - expected) @ self.whitener, (expected - self.origin) @ self.whitener
        other = take((self.logits - self.origin) @ self.whitener, rows.predictions)
        return split(residual, own, other, RELUCTANCE)


def split(residual: Array, own: Array, other: Array, reluctance: Array | float) -> Departure:
    """Ridge regression of the residual on the usual logits of its label and of its prediction."""
    own_own, own_other = jnp.vecdot(own, own) + 1, jnp.vecdot(own, other)
    other_other = jnp.vecdot(other, other) * reluctance + 1
    on_own, on_other = jnp.vecdot(residual, own), jnp.vecdot(residual, other)
    b = (on_other - own_other * (on_own / own_own)) / (other_other - own_other * (own_other / own_own))
    a = (on_own - b * own_other) / own_own
    return Departure(residual, jnp.stack([a, b], -1), residual - a[..., None] * own - b[..., None] * other)
