"""Loops over blocks of rows, which keep memory bounded and the working set in cache."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PyTree

CPU_BLOCK_ELEMENTS = 2**18
ACCELERATOR_BLOCK_ELEMENTS = 2**24
MOST_MULTIPLIED, MOST_COMPARED = 256, 2048
"""The most groups that a CPU, and an accelerator, sums by comparing every row with each."""


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def rows_per_block(elements_per_row: int) -> int:
    """How many rows to process at once, given the size of a row's largest intermediate."""
    return max(1, (CPU_BLOCK_ELEMENTS if on_cpu() else ACCELERATOR_BLOCK_ELEMENTS) // elements_per_row)


def blocks_for(count: Any, block: int) -> Any:
    """How many blocks hold `count` rows."""
    if isinstance(count, int):
        return -(-count // block)
    return lax.div(count + block - 1, jnp.asarray(block, count.dtype))  # `//` would trace ten operations.


def num_rows(rows: PyTree, axis: int = 0) -> int:
    """The length of the axis that the rows lie along."""
    return jax.tree.leaves(rows)[0].shape[axis]


def take[T](rows: T, index: Any) -> T:
    """Indexes every array along its leading axis; an index out of range takes the nearest row."""
    return jax.tree.map(lambda array: jnp.take(array, index, axis=0, mode="clip"), rows)


def _block_at[T](rows: T, step: Int[Array, ""], size: int, axis: int = 0) -> tuple[T, Int[Array, ""]]:
    # The last block overlaps its neighbour, which needs no padded copy and no second program.
    start = jnp.minimum(step * size, num_rows(rows, axis) - size)
    return jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, start, size, axis), rows), start


def _zeros[T](shapes: T) -> T:
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


def map_rows[T](function: Callable[..., T], *rows: PyTree, block: int) -> T:
    """`jax.vmap(function)(*rows)`, at most `block` rows at a time. Differentiable."""
    batched, length = jax.vmap(function), num_rows(rows)
    if length <= block:
        return batched(*rows)
    block = blocks_for(length, blocks_for(length, block))  # Equal blocks, so that the last overlaps little.

    def write(results: T, part: T, start: Int[Array, ""]) -> T:
        return jax.tree.map(lambda a, b: lax.dynamic_update_slice_in_dim(a, b, start, 0), results, part)

    # A block is written a turn late: a CPU runs a kernel on one core if it is fused with the writing.
    def turn(step: Int[Array, ""], state: tuple[T, T, Array]) -> tuple[T, T, Array]:
        some, start = _block_at(rows, step, block)
        return write(*state), jax.checkpoint(batched, prevent_cse=False)(*some), start

    results = _zeros(jax.eval_shape(batched, *rows))
    nothing = _block_at(results, jnp.zeros((), int), block)
    return write(*lax.fori_loop(0, blocks_for(length, block), turn, (results, *nothing)))


def sum_blocks[T](
    function: Callable[[Any, Bool[Array, " block"]], T],
    rows: PyTree,
    *,
    count: Int[Array, ""] | int,
    block: int,
    axis: int = 0,
) -> T:
    """Adds up `function(some_rows, counted)` over the first `count` rows.

    `count` may be traced: the time taken follows it, not the arrays' length. The function must
    leave out the rows for which `counted` is false.
    """
    if block >= (length := num_rows(rows, axis)):
        return function(rows, jnp.arange(length) < count)

    @jax.jit
    def term(step: Int[Array, ""]) -> T:
        some, start = _block_at(rows, step, block, axis)
        index = start + jnp.arange(block)
        return function(some, (index >= step * block) & (index < count))

    return lax.fori_loop(
        0,
        blocks_for(count, block),
        lambda step, total: jax.tree.map(jnp.add, total, term(step)),
        _zeros(term.eval_shape(0)),
    )


class Chosen(NamedTuple):
    """The indices of some rows, followed by those of the others; and how many were chosen."""

    order: Int[Array, " rows"]
    size: Int[Array, ""]


def choose(flags: Bool[Array, " rows"]) -> Chosen:
    if on_cpu():
        return _choose_by_scatter(flags)
    # A TPU makes a scatter's updates one at a time, where a CPU is slow to sort.
    return Chosen(jnp.argsort(~flags, stable=True).astype(jnp.int32), flags.sum(dtype=jnp.int32))


@jax.jit
def _choose_by_scatter(flags: Bool[Array, " rows"]) -> Chosen:
    index, so_far = jnp.arange(len(flags), dtype=jnp.int32), jnp.cumsum(flags, dtype=jnp.int32)
    place = jnp.where(flags, so_far - 1, so_far[-1] + index - so_far)
    return Chosen(index.at[place].set(index, wrap_negative_indices=False), so_far[-1])


def for_each[T](function: Callable[[Int[Array, ""]], T], wanted: Bool[Array, " places"], block: int) -> T:
    """`function(place)` for each place that is wanted, `block` at a time, and zeros for the others."""
    (order, count), batched = choose(wanted), jax.jit(jax.vmap(function))

    def add_block(step: Int[Array, ""], results: T) -> T:
        places = take(order, jnp.minimum(step * block + jnp.arange(block, dtype=jnp.int32), count - 1))
        return jax.tree.map(lambda whole, part: whole.at[places].set(part), results, batched(places))

    shapes = batched.eval_shape(jax.ShapeDtypeStruct((block,), jnp.int32))
    start = jax.tree.map(lambda part: jnp.zeros((len(wanted), *part.shape[1:]), part.dtype), shapes)
    return lax.fori_loop(jnp.int32(0), blocks_for(count, block), add_block, start)


def sums_by(index: Int[Array, " rows"], values: Array, count: int) -> Array:
    """For each number below `count`, the sum of the rows that have it as their index."""
    is_float = jnp.issubdtype(values.dtype, jnp.floating)
    if on_cpu() and (count > MOST_MULTIPLIED or not is_float):
        return jax.ops.segment_sum(values, index, count)
    if count > MOST_COMPARED:
        return _sums_by_sorting(index, values, count)
    if not is_float:
        return jnp.where(index == jnp.arange(count)[:, None], values, 0).sum(1, dtype=values.dtype)
    # Quicker than a scatter, which an accelerator also adds in no fixed order.
    return jnp.tensordot(jax.nn.one_hot(index, count, dtype=values.dtype, axis=0), values, 1)


def _sums_by_sorting(index: Int[Array, " rows"], values: Array, count: int) -> Array:
    """Sorts the rows into runs, in which each row gathers those before it by doubling steps."""
    order, numbers = jnp.argsort(index), jnp.arange(count, dtype=index.dtype)
    (index, values), places = take((index, values), order), jnp.arange(len(index))

    def gather(step: Int[Array, ""], sums: Array) -> Array:
        earlier = places - (1 << step)
        return sums + jnp.where((earlier >= 0) & (take(index, earlier) == index), take(sums, earlier).T, 0).T

    sums = lax.fori_loop(0, len(index).bit_length(), gather, values)
    found, totals = take((index, sums), jnp.searchsorted(index, numbers, side="right") - 1)
    return jnp.where(found == numbers, totals.T, 0).T


def largest_by(index: Int[Array, " rows"], values: Array, count: int) -> Array:
    """For each number below `count`, the largest value among the rows that have it as their index."""
    if on_cpu():
        return jax.ops.segment_max(values, index, count)
    return jnp.where(index == jnp.arange(count)[:, None], values, -jnp.inf).max(1)
