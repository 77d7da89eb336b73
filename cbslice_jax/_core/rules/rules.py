"""Short rules over annotations, metadata and label, which describe slices."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax._core.support.numerics import namespace

MAX_CONDITIONS = 4
NOT_GIVEN = -2
"""Stands for all of a new row's metadata, where none came with it."""


def as_facts(concepts: Float[Any, "*rows concepts"], metadata: Any = None) -> Int[Any, "*rows facts"]:
    """What rules read, in NumPy or JAX: a column per concept and then per metadata test, of 1, 0 or −1."""
    xp = namespace(concepts)
    facts = 2 * (concepts > 0.5).astype(xp.int8) + (concepts <= 0.5).astype(xp.int8) - xp.int8(1)
    return facts if metadata is None else xp.concatenate([facts, metadata], -1)


def first_met(meets: Bool[Array, "rows rules"]) -> Float[Array, "rows 1"]:
    """The index of the first rule that each row meets; infinite if it meets none."""
    return jnp.where(meets, jnp.arange(meets.shape[1], dtype=jnp.float32), jnp.inf).min(1, keepdims=True)


class Rules(NamedTuple):
    """Conjunctions such as "label is 2 and 1-left and not red". What is unknown matches nothing.

    Attributes:
      label: the class that a row must have; −1 for any.
      concept: the concepts that it must have or lack; −1 for an unused place. The columns of `metadata`
        are numbered after the concepts.
      value: whether it must have each.
    """

    label: Int[Array, " slices"]
    concept: Int[Array, "slices conditions"]
    value: Bool[Array, "slices conditions"]

    @classmethod
    def none(cls, slices: int) -> Self:
        shape = (slices, MAX_CONDITIONS)
        return cls(jnp.full(slices, -1, jnp.int32), jnp.full(shape, -1, jnp.int32), jnp.zeros(shape, bool))

    @classmethod
    def one(cls, label: int, terms: Iterable[tuple[int, bool]]) -> Self:
        """A single rule in NumPy arrays, from its label or −1, and any number of (fact, holds) terms."""
        table: Any = np.array([[*terms]], np.int32).reshape(1, -1, 2)
        return cls(np.array([label], np.int32), table[..., 0], table[..., 1] > 0)  # type: ignore[arg-type]

    def terms(self, index: int = 0) -> list[tuple[int, bool]]:
        """One rule's (fact, holds) terms, on the host, with those that must hold first."""
        terms = zip(self.concept[index].tolist(), self.value[index].tolist(), strict=True)
        return sorted({term for term in terms if term[0] >= 0}, key=lambda term: (not term[1], term[0]))

    def at(self, index: int) -> Self:
        """One of the rules alone, on the host."""
        return self.one(int(self.label[index]), self.terms(index))

    @property
    def is_empty(self) -> Bool[Array, " slices"]:
        return (self.label < 0) & (self.concept < 0).all(-1)

    def only(self, kept: Bool[Array, " slices"]) -> Self:
        """These rules, with the others emptied."""
        label, concept = jnp.where(kept, self.label, -1), jnp.where(kept[:, None], self.concept, -1)
        return self._replace(label=label, concept=concept, value=self.value & kept[:, None])

    def matches(
        self, facts: Int[Any, "*rows facts"], labels: Int[Any, "*rows"], *, if_unknown: Any = False
    ) -> Bool[Any, "*rows slices"]:
        """Which rules each row meets, in NumPy or JAX; see `as_facts`. Every row meets an empty rule."""
        named, labels = facts[..., self.concept], labels[..., None]
        has_facts = ((named == self.value) | (self.concept < 0) | (named < 0) & if_unknown).all(-1)
        return has_facts & ((self.label == labels) | (self.label < 0) | (labels < 0) & if_unknown)
