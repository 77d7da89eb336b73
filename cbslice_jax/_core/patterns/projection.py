"""Takes embeddings of any width to the few axes along which errors stand out."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from cbslice_jax._core.patterns.whitening import whitener
from cbslice_jax._core.support.blocks import take
from cbslice_jax._core.support.numerics import length, shares_of, unit

AXES, FEWEST_AXES = 32, 4
AXES_PER_ROOT = 1.2
"""n errors support this many axes times √n. Further axes would each follow one error's noise."""
SHRINKAGE = 0.3
"""Wide embeddings have many directions in which the correct rows barely vary, and those are mostly noise."""
UNUSUAL_ROWS = 100
"""So many correct rows help to choose the axes, since a cause also spoils rows that stay correct."""
POWER_STEPS = 6


class Projection(NamedTuple):
    """Whitens by the correct rows, and keeps the axes along which errors and the oddest correct rows lie."""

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
        whitened = (embeddings - centre) @ matrix
        unusual = lax.top_k(length(whitened)[:, 0] * is_correct, min(UNUSUAL_ROWS, len(whitened)))[1]
        drawn = jnp.append(jnp.arange(min(most_errors, len(whitened))), unusual)
        counts = jnp.append(is_error[:most_errors], take(is_correct, unusual))
        odd = unit(take(whitened, drawn)) * counts[:, None]

        def towards_odd(_: object, axes: Float[Array, "width axes"]) -> Float[Array, "width axes"]:
            # The small second term keeps the axes apart where these rows span fewer.
            return jnp.linalg.qr(odd.T @ (odd @ axes) + 1e-3 * axes)[0]

        start = jnp.asarray(np.random.default_rng(0).normal(size=(width, min(AXES, width))), matrix.dtype)
        axes = lax.fori_loop(0, POWER_STEPS, towards_odd, start)
        strongest_first = jnp.linalg.eigh((odd @ axes).T @ (odd @ axes))[1][:, ::-1]
        supported = jnp.maximum(AXES_PER_ROOT * is_error.sum() ** 0.5, FEWEST_AXES)
        return cls(centre, matrix @ axes @ strongest_first * (jnp.arange(axes.shape[1]) + 1 <= supported))

    def __call__(self, embeddings: Float[Array, "*rows width"]) -> Float[Array, "*rows axes"]:
        return (embeddings - self.centre) @ self.matrix
