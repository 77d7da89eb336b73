"""Expectation-maximisation for a joint mixture: Gaussian logits, and categorical tags beside them.

Both steps are one matrix product with the rows' `features`. Logits should be standardised, since
variances come from raw moments.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax.core.blocks import rows_per_block, sum_blocks
from cbslice_jax.core.mixture import Mixture
from cbslice_jax.core.numerics import IMPOSSIBLE, as_float, full_precision, ratio
from cbslice_jax.core.shapes import check_logits


class Joint(NamedTuple):
    """A mixture, with each component's log-probability of each tag."""

    mixture: Mixture
    log_rates: Float[Array, "slices tags"]


class Model(NamedTuple):
    """The fixed parts of the joint mixture.

    Attributes:
      families: tags of one family, such as the classes of the label, exclude one another.
      logit_weight: scales the Gaussian log-density against the tags'.
      prior_rows: each component starts with this many imaginary rows, of `prior_variance`.
      min_variance: added to every variance.
    """

    families: tuple[int, ...] = ()
    logit_weight: float = 1.0
    prior_rows: float = 0.0
    prior_variance: float = 1.0
    min_variance: float = 1e-6

    def maximise(self, totals: Float[Array, "slices features"]) -> Joint:
        """The M-step, from each component's weighted sum of `features`."""
        width = (totals.shape[1] - 1 - len(self.families)) // 2
        size, first, second, counts = jnp.split(totals, [1, 1 + width, 1 + 2 * width], 1)
        means = ratio(first, size)
        scatter = jnp.maximum(second - first * means, 0) + self.prior_rows * self.prior_variance
        variances = ratio(scatter, size + self.prior_rows) + self.min_variance
        log_weights = jnp.where(size > 0, jnp.log(ratio(size, size.sum())), IMPOSSIBLE)[:, 0]

        families = jnp.asarray(self.families, jnp.int32)
        related = (families[:, None] == families[None]).astype(totals.dtype)
        overall = counts.sum(0, keepdims=True) + 0.5
        counts += self.prior_rows * overall / (overall @ related)
        return Joint(Mixture(log_weights, means, variances), jnp.log(counts / (counts @ related)))

    def coefficients(self, joint: Joint) -> Float[Array, "slices features"]:
        """`features @ coefficients.T` is log p(slice, row)."""
        log_weights, means, variances = joint.mixture
        precision = self.logit_weight / variances
        constant = -0.5 * (means**2 * precision + self.logit_weight * jnp.log(2 * math.pi * variances)).sum(1)
        return jnp.concatenate(
            [(log_weights + constant)[:, None], means * precision, -precision / 2, joint.log_rates], 1
        )


def features(
    logits: Float[Array, "rows concepts"], tags: Float[Array, "rows tags"]
) -> Float[Array, "rows features"]:
    """The sufficient statistics: 1, h, h² and the tags."""
    return jnp.concatenate([jnp.ones_like(logits[:, :1]), logits, logits**2, tags], 1)


def iterate(
    model: Model,
    coefficients: Float[Array, "runs slices features"],
    rows: Float[Array, "rows features"],
    *,
    count: Int[Array, ""] | int,
    steps: int,
    block: int,
) -> tuple[Float[Array, "runs slices features"], Float[Array, " runs"]]:
    """Runs EM on the first `count` rows from several starts at once.

    Returns:
      The last E-step's totals, and its log-likelihood.
    """

    def step(_: Int[Array, ""], state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        def expect(
            some: Float[Array, "block features"], counted: Bool[Array, " block"]
        ) -> tuple[Array, Array]:
            log_joint = jnp.einsum("msf,rf->msr", state[0], some)
            top = log_joint.max(1, keepdims=True)
            mass = jnp.exp(log_joint - top)
            total = mass.sum(1, keepdims=True)
            counted = counted[None, None]
            totals = jnp.einsum("msr,rf->msf", mass * (counted / total), some)
            return totals, jnp.where(counted, top + jnp.log(total), 0).sum((1, 2))

        totals, log_likelihood = sum_blocks(expect, rows, count=count, block=block)
        return jax.vmap(model.coefficients)(jax.vmap(model.maximise)(totals)), totals, log_likelihood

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
    logits, model, slices = as_float(concept_logits), Model(), len(mixture.means)
    centre = logits.mean(0, keepdims=True)
    start = Joint(mixture._replace(means=mixture.means - centre), jnp.zeros((slices, 0)))
    rows = features(logits - centre, logits[:, :0])
    coefficients = model.coefficients(start).astype(logits.dtype)[None]
    totals, _ = iterate(
        model, coefficients, rows, count=len(rows), steps=steps, block=rows_per_block(slices + rows.shape[1])
    )
    fitted = model.maximise(totals[0]).mixture
    return fitted._replace(means=fitted.means + centre)
