"""A bounded number of rows, drawn from all devices."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from cbslice_jax._core.rows import Rows
from cbslice_jax._core.support.blocks import (
    Chosen,
    take,
)
from cbslice_jax._core.support.numerics import finite, shares_of
from cbslice_jax._core.support.sharding import Devices

SAMPLED_ERRORS, SAMPLED_CORRECT = 4096, 12288


class Sample(NamedTuple):
    """A bounded number of rows, the same on every device. The first `size` are real, and the rest zeros."""

    rows: Rows
    context: PyTree
    size: Int[Array, ""]

    @property
    def is_real(self) -> Bool[Array, " rows"]:
        return jnp.arange(len(self.rows.labels)) < self.size

    @property
    def shares(self) -> Float[Array, " rows"]:
        """Weights that make `shares @ values` the mean over the real rows."""
        return shares_of(self.is_real, self.rows.logits.dtype)

    @property
    def is_error(self) -> Bool[Array, " rows"]:
        return self.is_real & (self.rows.labels != self.rows.predictions)

    @property
    def is_correct(self) -> Bool[Array, " rows"]:
        return self.is_real & (self.rows.labels == self.rows.predictions)


def sample_of(devices: Devices, rows: Rows, context: PyTree, chosen: Chosen, limit: int | None) -> Sample:
    most = len(chosen.order) * devices.size
    (rows, context), size = devices.sample((rows, context), chosen, min(most, limit or most))
    return Sample(rows._replace(logits=finite(rows.logits)), context, size)


def errors_then_correct(
    devices: Devices, rows: Rows, context: PyTree, errors: Chosen, correct: Chosen, limits: tuple[int, int]
) -> Sample:
    first = sample_of(devices, rows, context, errors, limits[0])
    second = sample_of(devices, rows, context, correct, limits[1])
    places = jnp.arange(min(len(rows.labels) * devices.size, sum(limits)))
    places = jnp.where(places < first.size, places, places - first.size + len(first.is_real))
    both = jax.tree.map(lambda one, other: jnp.concatenate([one, other]), first[:2], second[:2])
    rows, context = take(both, places)
    return Sample(rows, context, first.size + second.size)
