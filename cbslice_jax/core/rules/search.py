"""The search for the rule that best picks out given rows.

Sets of rows are bitsets, so counting a rule's rows is an AND and a population count.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from cbslice_jax.core.rules.rules import MAX_CONDITIONS, Rules
from cbslice_jax.core.support.blocks import rows_per_block, sum_blocks, take
from cbslice_jax.core.support.sharding import Devices

EVERY_ROW = np.uint32(2**32 - 1)
MIN_BLOCK_WORDS = 512


def pack(flags: Bool[Array, "rows *sets"]) -> UInt32[Array, "*sets words"]:
    """Bitsets of 32 rows a word."""
    words = -(-len(flags) // 32)
    flags = jnp.pad(flags, [(0, 32 * words - len(flags))] + [(0, 0)] * (flags.ndim - 1))
    bits = flags.reshape(words, 32, *flags.shape[1:]).astype(jnp.uint32)
    shifted = bits << lax.broadcasted_iota(jnp.uint32, bits.shape, 1)
    return lax.reduce(shifted, np.uint32(0), lax.bitwise_or, (1,)).T


def conditions_met(
    facts: Int[Array, "rows facts"], labels: Int[Array, " rows"], classes: int
) -> list[Bool[Array, "rows _"]]:
    """The conditions, in the order that numbers them: none, holds, fails, and label."""
    return [jnp.ones((len(labels), 1), bool), facts == 1, facts == 0, labels[:, None] == jnp.arange(classes)]


def contrast(
    hits: Float[Array, "*rules"],
    size: Float[Array, "*rules"],
    all_hits: Float[Array, "*rules"],
    all_size: Float[Array, ""],
) -> Float[Array, "*rules"]:
    """The log-likelihood ratio for "hits are more frequent inside the rule than outside it"."""
    rate = all_hits / jnp.maximum(all_size, 1)
    excess, rest = hits - size * rate, all_size - size

    def surprise(expected: Array, excess: Array) -> Array:
        # In terms of the excess, since float32 cannot tell apart the logarithms of two large counts.
        growth = jnp.maximum(excess / jnp.maximum(expected, 1e-20), -1 + 1e-7)
        return (expected + excess) * jnp.log1p(growth)

    gain = surprise(size * rate, excess) + surprise(size * (1 - rate), -excess)
    gain += surprise(rest * rate, -excess) + surprise(rest * (1 - rate), excess)
    return jnp.where(excess > 0, jnp.maximum(gain, 0), 0)


def _count_both(words: tuple[Array, Array], counted: Bool[Array, " words"]) -> tuple[Array, Array]:
    """For each search, how many rows of each of its two sets meet each condition."""
    sets, conditions = words
    counts = tuple(lax.population_count(rows[:, None] & conditions) for rows in jnp.where(counted, sets, 0))
    # XLA fuses a sum of pairs with the counting; for a plain sum it stores every count first.
    return lax.reduce(counts, (np.uint32(0),) * 2, lambda a, b: (a[0] + b[0], a[1] + b[1]), (2,))


class Candidate(NamedTuple):
    """How many targets and rows a rule covers, its `contrast`, and the nats that it costs to name."""

    hits: Float[Array, "*rules"]
    size: Float[Array, "*rules"]
    gain: Float[Array, "*rules"]
    cost: Float[Array, "*rules"]

    @property
    def evidence(self) -> Float[Array, "*rules"]:
        return self.gain - self.cost

    @property
    def promise(self) -> Float[Array, "*rules"]:
        """The evidence, kept positive: a rule that is not yet worth its cost may be once it has grown."""
        return jnp.maximum(self.evidence, self.gain / 100)


class Conditions(NamedTuple):
    """The rows that meet each condition. A rule is `MAX_CONDITIONS` of their numbers."""

    bits: UInt32[Array, "conditions words"]
    rows: UInt32[Array, " words"]
    errors: UInt32[Array, " words"]
    num_concepts: int
    num_facts: int
    devices: Devices

    @classmethod
    def of(
        cls,
        facts: Array,
        labels: Array,
        concepts: int,
        classes: int,
        rows: Array,
        errors: Array,
        devices: Devices,
    ) -> Self:
        bits = jnp.concatenate([pack(flags) for flags in conditions_met(facts, labels, classes)])
        return cls(bits, rows, errors, concepts, facts.shape[1], devices)

    @property
    def num_classes(self) -> int:
        return len(self.bits) - 2 * self.num_facts - 1

    @property
    def costs(self) -> Float[Array, " conditions"]:
        """Each kind of condition gets its share of the prior, so with few classes the label is cheap."""
        concepts, tests, classes = self.num_concepts, self.num_facts - self.num_concepts, self.num_classes
        facts = [math.log(4 * concepts)] * concepts + [math.log(4 * (concepts + tests))] * tests
        costs = [0] + 2 * facts + [math.log(2 * classes)] * classes
        return jnp.asarray(np.array(costs, np.float32))

    def with_concepts_if(self, is_wanted: Bool[Array, ""]) -> Self:
        """Otherwise no row meets a condition on a concept."""
        fact = np.r_[-1, np.tile(np.arange(self.num_facts), 2), np.full(self.num_classes, -1)]
        is_kept = (fact < 0) | (fact >= self.num_concepts) | is_wanted
        return self._replace(bits=jnp.where(is_kept[:, None], self.bits, 0))

    def rules(self, numbers: Int[Array, "slices places"]) -> Rules:
        """Reads numbers of conditions as rules."""
        facts = self.num_facts
        holds, is_fact = numbers <= facts, (numbers > 0) & (numbers <= 2 * facts)
        fact = jnp.where(is_fact, jnp.where(holds, numbers, numbers - facts), 0) - 1
        return Rules(jnp.maximum(numbers.max(-1) - 2 * facts, 0) - 1, fact, holds & is_fact)

    def meeting(self, numbers: Int[Array, "*rules places"]) -> UInt32[Array, "*rules words"]:
        return lax.reduce(take(self.bits, numbers), EVERY_ROW, lax.bitwise_and, (numbers.ndim - 1,))

    def tally(self, rows: UInt32[Array, "*sets words"]) -> Float[Array, "*sets"]:
        """How many rows a bitset holds, over all devices."""
        return self.devices.total(lax.population_count(rows).sum(-1, dtype=jnp.uint32)).astype(jnp.float32)

    def judge(
        self, numbers: Int[Array, "*rules places"], targets: UInt32[Array, "#*rules words"]
    ) -> Candidate:
        """How well each rule tells the targets from the other rows."""
        rows = self.meeting(numbers) & self.rows
        hits, size = self.tally(rows & targets), self.tally(rows)
        gain = contrast(hits, size, self.tally(targets), self.tally(self.rows))
        return Candidate(hits, size, gain, self.costs[numbers].sum(-1))

    def search(
        self,
        targets: UInt32[Array, "#searches words"],
        first: Int[Array, " searches"],
        score: Callable[[Candidate], Float[Array, "searches conditions"]],
    ) -> tuple[Int[Array, "searches places"], Float[Array, " searches"]]:
        """Several greedy searches at once, each for the rule with the best `score` for its targets.

        Each begins with its `first`-th best condition, fills the other places, and reconsiders the early
        ones.
        """
        costs, searches, words = self.costs, len(first), self.bits.shape[1]
        all_hits, all_size = self.tally(targets)[:, None], self.tally(self.rows)
        block = max(MIN_BLOCK_WORDS, rows_per_block(searches * len(costs)))
        depth = min(searches, len(costs))

        def refill(step: Int[Array, ""], state: tuple[Array, Array]) -> tuple[Array, Array]:
            is_place = jnp.arange(MAX_CONDITIONS) == step % MAX_CONDITIONS
            others = jnp.where(is_place, 0, state[0])
            rows = self.meeting(others) & self.rows
            sets = jnp.stack([rows & targets, rows]), self.bits
            here = sum_blocks(_count_both, sets, count=words, block=block, axis=-1)
            hits, size = (count.astype(jnp.float32) for count in self.devices.total(here))
            gain = contrast(hits, size, all_hits, all_size)
            scores = score(Candidate(hits, size, gain, costs + costs[others].sum(1, keepdims=True)))
            opening = jnp.where(first > 0, lax.top_k(scores[0], depth)[1][first % depth], scores.argmax(1))
            best = jnp.where(step == 0, opening, scores.argmax(1)).astype(jnp.int32)
            return jnp.where(is_place, best[:, None], others), scores.max(1).astype(jnp.float32)

        empty = jnp.zeros((searches, MAX_CONDITIONS), jnp.int32), jnp.zeros(searches, jnp.float32)
        return lax.fori_loop(0, 2 * MAX_CONDITIONS - 1, refill, empty)

    def describe(self, members: UInt32[Array, "slices words"]) -> Int[Array, "slices places"]:
        """For each slice, the rule that covers half of it and best tells it from all other rows."""
        half = self.tally(members)[:, None] / 2

        def score(rule: Candidate) -> Float[Array, "slices conditions"]:
            return jnp.where(rule.hits >= half, rule.evidence, -jnp.inf)

        return self.search(members, jnp.zeros(len(members), jnp.int32), score)[0]
