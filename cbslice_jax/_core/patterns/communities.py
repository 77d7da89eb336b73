"""Groups errors into the communities of their nearest-neighbour graph, by matrix products and with no key."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax._core.support.blocks import on_cpu, take
from cbslice_jax._core.support.numerics import ratio

MOVES = 6
NOISE_FLOOR = 0.03
"""Added to a group's mean cosine, so that two groups without any direction are never alike."""
GRAPH_SIZES = (512, 1024)
"""The time grows with the square of the graph's capacity, so a CPU takes the least that holds the errors."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Communities:
    """Maximises modularity: the weight of the links within groups, less what random links would have.

    Attributes:
      neighbours: each row is linked to this many, by the square of their cosine.
      resolution: multiplies the random links' weight. More gives smaller groups.
      company: the correct rows nearest to the errors join the graph, this many for each error. A cause
        spoils some rows that stay correct, and they bridge the gaps between its errors.
      likeness: two groups are joined if the cosine between their mean directions exceeds this.
    """

    neighbours: int = 18
    resolution: float = 0.8
    company: float = 0.5
    likeness: float = 0.55

    def __call__(
        self,
        errors: Float[Array, "errors features"],
        count: Int[Array, ""],
        others: Float[Array, "rows features"],
        is_correct: Bool[Array, " rows"],
        most: int,
        fewest: int = 1,
    ) -> Int[Array, " errors"]:
        """The group below `most` of each of the first `count` errors, or −1. All rows are unit vectors."""

        def among_first(size: int) -> Int[Array, " errors"]:
            own, is_real = errors[:size], jnp.arange(size) < count
            closeness = jnp.where(is_real & is_correct[:, None], others @ own.T, -2).max(1)
            closeness, nearest = lax.top_k(closeness, min(int(self.company * size), len(others)))
            joins = (closeness > -2) & (jnp.arange(len(nearest)) + 1 <= self.company * count)
            points = jnp.concatenate([own, take(others, nearest)])
            groups = self._group(points, jnp.concatenate([is_real, joins]), most, fewest)[:size]
            return jnp.pad(jnp.where(is_real, groups, -1), (0, len(errors) - size), constant_values=-1)

        sizes = [size for size in GRAPH_SIZES if size < len(errors) and on_cpu()] + [len(errors)]
        choice = (count > jnp.array(sizes[:-1], jnp.int32)).sum()
        groups = lax.switch(choice, [functools.partial(among_first, size) for size in sizes])
        return self._join_alike(errors, groups, most, fewest)

    def _group(
        self, points: Float[Array, "nodes features"], is_real: Bool[Array, " nodes"], most: int, fewest: int
    ) -> Int[Array, " nodes"]:
        is_pair = is_real[:, None] & is_real & ~jnp.eye(len(points), dtype=bool)
        cosines = jnp.where(is_pair, jnp.maximum(points @ points.T, 0), 0)
        farthest = lax.top_k(cosines, min(self.neighbours, len(points)))[0].min(1)
        links = cosines**2 * ((cosines >= farthest[:, None]).astype(points.dtype) + (cosines >= farthest))
        degrees = links.sum(1)
        gains = is_pair * (links - self.resolution * jnp.outer(degrees, ratio(degrees, degrees.sum())))

        def move(_: object, shares: Float[Array, "nodes groups"]) -> Float[Array, "nodes groups"]:
            # All nodes move at once, so each goes only half of the way, or pairs would swap for ever.
            best = jnp.where(shares.any(0), gains @ shares, -jnp.inf).argmax(1)
            return (shares + one_hot(best)) / 2

        def one_hot(groups: Int[Array, " nodes"]) -> Float[Array, "nodes groups"]:
            return jax.nn.one_hot(groups, most, dtype=points.dtype) * is_real[:, None]

        def settled(shares: Float[Array, "nodes groups"]) -> Int[Array, " nodes"]:
            return lax.fori_loop(0, MOVES, move, shares).argmax(1)

        members = one_hot(settled(one_hot(_nearest_start(points, degrees, most))))
        between = members.T @ gains @ members
        return settled(members @ _joined(lambda owner: owner.T @ between @ owner, members, fewest))

    def _join_alike(
        self, errors: Array, groups: Int[Array, " errors"], most: int, fewest: int
    ) -> Int[Array, " errors"]:
        """Modularity cuts a large cause in two. The halves then point the same way, and are joined."""
        members = jax.nn.one_hot(groups, most, dtype=errors.dtype)
        sums = members.T @ errors
        products = sums @ sums.T

        def excess_likeness(owner: Float[Array, "groups groups"]) -> Float[Array, "groups groups"]:
            sizes = members.sum(0) @ owner
            # Means over pairs of distinct errors, so that a group's own noise does not count.
            cosines = ratio(
                owner.T @ products @ owner - jnp.diag(sizes), jnp.outer(sizes, sizes) - jnp.diag(sizes)
            )
            lengths = jnp.sqrt(jnp.maximum(jnp.diag(cosines), 0) + NOISE_FLOOR)
            return jnp.where(
                jnp.outer(sizes > 1, sizes > 1), cosines / jnp.outer(lengths, lengths) - self.likeness, 0
            )

        return jnp.where(groups < 0, -1, (members @ _joined(excess_likeness, members, fewest)).argmax(1))


def _nearest_start(points: Array, degrees: Float[Array, " nodes"], count: int) -> Int[Array, " nodes"]:
    """Each start is the node that is best linked and farthest from the earlier ones."""

    def pick(nearest: Float[Array, " nodes"], _: None) -> tuple[Array, Array]:
        cosines = points @ take(points, (degrees * (1 - nearest) ** 2).argmax())
        return jnp.maximum(nearest, cosines), cosines

    return lax.scan(pick, jnp.full_like(degrees, -1), length=count)[1].argmax(0)


def _joined(
    gains: Callable[[Array], Array], members: Float[Array, "nodes groups"], fewest: int
) -> Float[Array, "groups groups"]:
    """Joins the two groups that gain most, while any do. Row i marks the group that i ends up in."""
    index, is_used = jnp.arange(members.shape[1]), members.any(0)

    def pairs(owner: Float[Array, "groups groups"]) -> Float[Array, " pairs"]:
        return jnp.where(index[:, None] < index, gains(owner), 0).ravel()

    def gains_more(owner: Float[Array, "groups groups"]) -> Bool[Array, ""]:
        return (pairs(owner).max() > 1e-6) & ((owner * is_used[:, None]).any(0).sum() > fewest)

    def join(owner: Float[Array, "groups groups"]) -> Float[Array, "groups groups"]:
        into, gone = jnp.divmod(pairs(owner).argmax(), len(index))
        return jnp.where(index == gone, 0, owner + (index == into) * take(owner.T, gone)[:, None])

    return lax.while_loop(gains_more, join, jnp.eye(len(index), dtype=members.dtype))
