"""Expectation-maximisation for diagonal Gaussians, with each step one matrix product.

Variances come from raw moments, so the logits must be centred.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax.core.form.mixture import Mixture
from cbslice_jax.core.support.blocks import rows_per_block, sum_blocks
from cbslice_jax.core.support.numerics import IMPOSSIBLE, as_float, full_precision, ratio
from cbslice_jax.core.support.shapes import check_logits


def moments(logits: Float[Array, "rows concepts"]) -> Float[Array, "rows moments"]:
    """The sufficient statistics 1, h and h²."""
    return jnp.concatenate([jnp.ones_like(logits[:, :1]), logits, logits**2], 1)


class Model(NamedTuple):
    """What stays fixed during EM.

    Attributes:
      logit_weight: scales the log-density; below 1, it allows for correlated concepts.
      prior_rows: variances behave as if each slice had this many more rows, of `prior_variance`.
      min_variance: added to every variance.
    """

    logit_weight: float = 1.0
    prior_rows: float = 0.0
    prior_variance: float = 1.0
    min_variance: float = 1e-6

    def maximise(self, totals: Float[Array, "slices moments"]) -> Mixture:
        """The M-step, from each slice's weighted sum of `moments`."""
        size, first, second = jnp.split(totals, [1, (totals.shape[1] + 1) // 2], 1)
        means = ratio(first, size)
        scatter = jnp.maximum(second - first * means, 0) + self.prior_rows * self.prior_variance
        log_weights = jnp.maximum(jnp.log(ratio(size, size.sum())), IMPOSSIBLE)[:, 0]
        return Mixture(log_weights, means, ratio(scatter, size + self.prior_rows) + self.min_variance)

    def coefficients(self, mixture: Mixture) -> Float[Array, "slices moments"]:
        """`moments @ coefficients.T` is log p(slice, row)."""
        log_weights, means, variances = mixture
        precision = self.logit_weight / variances
        constant = -0.5 * (means**2 * precision + self.logit_weight * jnp.log(2 * math.pi * variances)).sum(1)
        return jnp.concatenate([(log_weights + constant)[:, None], means * precision, -precision / 2], 1)

    def iterate(
        self,
        coefficients: Float[Array, "runs slices moments"],
        rows: Float[Array, "rows moments"],
        *,
        count: Int[Array, ""] | int,
        steps: int,
        block: int,
        log_prior: Float[Array, "rows slices"] | None = None,
        prior_totals: Float[Array, "1 slices moments"] | float = 0.0,
    ) -> tuple[Float[Array, "runs slices moments"], Float[Array, " runs"]]:
        """Runs EM on the first `count` rows from several starts at once.

        Returns:
          The last E-step's totals, and its log-likelihood.
        """

        def step(_: Int[Array, ""], state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            def expect(
                some: tuple[Array, Array | None], counted: Bool[Array, " block"]
            ) -> tuple[Array, Array]:
                rows, log_prior = some
                log_joint = jnp.einsum("msf,rf->msr", state[0], rows)
                log_joint += 0 if log_prior is None else log_prior.T[None]
                top = log_joint.max(1, keepdims=True)
                mass = jnp.exp(log_joint - top)
                total, counted = mass.sum(1, keepdims=True), counted[None, None]
                totals = jnp.einsum("msr,rf->msf", mass * (counted / total), rows)
                return totals, jnp.where(counted, top + jnp.log(total), 0).sum((1, 2))

            totals, log_likelihood = sum_blocks(expect, (rows, log_prior), count=count, block=block)
            totals += prior_totals
            return jax.vmap(self.coefficients)(jax.vmap(self.maximise)(totals)), totals, log_likelihood

        start = coefficients, jnp.zeros_like(coefficients), jnp.zeros(len(coefficients), coefficients.dtype)
        return lax.fori_loop(0, steps, step, start)[1:]


@functools.partial(jax.jit, static_argnames="steps")
@full_precision
def em(mixture: Mixture, concept_logits: Float[Array, "rows concepts"], *, steps: int) -> Mixture:
    """Improves a mixture's fit to the logits by `steps` iterations of plain EM.

    As in scikit-learn, 10⁻⁶ is added to every variance.
    """
    check_logits(concept_logits, mixture.means.shape[1])
    if steps < 1:
        raise ValueError(f"`steps` must be at least 1, not {steps}.")
    logits, model = as_float(concept_logits), Model()
    centre = logits.mean(0, keepdims=True)
    start = model.coefficients(mixture._replace(means=mixture.means - centre)).astype(logits.dtype)
    block = rows_per_block(sum(start.shape))
    totals, _ = model.iterate(
        start[None], moments(logits - centre), count=len(logits), steps=steps, block=block
    )
    fitted = model.maximise(totals[0])
    return fitted._replace(means=fitted.means + centre)
