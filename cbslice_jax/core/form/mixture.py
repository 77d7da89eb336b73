"""The mixture of diagonal Gaussians whose components are the slices."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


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

    def shifts(
        self, logits: Float[Array, " concepts"], values: Float[Array, " concepts"]
    ) -> Float[Array, "concepts slices"]:
        """Row i is the change in `log_joint` from setting concept i to `values[i]`."""
        logits, values = logits[:, None], values[:, None]
        return (logits - values) * ((logits + values) / 2 - self.means.T) * (1 / self.variances).T
