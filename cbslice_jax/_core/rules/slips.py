"""Allows for wrong annotations, which hide some of a failing group's rows from its rule."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax._core.rules.rules import Rules
from cbslice_jax._core.support.blocks import take

LEAST_NOISE = 0.04
"""Less annotation noise than this cannot be told from the encoder's own mistakes."""
MOSTLY = 0.6


def slips_of(rules: Rules, noise: Float[Array, " concepts"]) -> Float[Array, "rules conditions"]:
    """For each condition, the odds that its annotation is wrong. Metadata counts as right."""
    odds = jnp.where(noise >= LEAST_NOISE, noise / jnp.maximum(1 - noise, 2 * noise), 0)
    return take(jnp.append(odds, 0), rules.concept) * (rules.concept >= 0)


def odds_of_meeting(
    rules: Rules,
    slips: Float[Array, "rules conditions"],
    facts: Int[Array, "*rows facts"],
    labels: Int[Array, "*rows"],
) -> Float[Array, "*rows rules"]:
    """1 for a row that meets a rule, and else the odds that the annotations in its way are all wrong."""
    holds = (facts[..., rules.concept] == rules.value) | (rules.concept < 0)
    return jnp.where(holds, 1, slips).prod(-1) * ((rules.label < 0) | (rules.label == labels[..., None]))


def are_remainders(
    owns: Bool[Array, "errors rules"],
    odds: Float[Array, "errors rules"],
    slips: Float[Array, "rules conditions"],
) -> Bool[Array, " rules"]:
    """The rules whose errors are mostly those that an earlier one should lose to wrong annotations."""
    own, index = owns.astype(odds.dtype), jnp.arange(len(slips))
    sizes = own.sum(0)
    # Row i counts the errors of rule i that miss each other rule by one condition.
    near = own.T @ (odds >= LEAST_NOISE).astype(odds.dtype)
    is_expected = near <= 2 * sizes * slips.sum(1) + 2
    return ((near > MOSTLY * sizes[:, None]) & is_expected & (index < index[:, None])).any(1)
