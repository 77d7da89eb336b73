"""The search for the rule that best picks out given rows.

Sets of rows are bitsets, so counting a rule's rows is an AND and a population count.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from cbslice_jax.core.rows import Rows, positions
from cbslice_jax.core.rules.rules import MAX_CONDITIONS, Rules
from cbslice_jax.core.support.blocks import rows_per_block, sum_blocks, take
from cbslice_jax.core.support.sharding import Devices

EVERY_ROW = np.uint32(2**32 - 1)
BREVITY = 0.1
"""A rule's log-merit falls by this much for each nat that it costs to name."""


def pack(flags: Bool[Array, "rows *sets"]) -> UInt32[Array, "words *sets"]:
    """Bitsets of 32 rows a word."""
    words = -(-len(flags) // 32)
    flags = jnp.pad(flags, [(0, 32 * words - len(flags))] + [(0, 0)] * (flags.ndim - 1))
    bits = flags.reshape(words, 32, *flags.shape[1:]).astype(jnp.uint32)
    return lax.reduce(
        bits << lax.broadcasted_iota(jnp.uint32, bits.shape, 1), np.uint32(0), lax.bitwise_or, (1,)
    )


def conditions_met(rows: Rows, classes: int) -> list[Bool[Array, "rows _"]]:
    """The conditions, in the order that numbers them: none, present, absent, and label."""
    in_class = rows.labels[:, None] == jnp.arange(classes)[None]
    return [jnp.ones((len(in_class), 1), bool), rows.concepts > 0.5, rows.concepts <= 0.5, in_class]


def contrast(
    hits: Float[Array, "*rules"],
    size: Float[Array, "*rules"],
    all_hits: Float[Array, ""],
    all_size: Float[Array, ""],
) -> Float[Array, "*rules"]:
    """The log-likelihood ratio for "hits are more frequent inside the rule than outside it"."""
    rate = all_hits / jnp.maximum(all_size, 1)

    def surprise(seen: Array, expected: Array) -> Array:
        return seen * jnp.log(jnp.maximum(seen, 1) / jnp.maximum(expected, 1e-20))

    def side(hits: Array, size: Array) -> Array:
        return surprise(hits, size * rate) + surprise(size - hits, size * (1 - rate))

    gain = side(hits, size) + side(all_hits - hits, all_size - size)
    return jnp.where(hits > size * rate, jnp.maximum(gain, 0), 0)


def _count_both(
    words: tuple[UInt32[Array, "2 words"], UInt32[Array, "conditions words"]], counted: Bool[Array, " words"]
) -> tuple[UInt32[Array, " conditions"], UInt32[Array, " conditions"]]:
    """How many rows of each of two sets meet each condition."""
    sets, conditions = words
    counts = tuple(
        lax.population_count(rows[None] & conditions) for rows in jnp.where(counted[None], sets, 0)
    )
    # XLA fuses a sum of pairs with the counting; for a plain sum it stores every count first.
    return lax.reduce(counts, (np.uint32(0),) * 2, lambda a, b: (a[0] + b[0], a[1] + b[1]), (1,))


class Candidate(NamedTuple):
    """How a rule does on the rows searched.

    Attributes:
      hits, size: how many targets it covers, and how many rows.
      evidence: its `contrast`, less the cost of naming its conditions.
      merit: the logarithm of that evidence, less a charge for length.
    """

    hits: Float[Array, "*rules"]
    size: Float[Array, "*rules"]
    evidence: Float[Array, "*rules"]
    merit: Float[Array, "*rules"]


class Conditions(NamedTuple):
    """The rows that meet each condition. A rule is `MAX_CONDITIONS` of their numbers."""

    bits: UInt32[Array, "conditions words"]
    num_concepts: int
    devices: Devices

    @classmethod
    def of(cls, rows: Rows, classes: int, devices: Devices) -> Self:
        bits = jnp.concatenate([pack(flags).T for flags in conditions_met(rows, classes)])
        return cls(bits, rows.concepts.shape[1], devices)

    def rules(self, numbers: Int[Array, "slices places"]) -> Rules:
        """Reads numbers of conditions as rules."""
        concepts = self.num_concepts
        is_present, is_concept = numbers <= concepts, (numbers > 0) & (numbers <= 2 * concepts)
        concept = jnp.where(is_concept, jnp.where(is_present, numbers, numbers - concepts), 0) - 1
        return Rules(jnp.maximum(numbers.max(-1) - 2 * concepts, 0) - 1, concept, is_present & is_concept)

    def rows_meeting(self, rule: Int[Array, " places"]) -> UInt32[Array, " words"]:
        return lax.reduce(take(self.bits, rule), EVERY_ROW, lax.bitwise_and, (0,))

    def tally(self, rows: UInt32[Array, "*sets words"]) -> Float[Array, "*sets"]:
        """How many rows a bitset holds, over all devices."""
        return self.devices.total(lax.population_count(rows).sum(-1, dtype=jnp.uint32)).astype(jnp.float32)

    @property
    def costs(self) -> Float[Array, " conditions"]:
        """Half the prior goes to each kind of condition, so with few classes the label is cheap."""
        concepts, classes = self.num_concepts, len(self.bits) - 2 * self.num_concepts - 1
        costs = [0] + [math.log(4 * concepts)] * 2 * concepts + [math.log(2 * classes)] * classes
        return jnp.asarray(costs, jnp.float32)

    @staticmethod
    def judge(hits: Array, size: Array, all_hits: Array, all_size: Array, cost: Array) -> Candidate:
        gain = contrast(hits, size, all_hits, all_size)
        # A rule that is not yet worth its cost may be once it has grown.
        merit = jnp.log(jnp.maximum(gain - cost, gain / 100) + 1e-20) - BREVITY * cost
        return Candidate(hits, size, gain - cost, merit)

    def search(
        self,
        targets: UInt32[Array, " words"],
        pool: UInt32[Array, " words"],
        *,
        starts: int,
        score: Callable[[Candidate], Float[Array, "*rules"]],
    ) -> tuple[Int[Array, " places"], Candidate]:
        """The rule with the best `score` at telling the targets from the rest of the pool.

        From each of the `starts` best first conditions, the other places are filled greedily, and
        then the earlier ones are reconsidered.
        """
        costs = self.costs
        starts = min(starts, len(costs))
        both = jnp.stack([targets & pool, pool])
        totals = self.tally(both)

        def extend(rule: Int[Array, " places"]) -> Candidate:
            """The rule with each condition added in turn."""
            words = both & self.rows_meeting(rule)[None], self.bits
            here = sum_blocks(
                _count_both, words, count=both.shape[1], block=rows_per_block(len(self.bits)), axis=1
            )
            hits, size = (count.astype(jnp.float32) for count in self.devices.total(here))
            return self.judge(hits, size, totals[0], totals[1], costs + costs[rule].sum())

        def refill(step: Int[Array, ""], state: tuple[Array, Array]) -> tuple[Array, Array]:
            is_place = (jnp.arange(MAX_CONDITIONS) == step % MAX_CONDITIONS)[None]
            others = jnp.where(is_place, 0, state[0])
            candidates = jax.vmap(extend)(others)
            scores = score(candidates)
            best = jnp.where(step == 0, lax.top_k(scores[0], starts)[1], scores.argmax(1).astype(jnp.int32))
            figures = jnp.stack([scores, *candidates], -1)[jnp.arange(starts), best]
            return jnp.where(is_place, best[:, None], others), figures

        empty = jnp.zeros((starts, MAX_CONDITIONS), jnp.int32), jnp.zeros((starts, 5), jnp.float32)
        rules, figures = lax.fori_loop(0, 2 * MAX_CONDITIONS - 1, refill, empty)
        winner = figures[:, 0].argmax()
        return rules[winner], Candidate(*figures[winner, 1:])


def describe(
    conditions: Conditions,
    assignment: Int[Array, " rows"],
    rows: UInt32[Array, " words"],
    wanted: Bool[Array, " slices"],
) -> Rules:
    """For each wanted slice, the rule that best tells its members from all other rows."""
    order = positions(wanted)

    def sharp_merit(rule: Candidate) -> Float[Array, "*rules"]:
        return rule.merit + jnp.log((rule.hits + 1e-9) / (rule.size + 2))

    def add_rule(step: Int[Array, ""], rules: Int[Array, "slices places"]) -> Int[Array, "slices places"]:
        rule, _ = conditions.search(pack(assignment == order[step]), rows, starts=2, score=sharp_merit)
        return rules.at[order[step]].set(rule)

    empty = jnp.zeros((len(wanted), MAX_CONDITIONS), jnp.int32)
    return conditions.rules(lax.fori_loop(0, wanted.sum(), add_rule, empty))
