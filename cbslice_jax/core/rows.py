"""The rows of a validation set, and the bounded sample of their errors that is fitted."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from cbslice_jax.core.support.blocks import take
from cbslice_jax.core.support.sharding import Devices


class Rows(NamedTuple):
    """What is known of each row. Unknown annotations are NaN, and unknown classes −1."""

    logits: Float[Array, "rows concepts"]
    concepts: Float[Array, "rows concepts"]
    labels: Int[Array, " rows"]
    predictions: Int[Array, " rows"]


class Sample(NamedTuple):
    """Misclassified rows. The first `size` are real, and the rest are zeros."""

    rows: Rows
    context: PyTree
    size: Int[Array, ""]

    @property
    def is_real(self) -> Bool[Array, " rows"]:
        return jnp.arange(len(self.rows.labels)) < self.size


def positions(chosen: Bool[Array, " rows"]) -> Int[Array, " rows"]:
    """The indices of the chosen rows, followed by indices out of range."""
    length = len(chosen)
    place = jnp.where(chosen, jnp.cumsum(chosen, dtype=jnp.int32) - 1, length)
    return jnp.full(length, length, jnp.int32).at[place].set(jnp.arange(length, dtype=jnp.int32), mode="drop")


def spread_over(chosen: Bool[Array, " rows"], wanted: int) -> Int[Array, " wanted"]:
    """The indices of evenly spaced chosen rows, with repeats if there are too few."""
    ordinals = (jnp.arange(wanted, dtype=jnp.float32) * (chosen.sum(dtype=jnp.float32) / wanted)).astype(
        jnp.int32
    )
    return take(positions(chosen), ordinals)


def sample_errors(
    devices: Devices,
    jitter: Float[Array, " capacity"],
    rows: Rows,
    context: PyTree,
    errors: Int[Array, " rows"],
    num_errors: Int[Array, ""],
) -> Sample:
    """Takes every error if they fit; otherwise one at random from each of equally long runs.

    The sample is the same however the rows are split among devices, and every device gets it.

    Args:
      jitter: uniform draws, one for each place in the sample.
      errors: the `positions` of this device's errors.
      num_errors: how many it has.
    """
    capacity, everywhere = len(jitter), devices.total(num_errors)
    count = jnp.minimum(everywhere, capacity)
    place = jnp.arange(capacity, dtype=jnp.int32)
    length, longer = jnp.divmod(jnp.maximum(everywhere, capacity), capacity)
    start, stop = (i * length + (i * (longer / capacity)).astype(jnp.int32) for i in (place, place + 1))
    ordinal = start + (jitter * (stop - start)).astype(jnp.int32) - devices.before(num_errors)
    is_here = (ordinal >= 0) & (ordinal < num_errors)

    def collect(array: Array) -> Array:
        own = jnp.where(is_here.reshape(-1, *[1] * (array.ndim - 1)), array, jnp.zeros((), array.dtype))
        return devices.total(own).astype(array.dtype)

    rows, context = jax.tree.map(collect, take((rows, context), take(errors, ordinal)))
    return Sample(rows, context, count)
