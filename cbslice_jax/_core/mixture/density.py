"""The mixture of diagonal Gaussians whose components are the slices."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cbslice_jax._core.support.numerics import IMPOSSIBLE, ratio


def moments(logits: Float[Array, "*rows concepts"]) -> Float[Array, "*rows moments"]:
    """The sufficient statistics 1, h and h². They lose precision unless the logits are centred."""
    return jnp.concatenate([jnp.ones_like(logits[..., :1]), logits, logits**2], -1)


class Mixture(NamedTuple):
    """Diagonal Gaussians over concept logits. Methods take one row or a batch of rows."""

    log_weights: Float[Array, " slices"]
    means: Float[Array, "slices concepts"]
    variances: Float[Array, "slices concepts"]

    def log_densities(self, logits: Float[Array, "*rows concepts"]) -> Float[Array, "*rows slices concepts"]:
        """log N(hᵢ; μ, σ²) for each slice and concept."""
        return jnp.vectorize(
            lambda row: (
                -0.5
                * ((row[None] - self.means) ** 2 / self.variances + jnp.log(2 * math.pi * self.variances))
            ),
            signature="(d)->(s,d)",
        )(logits)

    def log_joint(self, logits: Float[Array, "*rows concepts"]) -> Float[Array, "*rows slices"]:
        """log p(slice, h)."""
        log_likelihood = self.log_densities(logits).sum(-1)
        return jnp.broadcast_to(self.log_weights, log_likelihood.shape) + log_likelihood

    def posterior(self, logits: Float[Array, "*rows concepts"]) -> Float[Array, "*rows slices"]:
        """p(slice | h)."""
        return jax.nn.softmax(self.log_joint(logits))

    def coefficients(self) -> Float[Array, "slices moments"]:
        """`log_joint` is quadratic, so it equals `moments(h) @ coefficients.T`."""
        at_zero, precision = self.log_joint(jnp.zeros_like(self.means[0])), 1 / self.variances
        return jnp.concatenate([at_zero[:, None], self.means * precision, -precision / 2], 1)

    def expanded(self, centred: Float[Array, "*rows concepts"]) -> Float[Array, "*rows slices"]:
        """`log_joint` as one matrix product."""
        return moments(centred) @ self.coefficients().T

    def moved(self, offset: Float[Array, " concepts"]) -> Self:
        return self._replace(means=self.means + offset)

    @classmethod
    def from_moments(
        cls, sums: Float[Array, "slices moments"], prior_rows: float = 0, prior_variance: Array | float = 0
    ) -> Self:
        """The M-step, with variances as if each slice had `prior_rows` more rows of `prior_variance`."""
        size, first, second = jnp.split(sums, [1, (sums.shape[1] + 1) // 2], 1)
        means = ratio(first, size)
        scatter = jnp.maximum(second - first * means, 0) + prior_rows * prior_variance
        log_weights = jnp.maximum(jnp.log(ratio(size, size.sum())), IMPOSSIBLE)[:, 0]
        return cls(log_weights, means, ratio(scatter, size + prior_rows) + 1e-6)

    def shifts(
        self, logits: Float[Array, " concepts"], values: Float[Array, " concepts"]
    ) -> Float[Array, "concepts slices"]:
        """Row i is the change in `log_joint` from setting concept i to `values[i]`."""
        logits, values = logits[:, None], values[:, None]
        return (logits - values) * ((logits + values) / 2 - self.means.T) * (1 / self.variances).T
