"""How an error's logits depart from those of the rows that the model gets right.

An ordinary error lies between its label's usual logits and its prediction's. A cause adds a signature:

    h = a · m(label, annotations) + b · m(prediction) + signature + noise
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from cbslice_jax.core.data import Rows, Sample
from cbslice_jax.core.support.blocks import sums_by, take
from cbslice_jax.core.support.numerics import ratio

FARTHEST_ORIGIN = 10.0
"""Logits fade towards 0, unless that lies more standard deviations away than this, as after an offset."""


def whitener(covariance: Float[Array, "d d"], shrinkage: Array | float) -> Float[Array, "d d"]:
    """The matrix that takes rows with this covariance, shrunk towards a sphere, to a sphere."""
    identity = jnp.eye(len(covariance), dtype=covariance.dtype)
    sphere = identity * (jnp.trace(covariance) / len(covariance) + 1e-6)
    factor = jnp.linalg.cholesky(covariance + shrinkage * (sphere - covariance), symmetrize_input=False)
    return solve_triangular(factor, identity, lower=True).T


def class_means(values: Float[Array, "rows d"], sample: Sample, classes: int) -> Float[Array, "classes d"]:
    """Each class's mean of the values that are known, or everyone's where it has none."""
    known = ~jnp.isnan(values) & sample.is_real[:, None]
    sums, counts = (
        sums_by(sample.rows.labels, each, classes)
        for each in (jnp.where(known, values, 0), known.astype(values.dtype))
    )
    return ratio(sums + 0.01 * ratio(sums.sum(0), counts.sum(0)), counts + 0.01)


class Departure(NamedTuple):
    """A row's whitened `residual` h − m(label), split into its `blend` (a − 1, b) and `signature`."""

    residual: Float[Array, "*rows selected"]
    blend: Float[Array, "*rows 2"]
    signature: Float[Array, "*rows selected"]


class Reference(NamedTuple):
    """What correct rows look like. Its methods take rows narrowed to the selected concepts.

    Attributes:
      logits, concepts: each class's mean logits and annotations.
      slope: how far a concept's logit follows its annotation within a class.
      origin: what logits fade towards.
      whitener: takes their noise to a sphere.
      reluctance: the ridge on b. A cause that always gives one prediction would otherwise pass for a blend.
    """

    logits: Float[Array, "classes selected"]
    concepts: Float[Array, "classes selected"]
    slope: Float[Array, " selected"]
    origin: Float[Array, " selected"]
    whitener: Float[Array, "selected selected"]
    reluctance: Float[Array, ""]

    @classmethod
    def of(cls, correct: Sample, errors: Sample, classes: int, shrinkage: float, reluctance: float) -> Self:
        rows, width = correct.rows, correct.rows.logits.shape[1]
        means = class_means(jnp.concatenate([rows.logits, rows.concepts], 1), correct, classes)
        logits, concepts = means[:, :width], means[:, width:]
        usual_logits, usual_concepts = take((logits, concepts), rows.labels)
        residuals, unusual = rows.logits - usual_logits, jnp.nan_to_num(rows.concepts - usual_concepts)

        # Where no annotation varies within a class, the slope between classes stands in.
        centre = correct.shares @ rows.logits
        overall = jnp.nan_to_num(rows.concepts - correct.shares @ usual_concepts)
        slope = ratio(
            correct.shares @ (unusual * residuals + 0.01 * overall * (rows.logits - centre)),
            correct.shares @ (unusual**2 + 0.01 * overall**2) + 1e-6,
        )
        variance = correct.shares @ (rows.logits - centre) ** 2
        deviation = jnp.sqrt(variance + 0.01 * errors.shares @ (errors.rows.logits - centre) ** 2)
        scale = jnp.where(deviation > 1e-5 * jnp.abs(centre), ratio(jnp.ones_like(deviation), deviation), 0)
        noise = (residuals - slope * unusual) * scale
        origin = centre - jnp.clip(centre, -FARTHEST_ORIGIN * deviation, FARTHEST_ORIGIN * deviation)
        matrix = scale[:, None] * whitener((noise.T * correct.shares) @ noise, shrinkage)
        return cls(logits, concepts, slope, origin, matrix, jnp.asarray(reluctance, slope.dtype))

    def departure(self, rows: Rows) -> Departure:
        (usual, annotations), predicted = (
            take((self.logits, self.concepts), rows.labels),
            take(self.logits, rows.predictions),
        )
        expected = usual + self.slope * jnp.nan_to_num(rows.concepts - annotations)
        residual, own, other = (
            each @ self.whitener
            for each in (rows.logits - expected, expected - self.origin, predicted - self.origin)
        )
        # Ridge regression of the residual on the two means.
        own_own, own_other = jnp.vecdot(own, own) + 1, jnp.vecdot(own, other)
        other_other = jnp.vecdot(other, other) * (1 + self.reluctance) + 1
        on_own, on_other = jnp.vecdot(residual, own), jnp.vecdot(residual, other)
        b = (on_other - own_other * (on_own / own_own)) / (other_other - own_other * (own_other / own_own))
        a = (on_own - b * own_other) / own_own
        return Departure(
            residual, jnp.stack([a, b], -1), residual - a[..., None] * own - b[..., None] * other
        )
