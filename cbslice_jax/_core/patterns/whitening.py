"""Takes correlated rows to a sphere."""

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float


def scatter(rows: Float[Array, "rows d"], shares: Float[Array, " rows"]) -> Float[Array, "d d"]:
    """The covariance of centred rows."""
    return (rows.T * shares) @ rows


def whitener(covariance: Float[Array, "d d"], shrinkage: float) -> Float[Array, "d d"]:
    """The matrix that takes rows with this covariance, shrunk towards a sphere's, to a sphere."""
    identity = jnp.eye(len(covariance), dtype=covariance.dtype)
    sphere = identity * (jnp.trace(covariance) / len(covariance) + 1e-6)
    factor = jnp.linalg.cholesky(covariance + shrinkage * (sphere - covariance), symmetrize_input=False)
    return solve_triangular(factor, identity, lower=True).T
