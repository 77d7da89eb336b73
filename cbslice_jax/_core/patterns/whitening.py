"""Takes correlated rows to a sphere."""

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float


def whitener(
    rows: Float[Array, "rows d"], shares: Float[Array, " rows"], shrinkage: float
) -> Float[Array, "d d"]:
    """The matrix that takes centred rows, with their covariance shrunk towards a sphere, to a sphere."""
    covariance, identity = (rows.T * shares) @ rows, jnp.eye(rows.shape[1], dtype=rows.dtype)
    sphere = identity * (jnp.trace(covariance) / len(covariance) + 1e-6)
    factor = jnp.linalg.cholesky(covariance + shrinkage * (sphere - covariance), symmetrize_input=False)
    return solve_triangular(factor, identity, lower=True).T
