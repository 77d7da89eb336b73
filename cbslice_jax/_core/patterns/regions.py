"""A pattern's definition: a region of the model's outputs, which needs no label or annotation."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cbslice_jax._core.patterns.view import Outlook
from cbslice_jax._core.support.numerics import length, shares_of, unit

EDGE = 0.6
"""A region ends this many standard deviations below its members' mean cosine, so it holds seven in ten."""
NOWHERE = 2.0
"""No cosine reaches this."""


def held_out_cosines(
    units: Float[Array, "rows d"], members: Bool[Array, "*slices rows"]
) -> Float[Array, "*slices rows"]:
    """Each row's cosine to the members' mean direction, which leaves the row itself out."""
    total = members.astype(units.dtype) @ units
    products, squared = total @ units.T, length(total) ** 2
    return (products - members) / jnp.sqrt(jnp.maximum(squared - members * (2 * products - 1), 1e-6))


def lower_end(
    values: Float[Array, "*slices rows"], members: Bool[Array, "*slices rows"], deviations: float
) -> Array:
    """The members' mean, less so many of their standard deviations."""
    shares = shares_of(members, values.dtype)
    mean = (shares * values).sum(-1, keepdims=True)
    # The margin keeps members that are all alike inside, whatever the rounding.
    return mean - deviations * jnp.sqrt((shares * (values - mean) ** 2).sum(-1, keepdims=True)) - 1e-4


class Regions(NamedTuple):
    """Cones: a row is inside if the cosine between its outlook and the `centre` reaches the `edge`."""

    outlook: Outlook
    centre: Float[Array, "slices selected+1"]
    edge: Float[Array, " slices"]

    @classmethod
    def around(
        cls, outlook: Outlook, logits: Float[Array, "rows selected"], members: Bool[Array, "slices rows"]
    ) -> Self:
        units = unit(outlook(logits))
        edge = lower_end(held_out_cosines(units, members), members, EDGE)[:, 0]
        # A lone member has no others to be measured against.
        edge = jnp.select([members.sum(1) > 1, members.any(1)], [edge, 1 - 1e-4], NOWHERE)
        return cls(outlook, unit(members.astype(units.dtype) @ units), edge.astype(units.dtype))

    def contain(self, logits: Float[Array, "*rows selected"]) -> Bool[Array, "*rows slices"]:
        return unit(self.outlook(logits)) @ self.centre.T >= self.edge
