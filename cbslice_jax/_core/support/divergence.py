"""The KL divergence between distributions given as logits, in the forms that run fastest."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from cbslice_jax._core.support.numerics import PROBABILITY_FLOOR

LOG_FLOOR = math.log(PROBABILITY_FLOOR)
MAX_EXPONENT = 32.0
"""How far from their midpoint a concept's weights may lie in `kl_after_unit_shifts`."""

apart = lax.optimization_barrier
"""Keeps one reduction out of the next. A GPU would fuse them into a kernel that takes minutes to compile."""


def kl(
    after: Float[Array, "concepts outcomes"], before: Float[Array, " outcomes"]
) -> Float[Array, " concepts"]:
    """KL(softmax(after) ‖ softmax(before)), with the second floored at 10⁻⁶ and the result at 0."""
    log_before = jnp.maximum(apart(jax.nn.log_softmax(before)), LOG_FLOOR)
    if len(before) == 2:
        margin = after[:, 1] - after[:, 0]
        odds = jnp.exp(-jnp.abs(margin))
        log_likelier, log_rarer = (jnp.where(margin > 0, log_before[i], log_before[1 - i]) for i in (1, 0))
        return jnp.maximum(
            -(log_likelier + odds * (log_rarer + jnp.abs(margin))) / (1 + odds) - jnp.log1p(odds), 0
        )
    return kl_in_parts([after], [log_before])


def kl_in_parts(
    after: Sequence[Float[Array, "concepts _"]], log_before: Sequence[Float[Array, " _"]]
) -> Float[Array, " concepts"]:
    """`kl` with the outcomes split into parts, given the floored log-probabilities before."""
    top = lax.stop_gradient(functools.reduce(jnp.maximum, (part.max(-1, keepdims=True) for part in after)))
    top = apart(top)
    total = log_ratio = jnp.zeros_like(top[:, 0])
    for part, log_part_before in zip(after, log_before, strict=True):
        mass = jnp.exp(part - top)
        total += mass.sum(-1)
        log_ratio += (mass * (part - top - log_part_before[None])).sum(-1)
    return jnp.maximum(log_ratio / total - jnp.log(total), 0)


def kl_after_unit_shifts(
    shifts: Float[Array, "concepts outcomes"],
    is_added: Bool[Array, " concepts"],
    before: Float[Array, " outcomes"],
) -> Float[Array, " concepts"]:
    """`kl(before ± shifts, before)` as matrix products, for shifts that all rows share.

    Exact while each row of `shifts` lies within ±`MAX_EXPONENT`.
    """
    log_before = jax.nn.log_softmax(before)
    probabilities, floored_by = jnp.exp(log_before), jnp.minimum(log_before - LOG_FLOOR, 0)
    both = jnp.concatenate([shifts, -shifts]).T
    factors = jnp.exp(both)
    sums = probabilities @ factors, probabilities @ (factors * both) + (probabilities * floored_by) @ factors
    total, log_ratio = (jnp.where(is_added, each[: len(shifts)], each[len(shifts) :]) for each in sums)
    return jnp.maximum(log_ratio / total - jnp.log(total), 0)
