"""Rules whose rows fail much more often than the others.

This is where the correctly classified rows count. Errors alone cannot tell a group that always
fails from one that is merely large.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from cbslice_jax._core.rules.rules import MAX_CONDITIONS
from cbslice_jax._core.rules.search import Candidate, Conditions
from cbslice_jax._core.support.blocks import choose, take

STARTS = 32
"""Greedy searches for each rule, since the parts of a rare combination may fail no more than usual."""
MANY_ROWS = 2**17
"""Beyond this many rows those parts stand out alone, and a quarter of the starts do."""
LEAST_LIFT = 1.25
"""A rule fails this many times as often as the rows that it is sought among, or it is just most of them."""
WORSE, RARER = 2.0, 4.0
"""A group inside a rule gets its own if it fails twice as often as the rule's other rows.

Where most of those fail that is impossible, so for one class it is enough to be right a quarter as often.
Among all the other conditions, some would reach that by chance.
"""
COMPARED_ERRORS = 64

SEEKING, NARROWING, SEPARATING, DONE = range(4)


class _Progress(NamedTuple):
    """`rule` is the one being worked on, and `remaining` and `is_left` mark what no earlier rule covers."""

    phase: Int[Array, ""]
    rule: Int[Array, " places"]
    targets: UInt32[Array, " words"]
    remaining: UInt32[Array, " words"]
    is_left: Bool[Array, " errors"]
    found: Int[Array, ""]
    rules: Int[Array, "rules places"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class FailingRules:
    """Finds rules one after another, each among the rows that the earlier ones leave.

    So a lesser failure shows beside a greater one. Each rule is narrowed to any worse group inside it
    first, and is found again afterwards if its other rows still fail.

    Attributes:
      sharpness: a rule's evidence is multiplied by its error rate to this power. Evidence alone prefers
        one broad rule to the several precise ones inside it.
      brevity: how strongly short rules are preferred. Without it, a further condition would be added
        whenever it left out a few correct rows by chance, and it would lose some errors too.
    """

    sharpness: float = 3.0
    brevity: float = 0.15

    def __call__(
        self, conditions: Conditions, errors_meet: Bool[Array, "errors conditions"], limit: int
    ) -> Int[Array, "rules places"]:
        """Up to `limit` rules as numbers of conditions, or zeros. `errors_meet` is for sampled errors."""

        def step(state: _Progress) -> _Progress:
            is_seeking, is_narrowing = state.phase == SEEKING, state.phase == NARROWING
            fixed = jnp.where(is_narrowing, state.rule, 0)
            # A lump may reach into earlier rules' rows, and its part must then leave those out too.
            lump = jnp.where(state.phase == SEPARATING, conditions.meeting(state.rule), 0)
            among = state.remaining & conditions.meeting(fixed) | lump
            best, has_evidence, is_worse = self._search(
                conditions, state.targets & state.remaining, among, fixed
            )
            is_taken = jnp.where(is_seeking, has_evidence, jnp.where(is_narrowing, is_worse, best.any()))
            rule = jnp.where(is_taken, best, state.rule)

            members, length = errors_meet[:, rule].all(1), (rule > 0).sum()
            is_lump = _lump(errors_meet, members, length, conditions.num_facts)[0]
            commonest = _lump(errors_meet, members & state.is_left, length, conditions.num_facts)[1]
            narrows = is_taken & (state.phase != SEPARATING) & ~rule.all()
            separates = is_lump & ~narrows & (state.phase != SEPARATING)
            has_failed = is_seeking & ~has_evidence
            is_final = ~(narrows | separates | has_failed)

            rule = jnp.where(is_final, _with_label(conditions, rule, state.remaining), rule)
            found = state.found + is_final
            is_done = has_failed | (found == limit)
            alike = jnp.where(commonest[:, None] & separates, conditions.bits, conditions.errors)
            return _Progress(
                jnp.select([is_done, narrows, separates], [DONE, NARROWING, SEPARATING], SEEKING).astype(
                    "i4"
                ),
                rule,
                jnp.bitwise_and.reduce(alike) & conditions.errors,
                jnp.where(is_final, state.remaining & ~conditions.meeting(rule), state.remaining),
                state.is_left & ~(is_final & errors_meet[:, rule].all(1)),
                found,
                jnp.where(((jnp.arange(limit) == state.found) & is_final)[:, None], rule, state.rules),
            )

        none = jnp.zeros((limit, MAX_CONDITIONS), jnp.int32)
        everything = conditions.errors, conditions.rows, jnp.ones(len(errors_meet), bool)
        start = _Progress(jnp.int32(SEEKING), none[0], *everything, jnp.int32(0), none)
        return lax.while_loop(lambda state: state.phase != DONE, step, start).rules

    def _search(
        self,
        conditions: Conditions,
        targets: UInt32[Array, " words"],
        among: UInt32[Array, " words"],
        fixed: Int[Array, " places"],
    ) -> tuple[Int[Array, " places"], Bool[Array, ""], Bool[Array, ""]]:
        """The best rule that extends `fixed`, whether it pays its cost, and whether it is much worse too."""
        all_hits, all_size = conditions.tally(targets & among), conditions.tally(among)
        usual_rate = all_hits / (all_size + 1)

        def merit(rule: Candidate) -> Float[Array, "searches conditions"]:
            rate = (rule.hits + 2 * usual_rate) / (rule.size + 2)
            pays = (rule.evidence > 0) & (rule.hits >= LEAST_LIFT * usual_rate * rule.size)
            # A rule that pays beats every one that does not.
            return (
                jnp.log(rule.promise * rate**self.sharpness + 1e-30) - self.brevity * rule.cost + 100 * pays
            )

        rows = len(conditions.order) * conditions.devices.size
        starts = jnp.arange(STARTS if rows <= MANY_ROWS else STARTS // 4)
        candidates, merits = conditions.search((targets & among)[None], starts, merit, among, fixed)
        best, pays = take(candidates, merits.argmax()), merits.max() > 50
        inside = conditions.meeting(best) & among
        hits, size = conditions.tally(inside & targets), conditions.tally(inside)
        rate, others = hits / size, (all_hits - hits) / (all_size - size)
        adds_a_label = ((best == fixed) | (best > 2 * conditions.num_facts)).all()
        # A class with no correct row counts as having one, or any small class could seem infinitely worse.
        is_seldom_right = RARER * jnp.maximum(size - hits, 1) < size * (1 - others)
        return best, pays, pays & ((rate > WORSE * others) | adds_a_label & is_seldom_right)


def _with_label(
    conditions: Conditions, rule: Int[Array, " places"], remaining: UInt32[Array, " words"]
) -> Int[Array, " places"]:
    """A rule that only ever met one class, since earlier rules took the others, names that class."""
    rows, first = conditions.meeting(rule), 1 + 2 * conditions.num_facts
    whole, left = (conditions.tally(some & conditions.bits[first:]) for some in (rows, rows & remaining))
    is_needed = (jnp.count_nonzero(left) == 1) & (jnp.count_nonzero(whole) > 1) & ~rule.all()
    is_place = is_needed & (jnp.arange(len(rule)) == rule.argmin())
    return jnp.where(is_place, first + left.argmax().astype(rule.dtype), rule)


def _lump(
    met: Bool[Array, "errors conditions"], members: Bool[Array, " errors"], length: Int[Array, ""], facts: int
) -> tuple[Bool[Array, ""], Bool[Array, " conditions"]]:
    """Whether a rule merely lumps together a few unrelated sets of annotations, and the commonest set.

    Where whole species share their annotations, some short rule covers any two failing species.
    """
    order, size = choose(members)
    spaced = lax.div(jnp.arange(COMPARED_ERRORS, dtype=jnp.int32) * size, jnp.int32(COMPARED_ERRORS))
    rows = take(met, take(order, spaced))
    present = rows[:, 1 : 1 + facts]
    differences = (present[:, None] != present[None]).sum(-1, dtype=jnp.int32)
    twins = (differences == 0).sum(1, dtype=jnp.int32)
    commonest = twins.argmax()
    are_few = twins.sum() * (1 + length) > COMPARED_ERRORS**2
    are_unrelated = take(differences, commonest).sum() >= 2 * jnp.maximum(COMPARED_ERRORS - twins.max(), 1)
    return are_few & are_unrelated & (size > 0), take(rows, commonest)
