"""The coordinates in which errors with one cause lie together."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax._core.patterns.reference import Reference
from cbslice_jax._core.patterns.whitening import scatter, whitener
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.support.blocks import take
from cbslice_jax._core.support.numerics import length, ratio, shares_of, unit

CLASS_AXES = 64
MANY_CONCEPTS = 48
"""Beyond this many, cosines between directions are small, so the sizes must count less not to swamp them."""
CENTRING = 0.5
"""What all errors share says little about any cause, so this much of their mean direction is removed."""


class Weights(NamedTuple):
    """How much each part of the view counts, beside the outlook and the signature.

    Attributes:
      residual: the departure from the label's usual logits, which keeps a cause in one class together.
      size: each of four numbers that say how far a row departs, and how much it has faded.
      label: the class itself, only in logits without annotations, where no rule can find a group in a class.
    """

    residual: float = 0.7
    size: float = 0.25
    label: float = 0.7


class Part(NamedTuple):
    """Takes a vector to its direction and its log-length, each measured against the errors'."""

    direction: Float[Array, " d"]
    size_centre: Float[Array, " sizes"]
    size_scale: Float[Array, " sizes"]

    @classmethod
    def of(cls, vectors: Array, sizes: Array, shares: Float[Array, " rows"], weight: float) -> Self:
        centre = shares @ sizes
        scale = weight / jnp.sqrt(shares @ (sizes - centre) ** 2 + 1e-3)
        return cls(CENTRING * shares @ unit(vectors), centre, scale)

    def __call__(self, vectors: Array, sizes: Array, weight: Array | float = 1) -> Float[Array, "*rows _"]:
        direction = weight * unit(unit(vectors) - self.direction)
        return jnp.concatenate([direction, (sizes - self.size_centre) * self.size_scale], -1)


class Outlook(NamedTuple):
    """How a row's logits look with nothing else known.

    They are whitened by all correct rows, so the directions that tell classes apart shrink, and unfamiliar
    ones grow.
    """

    centre: Float[Array, " selected"]
    whitener: Float[Array, "selected selected"]
    part: Part

    def __call__(self, logits: Float[Array, "*rows selected"]) -> Float[Array, "*rows selected+1"]:
        whitened = (logits - self.centre) @ self.whitener
        return self.part(whitened, jnp.log(length(whitened)))


class View(NamedTuple):
    """A row's outlook, followed by what its label and annotations add: its signature, residual and class."""

    outlook: Outlook
    reference: Reference
    signature: Part
    residual: Part
    residual_weight: Float[Array, ""]
    class_codes: Float[Array, "classes class_axes"]

    @classmethod
    def of(
        cls,
        rows: Rows,
        is_correct: Bool[Array, " rows"],
        is_usual: Bool[Array, " rows"],
        is_error: Bool[Array, " rows"],
        classes: int,
        is_annotated: Bool[Array, ""],
        shrinkage: float = 0.05,
        weights: Weights = Weights(),
    ) -> Self:
        """Fitted to rows that are narrowed to the selected concepts. The usual ones set the whitening."""
        dtype = rows.logits.dtype
        stands_in = is_error & ~is_correct.any()
        correct, errors = shares_of(is_usual | stands_in, dtype), shares_of(is_error, dtype)
        centre = correct @ rows.logits
        centred = rows.logits - centre
        deviation = jnp.sqrt((correct + 0.01 * errors) @ centred**2)
        scale = jnp.where(deviation > 1e-5 * jnp.abs(centre), ratio(jnp.ones_like(deviation), deviation), 0)
        matrix = scale[:, None] * whitener(scatter(centred * scale, correct), shrinkage)
        whitened = centred @ matrix
        reference = Reference.of(rows, is_correct | stands_in, correct, scale, classes, shrinkage)
        residual, blend, signature = reference.departure(rows)
        size = weights.size * min(1, (MANY_CONCEPTS / len(centre)) ** 0.5)
        return cls(
            Outlook(centre, matrix, Part.of(whitened, jnp.log(length(whitened)), errors, size)),
            reference,
            Part.of(signature, blend, errors, size),
            Part.of(residual, jnp.log(length(residual)), errors, size),
            jnp.asarray(weights.residual, dtype),
            jnp.where(is_annotated, 0, weights.label * _codes(classes)).astype(dtype),
        )

    def __call__(self, rows: Rows) -> Float[Array, "*rows features"]:
        residual, blend, signature = self.reference.departure(rows)
        parts = [
            self.outlook(rows.logits),
            self.signature(signature, blend),
            self.residual(residual, jnp.log(length(residual)), self.residual_weight),
            take(self.class_codes, rows.labels),
        ]
        return jnp.concatenate(parts, -1)

    @property
    def dimensions(self) -> Int[Array, ""]:
        """How many features there are, without those of logits that never vary."""
        return 3 * self.outlook.whitener.any(1).sum() + 4 + self.class_codes.shape[1]

    def known(self, is_labelled: Bool[Array, ""] | bool) -> Bool[Array, " features"]:
        """Which features say something of a row. Without its label, only the outlook does."""
        selected, class_axes = len(self.outlook.centre), self.class_codes.shape[1]
        is_used = jnp.concatenate(
            [jnp.ones(3 * selected + 4, bool), jnp.full(class_axes, self.class_codes.any())]
        )
        return is_used & (is_labelled | (jnp.arange(len(is_used)) <= selected))


def _codes(classes: int) -> Float[np.ndarray, "classes class_axes"]:
    """Unit vectors that are at right angles, or nearly so where the classes are many."""
    if classes <= CLASS_AXES:
        return np.eye(classes)
    return np.random.default_rng(0).choice([-1, 1], (classes, CLASS_AXES)) / np.sqrt(CLASS_AXES)
