"""Short rules over annotations and label, and the search for those that pick out given rows.

Sets of rows are bitsets, so counting a rule's rows is an AND and a population count.
"""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import xlogy
from jaxtyping import Array, Bool, Float, Int, UInt32

from cbslice_jax.core.rows import Rows, positions
from cbslice_jax.core.sharding import Devices

MAX_CONDITIONS = 4
STARTS = 8
"""How many first conditions a search for a failing rule tries."""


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


def pack(flags: Bool[Array, "rows *sets"]) -> UInt32[Array, "words *sets"]:
    """Bitsets of 32 rows a word."""
    words = -(-len(flags) // 32)
    flags = jnp.pad(flags, [(0, 32 * words - len(flags))] + [(0, 0)] * (flags.ndim - 1))
    bits = flags.reshape(words, 32, *flags.shape[1:]).astype(jnp.uint32)
    return (bits << lax.broadcasted_iota(jnp.uint32, bits.shape, 1)).sum(1, dtype=jnp.uint32)


def contrast(
    hits: Float[Array, "*rules"],
    size: Float[Array, "*rules"],
    all_hits: Float[Array, "..."],
    all_size: Float[Array, "..."],
) -> Float[Array, "*rules"]:
    """The log-likelihood ratio for "hits are more frequent inside the rule than outside it"."""
    rate = all_hits / jnp.maximum(all_size, 1)

    def surprise(hits: Array, size: Array) -> Array:
        cells = ((hits, size * rate), (size - hits, size * (1 - rate)))
        return sum(xlogy(seen, seen / jnp.maximum(expected, 1e-20)) for seen, expected in cells)

    return jnp.where(hits > size * rate, surprise(hits, size) + surprise(all_hits - hits, all_size - size), 0)


class Conditions(NamedTuple):
    """The rows that meet each condition: always true, then present, absent, and label conditions."""

    bits: UInt32[Array, "words conditions"]
    num_concepts: int
    devices: Devices

    @classmethod
    def of(cls, rows: Rows, classes: int, devices: Devices) -> Self:
        flags = (
            jnp.ones((len(rows.labels), 1), bool),
            rows.concepts > 0.5,
            rows.concepts <= 0.5,
            rows.labels[:, None] == jnp.arange(classes)[None],
        )
        return cls(jnp.concatenate([pack(part) for part in flags], 1), rows.concepts.shape[1], devices)

    def rules(self, chosen: Int[Array, "slices places"]) -> Rules:
        """Reads indices of conditions as rules."""
        kind, concept = jnp.divmod(chosen - 1, self.num_concepts)
        label = jnp.maximum((chosen - 1 - 2 * self.num_concepts).max(-1), -1)
        return Rules(label, jnp.where((kind == 0) | (kind == 1), concept, -1), kind == 0)

    def rows_meeting(self, chosen: Int[Array, " places"]) -> UInt32[Array, " words"]:
        return lax.reduce(self.bits[:, chosen], jnp.uint32(2**32 - 1), lax.bitwise_and, (1,))

    def count(self, rows: UInt32[Array, " words"]) -> Float[Array, " conditions"]:
        """How many of the rows meet each condition, over all devices."""
        here = lax.population_count(rows[:, None] & self.bits).sum(0, dtype=jnp.uint32)
        return self.devices.total(here).astype(jnp.float32)

    def search(
        self, targets: UInt32[Array, " words"], pool: UInt32[Array, " words"], starts: int
    ) -> tuple[Int[Array, " places"], Float[Array, ""]]:
        """The rule that best tells the targets from the rest of the pool, and its evidence.

        Evidence is `contrast` less the cost of naming each condition. From each of the `starts`
        best first conditions, places are filled greedily, and then reconsidered once.
        """
        num_conditions = self.bits.shape[1]
        starts = min(starts, num_conditions)
        price = math.log(num_conditions)
        cost = price * (jnp.arange(num_conditions) > 0).astype(jnp.float32)
        both = jnp.stack([targets & pool, pool])
        totals = self.devices.total(lax.population_count(both).sum(1, dtype=jnp.uint32)).astype(jnp.float32)

        def evidence(chosen: Int[Array, " places"]) -> Float[Array, " conditions"]:
            hits, size = jax.vmap(self.count)(both & self.rows_meeting(chosen)[None])
            return contrast(hits, size, *totals) - cost - price * (chosen > 0).sum(dtype=jnp.float32)

        def refill(step: Int[Array, ""], state: tuple[Array, Array]) -> tuple[Array, Array]:
            is_place = (jnp.arange(MAX_CONDITIONS) == step % MAX_CONDITIONS)[None]
            others = jnp.where(is_place, 0, state[0])
            scores, best = lax.top_k(jax.vmap(evidence)(others), starts)
            pick = jnp.arange(starts), jnp.where(step == 0, jnp.arange(starts), 0)
            return jnp.where(is_place, best[pick][:, None], others), scores[pick]

        empty = jnp.zeros((starts, MAX_CONDITIONS), jnp.int32), jnp.zeros(starts, jnp.float32)
        chosen, scores = lax.fori_loop(0, 2 * MAX_CONDITIONS - 1, refill, empty)
        return chosen[scores.argmax()], scores.max()


def failing_rules(
    conditions: Conditions,
    errors: UInt32[Array, " words"],
    rows: UInt32[Array, " words"],
    capacity: int,
    limit: int,
) -> tuple[Rules, Float[Array, " slices"]]:
    """Up to `limit` rules whose rows fail unusually often, with their evidence.

    Each is sought among the rows that earlier rules leave.
    """

    def add_rule(state: tuple[Array, ...]) -> tuple[Array, ...]:
        found, chosen, evidence, pool, _ = state
        rule, gain = conditions.search(errors, pool, STARTS)
        is_new = (jnp.arange(capacity) == found) & (gain > 0)
        chosen, evidence = jnp.where(is_new[:, None], rule[None], chosen), jnp.where(is_new, gain, evidence)
        return (
            found + 1,
            chosen,
            evidence,
            pool & ~conditions.rows_meeting(rule),
            (gain > 0) & (found + 1 < limit),
        )

    start = (
        jnp.int32(0),
        jnp.zeros((capacity, MAX_CONDITIONS), jnp.int32),
        jnp.zeros(capacity, jnp.float32),
        rows,
        jnp.bool_(True),
    )
    _, chosen, evidence, _, _ = lax.while_loop(lambda state: state[-1], add_rule, start)
    return conditions.rules(chosen), evidence


def describe(
    conditions: Conditions,
    assignment: Int[Array, " rows"],
    rows: UInt32[Array, " words"],
    wanted: Bool[Array, " slices"],
) -> Rules:
    """For each wanted slice, the rule that best tells its members from all other rows."""
    order = positions(wanted)

    def add_rule(step: Int[Array, ""], chosen: Int[Array, "slices places"]) -> Int[Array, "slices places"]:
        return chosen.at[order[step]].set(conditions.search(pack(assignment == order[step]), rows, 1)[0])

    empty = jnp.zeros((len(wanted), MAX_CONDITIONS), jnp.int32)
    return conditions.rules(lax.fori_loop(0, wanted.sum(), add_rule, empty))
