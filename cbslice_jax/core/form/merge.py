"""Joins the components whose errors depart from correct rows in the same direction."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax.core.support.numerics import ratio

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
        return jnp.clip(ratio(jnp.diag(self.cosines), jnp.diag(self.number)), 0, 1)

    def similarity(self, floor: float) -> Float[Array, "components components"]:
        """The cosine between the components' true means, free of the noise in their estimates."""
        length = jnp.sqrt(self.coherence + floor)
        return ratio(self.cosines, self.number) / jnp.outer(length, length)


class _State(NamedTuple):
    """`totals` has each component's size, and its errors that meet each rule."""

    pairs: Pairs
    totals: Float[Array, "1+components components"]
    has_rule: Bool[Array, " components"]
    owner: Int[Array, " components"]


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

    def best(state: _State) -> tuple[Array, Array, Array]:
        sizes, shares = state.totals[0], ratio(state.totals[1:], state.totals[0])
        is_live, held = (sizes > 2) & (index > 0), resistance * state.has_rule
        is_inside = (shares > MOSTLY) & state.has_rule[:, None]
        scores = state.pairs.similarity(floor) - jnp.where(is_inside, 0, jnp.maximum(held[:, None], held))
        scores = jnp.where(is_live[:, None] & is_live & (index[:, None] < index), scores, -jnp.inf).ravel()
        return (
            scores.argmax(),
            is_inside.ravel()[scores.argmax()],
            (scores.max() > threshold) & (is_live.sum() > fewest),
        )

    def join(carry: tuple[_State, Array, Array, Array]) -> tuple[_State, Array, Array, Array]:
        (pairs, totals, has_rule, owner), pair, keeps_rule, _ = carry
        into, gone = (index == each for each in jnp.divmod(pair, len(index)))

        def added(columns: Array) -> Array:
            return jnp.where(gone, 0, columns + into * jnp.where(gone, columns, 0).sum(-1, keepdims=True))

        has_rule &= ~gone & (keeps_rule | ~into)
        owner = jnp.where(gone[owner], into.argmax(), owner)
        state = _State(Pairs(*(added(added(each).T) for each in pairs)), added(totals), has_rule, owner)
        return state, *best(state)

    totals = jnp.column_stack([jnp.ones_like(posterior[:, 0]), meets]).T @ posterior
    start = _State(Pairs.of(posterior, directions), totals, has_rule, index)
    end = lax.while_loop(lambda carry: carry[-1], join, (start, *best(start)))[0]
    return posterior @ (end.owner[:, None] == index).astype(posterior.dtype), end.has_rule
