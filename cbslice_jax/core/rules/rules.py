"""Short rules over annotations and label, which describe slices."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

MAX_CONDITIONS = 4
UNKNOWN = -1


def as_facts(concepts: Any, metadata: Any = None) -> Any:
    """What rules read, in NumPy or JAX: a column per concept and then per metadata test, of 1, 0 or −1."""
    xp = concepts.__array_namespace__()
    facts = 2 * (concepts > 0.5).astype(xp.int8) + (concepts <= 0.5).astype(xp.int8) - xp.int8(1)
    return facts if metadata is None else xp.concatenate([facts, metadata], -1)


class Rules(NamedTuple):
    """Conjunctions such as "label is 2 and 1-left and not red". Unknown annotations match nothing.

    Attributes:
      label: the class that a row must have; −1 for any.
      concept: the concepts that it must have or lack; −1 for an unused place.
      value: whether it must have each.
    """

    label: Int[Array, " slices"]
    concept: Int[Array, "slices conditions"]
    value: Bool[Array, "slices conditions"]

    @classmethod
    def none(cls, slices: int) -> Self:
        shape = (slices, MAX_CONDITIONS)
        return cls(jnp.full(slices, -1, jnp.int32), jnp.full(shape, -1, jnp.int32), jnp.zeros(shape, bool))

    @property
    def is_empty(self) -> Bool[Array, " slices"]:
        return (self.label < 0) & (self.concept < 0).all(-1)

    def matches(self, facts: Int[Array, "*rows facts"], labels: Any) -> Bool[Array, "*rows slices"]:
        """Which rules each row meets, in NumPy or JAX; see `as_facts`. Every row meets an empty rule."""
        has_facts = ((facts[..., self.concept] == self.value) | (self.concept < 0)).all(-1)
        return has_facts & ((self.label == labels[..., None]) | (self.label < 0))

    def judge(
        self, concepts: Float[Array, " concepts"], label: Int[Array, ""]
    ) -> tuple[Bool[Array, " slices"], Bool[Array, " slices"]]:
        """Which rules a row meets, and which it might meet once it has a label and annotations."""
        annotation = concepts[self.concept]
        has_concepts = ((self.concept < 0) | jnp.where(self.value, annotation > 0.5, annotation <= 0.5)).all(
            -1
        )
        has_label = (self.label < 0) | (self.label == label)
        meets = has_concepts & has_label & ~self.is_empty
        return meets, (has_concepts | jnp.isnan(concepts).all()) & (has_label | (label < 0))
