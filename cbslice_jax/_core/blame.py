"""How much each concept is to blame for an error."""

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from cbslice_jax._core.heads.base import BaseHead
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.support.blocks import take
from cbslice_jax._core.support.numerics import ratio


def blame(
    head: BaseHead, row: Rows, context: PyTree, usual: Float[Array, " concepts"]
) -> Float[Array, " concepts"]:
    """How wrongly each is read, times the share of the true class's deficit that switching it makes up.

    Where a concept is not annotated, its `usual` probability in the class's correct rows stands in.
    """
    kinds, chance = head.kinds, head.kinds.probabilities(row.logits)
    wanted = jnp.where(jnp.isnan(row.concepts), usual, row.concepts)

    def deficit(scores: Float[Array, "*ways classes"]) -> Float[Array, "*ways"]:
        is_own = jnp.arange(scores.shape[-1]) == row.labels
        return jnp.where(is_own, -jnp.inf, scores).max(-1) - take(scores.T, row.labels)

    before = deficit(head(row.logits, context))
    after = deficit(head.intervened(row.logits, wanted > chance, context))
    # In a group only the wanted value can be switched to, and the others share its credit.
    made_up = jnp.clip(ratio(before - after, before), -1, 1) * ((wanted > chance) | ~kinds.is_grouped)
    return jnp.abs(wanted - chance) * kinds.over_group("max", made_up)
