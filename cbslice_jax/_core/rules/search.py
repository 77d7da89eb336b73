"""The search for the rule that best picks out given rows.

Sets of rows are bitsets, so counting a rule's rows is an AND and a population count.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from cbslice_jax._core.rules.rules import MAX_CONDITIONS, Rules
from cbslice_jax._core.support.blocks import (
    Chosen,
    for_each,
    on_cpu,
    rows_per_block,
    sum_blocks,
    take,
)
from cbslice_jax._core.support.sharding import Devices

EVERY_ROW = np.uint32(2**32 - 1)
BLOCK_WORDS = 512
DESCRIBED_AT_ONCE = 8


def _words(rows: int) -> int:
    """Whole vectors of them, since a CPU counts a remainder one by one."""
    return -(-rows // 1024) * 32


def pack(facts: Int[Array, "rows facts"], order: Int[Array, " rows"]) -> UInt32[Array, "2*facts words"]:
    """The rows where each fact holds, and where it fails: 32 a word in this order, and then filler."""
    places = 32 * jnp.arange(_words(len(order)), dtype=jnp.int32)

    def add_bit(step: Int[Array, ""], sets: tuple[Array, Array]) -> tuple[Array, Array]:
        some = take(facts, take(order, places + 31 - step))
        return sets[0] << 1 | (some == 1), sets[1] << 1 | (some == 0)

    empty = jnp.zeros((len(places), facts.shape[1]), jnp.uint32)
    return jnp.concatenate(lax.fori_loop(0, 32, add_bit, (empty, empty)), 1).T


def pack_by(index: Int[Array, " rows"], count: int) -> UInt32[Array, "count words"]:
    """For each number below `count`, the rows that have it as their index."""
    if not on_cpu():
        words = jnp.pad(index, (0, 32 * _words(len(index)) - len(index)), constant_values=-1).reshape(-1, 32)
        bits = (words == jnp.arange(count)[:, None, None]) << jnp.arange(32, dtype=jnp.uint32)
        return bits.sum(-1, dtype=jnp.uint32)
    row, empty = jnp.arange(len(index), dtype=jnp.uint32), jnp.zeros((count, _words(len(index))), jnp.uint32)
    return empty.at[index, row >> 5].add(1 << (row & 31), mode="drop", wrap_negative_indices=False)


def unpack(sets: UInt32[Array, "sets words"], rows: int) -> Bool[Array, "sets rows"]:
    """Whether each set holds each row, in the order of the bits."""
    return (sets[..., None] >> jnp.arange(32, dtype=jnp.uint32) & 1).reshape(len(sets), -1)[:, :rows] > 0


def _first(count: Int[Array, ""], words: int) -> UInt32[Array, " words"]:
    left = jnp.maximum(count - 32 * jnp.arange(words, dtype=jnp.int32), 0).astype(jnp.uint32)
    return jnp.where(left < 32, (1 << left) - 1, EVERY_ROW)


def conditions_met(
    facts: Int[Array, "rows facts"], labels: Int[Array, " rows"], classes: int
) -> Bool[Array, "rows conditions"]:
    """The conditions, in the order that numbers them: none, holds, fails, and label."""
    none = jnp.ones((len(labels), 1), bool)
    return jnp.concatenate([none, facts == 1, facts == 0, labels[:, None] == jnp.arange(classes)], 1)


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


def _meeting(
    bits: UInt32[Array, "conditions words"], numbers: Int[Array, "*rules places"], among: Any = EVERY_ROW
) -> UInt32[Array, "*rules words"]:
    return lax.reduce(take(bits, numbers) & among, EVERY_ROW, lax.bitwise_and, (numbers.ndim - 1,))


def _count(
    numbers: Int[Array, "rules places"], words: tuple[Array, Array], counted: Bool[Array, " words"]
) -> UInt32[Array, "rules conditions"]:
    """How many of some rows meet each rule together with each condition."""
    rows, conditions = words
    sets = _meeting(conditions, numbers, jnp.where(counted, rows, 0)[:, None])
    # XLA fuses a sum of pairs with the counting; for a plain sum it stores every count first.
    half = -(-len(sets) // 2)
    counts = tuple(lax.population_count(each[:, None] & conditions) for each in (sets[:half], sets[-half:]))
    first, last = lax.reduce(counts, (np.uint32(0),) * 2, lambda a, b: (a[0] + b[0], a[1] + b[1]), (2,))
    return jnp.concatenate([first[: len(sets) - half], last])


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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Conditions:
    """The rows that meet each condition. A rule is `MAX_CONDITIONS` of their numbers.

    Attributes:
      order: the row that each bit stands for. The errors come first, so that counting them is quick.
    """

    bits: UInt32[Array, "conditions words"]
    errors: UInt32[Array, " words"]
    order: Int[Array, " rows"]
    num_concepts: int = dataclasses.field(metadata={"static": True})
    num_facts: int = dataclasses.field(metadata={"static": True})
    devices: Devices = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        facts: Int[Array, "rows facts"],
        labels: Int[Array, " rows"],
        concepts: int,
        classes: int,
        usable: Bool[Array, " rows"],
        errors: Chosen,
        devices: Devices,
    ) -> Self:
        order = errors.order
        by_label = pack_by(take(jnp.where(usable, labels, -1), order), classes)
        rows = lax.reduce(by_label, np.uint32(0), lax.bitwise_or, (0,))
        bits = jnp.concatenate([rows[None], pack(facts, order) & rows, by_label])
        return cls(bits, _first(errors.size, len(rows)), order, concepts, facts.shape[1], devices)

    @property
    def rows(self) -> UInt32[Array, " words"]:
        return self.bits[0]

    @property
    def num_classes(self) -> int:
        return len(self.bits) - 2 * self.num_facts - 1

    @property
    def costs(self) -> Float[Array, " conditions"]:
        """Each kind of condition gets its share of the prior, so with few classes the label is cheap."""
        concepts, tests, classes = self.num_concepts, self.num_facts - self.num_concepts, self.num_classes
        facts = [math.log(4 * max(concepts, 1))] * concepts + [math.log(4 * (concepts + tests))] * tests
        costs = [0] + 2 * facts + [math.log(2 * classes)] * classes
        return jnp.asarray(np.array(costs, np.float32))

    def without(self, errors: Bool[Array, " rows"]) -> Self:
        """The same conditions, where these rows do not count as errors."""
        bits = pack_by(take(errors, self.order).astype(jnp.int32) - 1, 1)[0]
        return dataclasses.replace(self, errors=self.errors & ~bits)

    def rules(self, numbers: Int[Array, "slices places"]) -> Rules:
        """Reads numbers of conditions as rules."""
        facts = self.num_facts
        holds, is_fact = numbers <= facts, (numbers > 0) & (numbers <= 2 * facts)
        fact = jnp.where(is_fact, jnp.where(holds, numbers, numbers - facts), 0) - 1
        return Rules(jnp.maximum(numbers.max(-1) - 2 * facts, 0) - 1, fact, holds & is_fact)

    def numbers(self, rules: Rules) -> Int[Array, "slices places+1"]:
        """The inverse of `rules`."""
        terms = jnp.where(rules.concept < 0, 0, 1 + rules.concept + jnp.where(rules.value, 0, self.num_facts))
        return jnp.column_stack([terms, jnp.where(rules.label < 0, 0, 1 + 2 * self.num_facts + rules.label)])

    def meeting(self, numbers: Int[Array, "*rules places"]) -> UInt32[Array, "*rules words"]:
        return _meeting(self.bits, numbers)

    def tally(self, rows: UInt32[Array, "*sets words"]) -> Float[Array, "*sets"]:
        """How many rows a bitset holds, over all devices."""
        return self.devices.total(lax.population_count(rows).sum(-1, dtype=jnp.uint32)).astype(jnp.float32)

    def judge(
        self, numbers: Int[Array, "*rules places"], targets: UInt32[Array, "#*rules words"]
    ) -> Candidate:
        """How well each rule tells the targets from the other rows."""
        rows = self.meeting(numbers)
        hits, size = self.tally(rows & targets), self.tally(rows)
        gain = contrast(hits, size, self.tally(targets), self.tally(self.rows))
        return Candidate(hits, size, gain, take(self.costs, numbers).sum(-1))

    def search(
        self,
        targets: UInt32[Array, "#searches words"],
        first: Int[Array, " searches"],
        score: Callable[[Candidate], Float[Array, "searches conditions"]],
        among: UInt32[Array, " words"],
        fixed: Int[Array, " places"],
    ) -> tuple[Int[Array, "searches places"], Float[Array, " searches"]]:
        """Several greedy searches at once, each for the rule with the best `score` for its targets.

        The targets are errors `among` some rows. Each search keeps the `fixed` conditions, begins with its
        `first`-th best condition, fills the other places, and reconsiders the early ones.
        """
        costs, searches, words = self.costs, len(first), len(self.rows)
        all_hits, all_size = self.tally(targets)[:, None], self.tally(among)
        is_free = fixed == 0
        free, place_among_free = is_free.sum(dtype=jnp.int32), jnp.cumsum(is_free) - 1
        # An accelerator would wait for the host at each turn of a loop with a traced bound.
        error_words = (
            jnp.arange(1, words + 1, dtype=jnp.int32).max(where=self.errors > 0, initial=0)
            if on_cpu()
            else words
        )

        def count(rules: Array, rows: UInt32[Array, "#searches words"], words: Any, least: int) -> Array:
            block = max(least, rows_per_block(2 * searches * len(costs)))
            here = sum_blocks(partial(_count, rules), (rows, self.bits), count=words, block=block, axis=-1)
            return self.devices.total(here).astype(jnp.float32)

        def refill(step: Int[Array, ""], state: tuple[Array, Array]) -> tuple[Array, Array]:
            is_place = is_free & (place_among_free == step % free)
            others = jnp.where(is_place, 0, state[0])
            hits = count(others, targets, error_words, min(BLOCK_WORDS, _words(len(self.order) // 8)))
            size = count(others, among[None], words, BLOCK_WORDS)
            gain = contrast(hits, size, all_hits, all_size)
            spent = (take(costs, others) * is_free).sum(1, keepdims=True)
            scores = score(Candidate(hits, size, gain, costs + spent))
            opening = take(lax.top_k(scores[0], min(searches, len(costs)))[1], first)
            best = jnp.where((step == 0) & (first > 0), opening, lax.argmax(scores, 1, jnp.int32))
            return jnp.where(is_place, best[:, None], others), scores.max(1).astype(jnp.float32)

        start = jnp.tile(fixed, (searches, 1)), jnp.zeros(searches, jnp.float32)
        return lax.fori_loop(0, 2 * (free if on_cpu() else MAX_CONDITIONS) - 1, refill, start)

    def describe(self, members: UInt32[Array, "slices words"]) -> Int[Array, "slices places"]:
        """For each slice, the rule that covers half of it and best sets it apart."""
        sizes, none = self.tally(members), jnp.zeros(MAX_CONDITIONS, jnp.int32)

        def describe(index: Int[Array, ""]) -> Int[Array, " places"]:
            def score(rule: Candidate) -> Float[Array, "1 conditions"]:
                return jnp.where(rule.hits >= take(sizes, index) / 2, rule.evidence, -jnp.inf)

            return self.search(take(members, index)[None], none[:1], score, self.rows, none)[0][0]

        return for_each(describe, sizes > 0, block=DESCRIBED_AT_ONCE)
