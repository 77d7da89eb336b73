"""Constants and floating-point habits that every step shares."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

PROBABILITY_FLOOR = 1e-6
ON = math.log((1 - PROBABILITY_FLOOR) / PROBABILITY_FLOOR)
"""The default logit of a concept that is switched on; its negative switches one off."""

CERTAIN = 17.0
"""Stands in for an infinite logit: beyond it, a float32 probability rounds to 1."""

LARGEST = 1e9
"""Logits are clipped here, so that their squares fit in float32."""

IMPOSSIBLE = -1e30
"""Stands in for log 0, so that differences and gradients stay finite."""


def namespace(array: Any) -> Any:
    """NumPy or `jax.numpy`, whichever the array belongs to. Eager JAX would compile every operation."""
    return jnp if isinstance(array, jax.Array) else np


def as_float(values: ArrayLike) -> Float[Array, "..."]:
    """The values in float32, or in float64 if they already are."""
    values = jnp.asarray(values)
    return values if values.dtype == jnp.float64 else values.astype(jnp.float32)


def finite(logits: ArrayLike) -> Float[Array, "..."]:
    """The logits as floats, with ±inf replaced by ±`CERTAIN`. NaN stays."""
    logits = as_float(logits)
    return jnp.where(jnp.isinf(logits), jnp.sign(logits) * CERTAIN, jnp.clip(logits, -LARGEST, LARGEST))


@jax.jit
def ratio(numerator: Float[Array, "..."], denominator: Float[Array, "..."]) -> Float[Array, "..."]:
    """The quotient, or 0 where the denominator is not positive."""
    return jnp.where(denominator > 0, numerator / jnp.where(denominator > 0, denominator, 1), 0)


def length(vectors: Float[Array, "*batch d"]) -> Float[Array, "*batch 1"]:
    return jnp.sqrt((vectors**2).sum(-1, keepdims=True) + 1e-24)


def unit(vectors: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
    return vectors / length(vectors)


def shares_of(flags: Bool[Array, "*batch rows"], dtype: Any) -> Float[Array, "*batch rows"]:
    """Weights that make `shares @ values` the mean over the rows that are flagged."""
    return flags.astype(dtype) / jnp.maximum(flags.sum(-1, keepdims=True, dtype=dtype), 1)


def full_precision[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Runs the function's matrix products in float32, which GPUs and TPUs lower by default.

    It also gets NumPy's broadcasting and promotion, however strict the caller's settings are.
    """

    @functools.wraps(function)
    def precise(*args: P.args, **kwargs: P.kwargs) -> R:
        with (
            jax.default_matmul_precision("highest"),
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
        ):
            return function(*args, **kwargs)

    return precise
