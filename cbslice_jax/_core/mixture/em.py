"""Expectation-maximisation for diagonal Gaussians, with each step one matrix product."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from cbslice_jax._core.mixture.density import Mixture, moments
from cbslice_jax._core.support.blocks import rows_per_block, sum_blocks
from cbslice_jax._core.support.numerics import as_float, full_precision
from cbslice_jax._core.support.shapes import check_logits
from cbslice_jax._core.support.sharding import on_any_mesh


@functools.partial(jax.jit, static_argnames="steps")
@on_any_mesh
@full_precision
def em(mixture: Mixture, concept_logits: Float[Array, "rows concepts"], *, steps: int) -> Mixture:
    """Improves a mixture's fit to the logits by `steps` iterations of plain EM.

    As in scikit-learn, 10⁻⁶ is added to every variance.
    """
    check_logits(concept_logits, mixture.means.shape[1])
    if steps < 1:
        raise ValueError(f"`steps` must be at least 1, not {steps}.")
    logits = as_float(concept_logits)
    centre = logits.mean(0)
    rows = moments(logits - centre)

    def step(_: object, mixture: Mixture) -> Mixture:
        coefficients = mixture.coefficients()

        def totals(some: Float[Array, "block moments"], counted: Bool[Array, " block"]) -> Array:
            return (jax.nn.softmax(coefficients @ some.T, 0) * counted) @ some

        block = rows_per_block(sum(coefficients.shape))
        return Mixture.from_moments(sum_blocks(totals, rows, count=len(rows), block=block))

    start = Mixture(*(jnp.asarray(field, logits.dtype) for field in mixture)).moved(-centre)
    return lax.fori_loop(0, steps, step, start).moved(centre)
