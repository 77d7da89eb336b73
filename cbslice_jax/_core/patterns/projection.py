"""Takes embeddings of any width to the few axes along which errors stand out."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax._core.patterns.whitening import scatter, whitener
from cbslice_jax._core.support.blocks import map_rows, rows_per_block, take
from cbslice_jax._core.support.numerics import length, shares_of, unit

FITTED_ERRORS, FITTED_CORRECT = 2048, 8192
AXES, FEWEST_AXES = 32, 4
AXES_PER_ROOT = 1.2
"""n errors support this many axes times √n. Further axes would each follow one error's noise."""
SHRINKAGE = 0.3
"""Wide embeddings have many directions in which the correct rows barely vary, and those are mostly noise."""
SPOILT_SHARE, MOST_SPOILT = 0.15, 300
POWER_STEPS = 6


class Projection(NamedTuple):
    """Whitens by the correct rows, and keeps the axes along which errors lie.

    A cause also spoils rows that stay correct. Whitening by those would shrink the very directions that show
    it, so a first fit finds them, and the second counts them with the errors.
    """

    centre: Float[Array, " width"]
    matrix: Float[Array, "width axes"]

    @classmethod
    def of(
        cls,
        embeddings: Float[Array, "rows width"],
        is_correct: Bool[Array, " rows"],
        is_error: Bool[Array, " rows"],
    ) -> Self:
        """The errors are among the first `FITTED_ERRORS` rows."""
        correct = shares_of(is_correct | is_error & ~is_correct.any(), embeddings.dtype)
        centre = correct @ embeddings
        centred = embeddings - centre
        covariance, errors = scatter(centred, correct), (centred * is_error[:, None])[:FITTED_ERRORS]
        # So that the result does not depend on the embeddings' scale.
        variance = jnp.diag(covariance).mean() + 1e-30

        def fit(covariance: Float[Array, "width width"], odd: Float[Array, "odd width"]) -> Array:
            matrix = whitener(covariance / variance, SHRINKAGE) * lax.rsqrt(variance)
            return matrix @ _main_axes(unit(odd @ matrix), is_error.sum())

        first = fit(covariance, errors)
        places, is_spoilt = spoilt_rows(centred @ first, is_correct, errors @ first)
        spoilt = take(centred, places) * is_spoilt[:, None]
        # A hundredth stays, or rounding could leave a negative variance.
        covariance -= scatter(spoilt, 0.99 * take(correct, places))
        return cls(centre, fit(covariance, jnp.vstack([errors, spoilt])))

    def __call__(self, embeddings: Float[Array, "rows width"]) -> Float[Array, "rows axes"]:
        block = rows_per_block(len(self.centre))
        return map_rows(lambda row: (row - self.centre) @ self.matrix, embeddings, block=block)


def spoilt_rows(
    points: Float[Array, "rows axes"], is_correct: Bool[Array, " rows"], errors: Float[Array, "errors axes"]
) -> tuple[Int[Array, " places"], Bool[Array, " places"]]:
    """The correct rows that lie farthest along some error's direction, and which places hold one."""
    directions = unit(errors)

    def reach(point: Float[Array, " axes"]) -> Float[Array, ""]:
        # A soft maximum of the cosines, in which several near errors count for more than one.
        return (jnp.maximum(directions @ unit(point), 0) ** 8).sum() ** (1 / 4) * length(point)[0]

    reaches = map_rows(reach, points, block=rows_per_block(len(errors))) * is_correct
    best, places = lax.top_k(reaches, min(MOST_SPOILT, len(points)))
    return places, (best > 0) & (jnp.arange(len(places)) + 1 <= SPOILT_SHARE * is_correct.sum())


def _main_axes(units: Float[Array, "odd width"], errors: Int[Array, ""]) -> Float[Array, "width axes"]:
    """The directions in which these rows lie most, strongest first; zeros for those too weakly supported."""

    def towards_them(_: object, axes: Float[Array, "width axes"]) -> Float[Array, "width axes"]:
        # The small second term keeps the axes apart where these rows span fewer.
        return jnp.linalg.qr(units.T @ (units @ axes) + 1e-3 * axes)[0]

    width = units.shape[1]
    start = jnp.asarray(np.random.default_rng(0).normal(size=(width, min(AXES, width))), units.dtype)
    axes = lax.fori_loop(0, POWER_STEPS, towards_them, start)
    strongest_first = jnp.linalg.eigh((units @ axes).T @ (units @ axes))[1][:, ::-1]
    supported = jnp.maximum(AXES_PER_ROOT * errors**0.5, FEWEST_AXES)
    return axes @ strongest_first * (jnp.arange(axes.shape[1]) + 1 <= supported)
