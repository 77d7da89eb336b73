"""Joins the components whose errors depart from correct rows in the same direction."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from cbslice_jax.core.support.numerics import first_largest, ratio

MOSTLY = 0.7


class Pairs(NamedTuple):
    """For every two components, the sum of the cosines between their distinct errors, and how many."""

    cosines: Float[Array, "components components"]
    number: Float[Array, "components components"]

    @classmethod
    def of(cls, posterior: Float[Array, "rows components"], directions: Float[Array, "rows d"]) -> Self:
        sums, sizes, own = posterior.T @ directions, posterior.sum(0), posterior.T @ posterior
        return cls(sums @ sums.T - own, jnp.outer(sizes, sizes) - own)

    @property
    def coherence(self) -> Float[Array, " components"]:
        return jnp.clip(jnp.diag(ratio(self.cosines, self.number)), 0, 1)

    def similarity(self, floor: float) -> Float[Array, "components components"]:
        """The cosine between the components' true means, free of the noise in their estimates."""
        length = jnp.sqrt(self.coherence + floor)
        return ratio(self.cosines, self.number) / jnp.outer(length, length)


class _State(NamedTuple):
    """`totals` has each component's size, and its errors that meet each rule; `owner` what it has joined."""

    pairs: Pairs
    totals: Float[Array, "1+components components"]
    has_rule: Bool[Array, " components"]
    owner: Float[Array, "components components"]


def merge(
    posterior: Float[Array, "rows components"],
    directions: Float[Array, "rows d"],
    meets: Bool[Array, "rows components"],
    has_rule: Bool[Array, " components"],
    resistance: Float[Array, " components"],
    *,
    threshold: float,
    floor: float,
    fewest: int,
) -> tuple[Float[Array, "rows components"], Bool[Array, " components"]]:
    """Joins the most similar two again and again, down to `threshold` or to the `fewest` components.

    A rule survives if the other's errors mostly meet it; otherwise its `resistance` counts against the pair.
    The first component never joins.

    Returns:
      The new posterior, and which components still have their rule.
    """
    index = jnp.arange(posterior.shape[1])

    def join_best(carry: tuple[_State, Array]) -> tuple[_State, Bool[Array, ""]]:
        pairs, totals, has_rule, owner = carry[0]
        is_live, held = (totals[0] > 2) & (index > 0), resistance * has_rule
        is_inside = (ratio(totals[1:], totals[0]) > MOSTLY) & has_rule[:, None]
        scores = pairs.similarity(floor) - jnp.where(is_inside, 0, jnp.maximum(held[:, None], held))
        scores = jnp.where(is_live[:, None] & is_live & (index[:, None] < index), scores, -jnp.inf)
        joins = (scores.max() > threshold) & (is_live.sum() > fewest)
        is_best = (index[:, None] * len(index) + index == first_largest(scores.ravel())) & joins
        into, gone = is_best.any(1), is_best.any(0)

        def added(columns: Array) -> Array:
            return jnp.where(gone, 0, columns + into * jnp.where(gone, columns, 0).sum(-1, keepdims=True))

        has_rule &= ~gone & ((is_best & is_inside).any() | ~into)
        pairs = Pairs(*(added(added(each).T) for each in pairs))
        return _State(pairs, added(totals), has_rule, added(owner)), joins

    totals = jnp.column_stack([jnp.ones_like(posterior[:, 0]), meets]).T @ posterior
    start = _State(Pairs.of(posterior, directions), totals, has_rule, jnp.eye(len(index), dtype=totals.dtype))
    end = lax.while_loop(lambda carry: carry[1], join_best, (start, jnp.bool_(True)))[0]
    return posterior @ end.owner, end.has_rule
