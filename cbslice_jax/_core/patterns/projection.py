"""Takes embeddings of any width to the few axes along which errors stand out."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from cbslice_jax._core.patterns.whitening import whitener
from cbslice_jax._core.support.numerics import shares_of, unit

AXES = 32
SHRINKAGE = 0.3
"""Wide embeddings have many directions in which the correct rows barely vary, and those are mostly noise."""
POWER_STEPS = 6


class Projection(NamedTuple):
    """Whitens by the correct rows, and keeps the main axes of the errors' directions."""

    centre: Float[Array, " width"]
    matrix: Float[Array, "width axes"]

    @classmethod
    def of(
        cls,
        embeddings: Float[Array, "rows width"],
        is_correct: Bool[Array, " rows"],
        is_error: Bool[Array, " rows"],
        most_errors: int,
    ) -> Self:
        """The errors are among the first `most_errors` rows."""
        correct = shares_of(is_correct | is_error & ~is_correct.any(), embeddings.dtype)
        centre, width = correct @ embeddings, embeddings.shape[1]
        # So that the result does not depend on the embeddings' scale.
        scale = lax.rsqrt((correct @ (embeddings - centre) ** 2).mean() + 1e-30)
        matrix = scale * whitener((embeddings - centre) * scale, correct, SHRINKAGE)
        errors = unit((embeddings[:most_errors] - centre) @ matrix) * is_error[:most_errors, None]

        def towards_errors(_: object, axes: Float[Array, "width axes"]) -> Float[Array, "width axes"]:
            # The small second term keeps the axes apart where the errors span fewer.
            return jnp.linalg.qr(errors.T @ (errors @ axes) + 1e-3 * axes)[0]

        start = jnp.asarray(np.random.default_rng(0).normal(size=(width, min(AXES, width))), matrix.dtype)
        return cls(centre, matrix @ lax.fori_loop(0, POWER_STEPS, towards_errors, start))

    def __call__(self, embeddings: Float[Array, "*rows width"]) -> Float[Array, "*rows axes"]:
        return (embeddings - self.centre) @ self.matrix
