"""Groups errors into the communities of their nearest-neighbour graph, by matrix products and with no key."""

import dataclasses
import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax._core.support.blocks import on_cpu, take
from cbslice_jax._core.support.numerics import ratio

ROUNDS, MOVES = 2, 6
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

        def among_first(size: int) -> Float[Array, "errors starts"]:
            own, is_real = errors[:size], jnp.arange(size) < count
            closeness = (others @ jnp.where(is_real[:, None], own, own[0]).T).max(1)
            nearest = lax.top_k(
                jnp.where(is_correct, closeness, -2), min(int(self.company * size), len(others))
            )[1]
            joins = jnp.arange(len(nearest)) + 1 <= jnp.minimum(self.company * count, is_correct.sum())
            points = jnp.concatenate([own, take(others, nearest)])
            members = self._group(points, jnp.append(is_real, joins), most, fewest)
            return jnp.pad(members[:size], [(0, len(errors) - size), (0, 0)])

        sizes = [size for size in GRAPH_SIZES if size < len(errors) and on_cpu()] + [len(errors)]
        choice = (count > jnp.array(sizes[:-1], jnp.int32)).sum()
        members = lax.switch(choice, [functools.partial(among_first, size) for size in sizes])
        owner = self._alike(errors, members, fewest)
        return jnp.where(members.any(1), (members @ owner).argmax(1), -1)

    def _group(
        self, points: Float[Array, "nodes features"], is_real: Bool[Array, " nodes"], starts: int, fewest: int
    ) -> Float[Array, "nodes starts"]:
        is_pair = is_real[:, None] & is_real & ~jnp.eye(len(points), dtype=bool)
        cosines = jnp.where(is_pair, jnp.maximum(points @ points.T, 0), 0)
        # For a slice of the result, XLA would sort each whole row.
        farthest = lax.top_k(cosines, min(self.neighbours, len(points)))[0].min(1)
        links = cosines**2 * ((cosines >= farthest[:, None]).astype(points.dtype) + (cosines >= farthest))
        degrees = links.sum(1)
        gains = is_pair * (links - self.resolution * jnp.outer(degrees, ratio(degrees, degrees.sum())))

        def best(scores: Float[Array, "nodes starts"]) -> Float[Array, "nodes starts"]:
            return ((scores.argmax(1)[:, None] == jnp.arange(starts)) & is_real[:, None]).astype(points.dtype)

        def move(_: object, shares: Float[Array, "nodes starts"]) -> Float[Array, "nodes starts"]:
            # All nodes move at once, so each goes only half of the way, or pairs would swap for ever.
            return (shares + best(jnp.where(shares.any(0), gains @ shares, -jnp.inf))) / 2

        def move_and_join(_: object, members: Float[Array, "nodes starts"]) -> Float[Array, "nodes starts"]:
            members = best(lax.fori_loop(0, MOVES, move, members))
            between = members.T @ (gains @ members)
            return members @ _joined(lambda owner: owner.T @ between @ owner, members.sum(0), fewest)

        return lax.fori_loop(0, ROUNDS, move_and_join, best(_cosines_to_starts(points, degrees, starts)))

    def _alike(
        self, errors: Array, members: Float[Array, "errors starts"], fewest: int
    ) -> Float[Array, "starts starts"]:
        """Modularity cuts a large cause in two. The halves then point the same way, and are joined."""
        sums, counts = members.T @ errors, members.sum(0)
        # Sums over pairs of distinct errors, so that a group's own noise does not count.
        products = sums @ sums.T - jnp.diag(counts)

        def excess_likeness(owner: Float[Array, "starts starts"]) -> Float[Array, "starts starts"]:
            sizes = counts @ owner
            cosines = ratio(owner.T @ products @ owner, jnp.outer(sizes, sizes) - jnp.diag(sizes))
            lengths = jnp.sqrt(jnp.maximum(jnp.diag(cosines), 0) + NOISE_FLOOR)
            return jnp.outer(sizes > 1, sizes > 1) * (cosines / jnp.outer(lengths, lengths) - self.likeness)

        return _joined(excess_likeness, counts, fewest)


def _cosines_to_starts(
    points: Array, degrees: Float[Array, " nodes"], count: int
) -> Float[Array, "nodes count"]:
    """Each start is the node that is best linked and farthest from the earlier ones."""

    def pick(nearest: Float[Array, " nodes"], _: None) -> tuple[Array, Array]:
        cosines = points @ take(points, (degrees * (1 - nearest) ** 2).argmax())
        return jnp.maximum(nearest, cosines), cosines

    return lax.scan(pick, jnp.full_like(degrees, -1), length=count)[1].T


def _joined(
    gains: Callable[[Array], Array], sizes: Float[Array, " groups"], fewest: int
) -> Float[Array, "groups groups"]:
    """Joins the two groups that gain most, while any do. Row i marks the group that i ends up in."""
    index = jnp.arange(len(sizes), dtype=jnp.int32)

    def join(state: tuple[Array, Array]) -> tuple[Array, Array]:
        owner, spare = state
        pairs = jnp.where(index[:, None] < index, gains(owner), 0).ravel()
        best = lax.argmax(pairs, 0, jnp.int32)
        into, gone = lax.div(best, jnp.int32(len(index))), lax.rem(best, jnp.int32(len(index)))
        joined = jnp.where(index == gone, 0, owner + (index == into) * take(owner.T, gone)[:, None])
        pays = take(pairs, best) > 1e-6
        return jnp.where(pays, joined, owner), pays * (spare - 1)

    start = jnp.eye(len(index), dtype=sizes.dtype), jnp.count_nonzero(sizes) - fewest
    return lax.while_loop(lambda state: state[1] > 0, join, start)[0]
