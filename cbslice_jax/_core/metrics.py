"""How well slices recover known groups.

Each takes one entry a misclassified row: its slice's rank and its group, −1 for none. Each returns
one score a group; the headline figure is their mean. Equal confidences keep the order of the rows.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from cbslice_jax._core.support.numerics import ratio
from cbslice_jax._core.support.sharding import on_any_mesh


def _overlaps(
    slices: Int[ArrayLike, " errors"], groups: Int[ArrayLike, " errors"], num_slices: int, num_groups: int
) -> tuple[Float[Array, "slices groups"], Float[Array, "slices 1"]]:
    """How many of each slice's members are in each group, and how many it has."""
    in_group = jax.nn.one_hot(groups, num_groups)
    size = jax.ops.segment_sum(jnp.ones((len(in_group), 1)), slices, num_slices)
    return jax.ops.segment_sum(in_group, slices, num_slices), size


@functools.partial(jax.jit, static_argnames=("num_groups", "k"))
@on_any_mesh
def _best_match(
    assignment: Int[Array, " errors"],
    confidence: Float[Array, " errors"],
    groups: Int[Array, " errors"],
    num_groups: int,
    k: int,
) -> tuple[Float[Array, " groups"], Float[Array, " groups"]]:
    order = jnp.lexsort((-confidence, assignment))
    assignment, groups, rows = assignment[order], groups[order], len(order)
    # Numbering each slice by its first row needs no bound on the ranks.
    first = jnp.where(assignment >= 0, jnp.searchsorted(assignment, assignment), -1)
    hits, size = _overlaps(first, groups, rows, num_groups)
    top_hits, _ = _overlaps(jnp.where(jnp.arange(rows) - first < k, first, -1), groups, rows, num_groups)
    precision, purity = (jnp.where(size >= k, share, 0) for share in (top_hits / k, ratio(hits, size)))
    best = precision.max(0)
    return best, jnp.where(precision == best[None], purity, 0).max(0)


def precision_at_k(
    assignment: Int[ArrayLike, " errors"],
    confidence: Float[ArrayLike, " errors"],
    groups: Int[ArrayLike, " errors"],
    num_groups: int,
    *,
    k: int = 10,
) -> Float[Array, " groups"]:
    """The group's largest share among the `k` surest members of a slice with at least `k` members."""
    return _best_match(assignment, confidence, groups, num_groups, k)[0]


def matched_group_frequency(
    assignment: Int[ArrayLike, " errors"],
    confidence: Float[ArrayLike, " errors"],
    groups: Int[ArrayLike, " errors"],
    num_groups: int,
    *,
    k: int = 10,
) -> Float[Array, " groups"]:
    """The group's share of the slice that sets `precision_at_k`; of the purest, if several do."""
    return _best_match(assignment, confidence, groups, num_groups, k)[1]


@functools.partial(jax.jit, static_argnames=("num_groups", "k"))
@on_any_mesh
def f1_at_k(
    assignment: Int[ArrayLike, " errors"], groups: Int[ArrayLike, " errors"], num_groups: int, *, k: int = 10
) -> Float[Array, " groups"]:
    """The best F1 for the group's errors among the `k` top-ranked slices.

    >>> f1_at_k(jnp.array([0, 0, 0, 1]), jnp.array([0, -1, -1, -1]), 1).tolist()
    [0.5]
    """
    hits, size = _overlaps(assignment, groups, k, num_groups)
    return ratio(2 * hits, size + jax.nn.one_hot(groups, num_groups).sum(0)[None]).max(0)
