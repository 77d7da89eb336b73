"""Rules whose rows fail much more often than the others.

This is where the correctly classified rows count. Errors alone cannot tell a group that always
fails from one that is merely large.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from cbslice_jax.core.rules.rules import MAX_CONDITIONS
from cbslice_jax.core.rules.search import Candidate, Conditions, conditions_met
from cbslice_jax.core.support.blocks import choose, take

COMPARED_ERRORS = 64


class _Progress(NamedTuple):
    found: Int[Array, ""]
    rules: Int[Array, "rules places"]
    unclaimed: UInt32[Array, " words"]
    sample_unclaimed: Bool[Array, " errors"]
    pattern: Bool[Array, " conditions"]
    goes_on: Bool[Array, ""]


@dataclasses.dataclass(frozen=True, kw_only=True)
class FailingRules:
    """Finds rules one after another, each for the errors that the earlier ones leave.

    Attributes:
      limit: the most rules to find.
      starts: greedy searches for each, since the parts of a rare combination may fail no more than usual.
      many_rows: from this many rows on, those parts stand out alone, and a quarter of the starts do.
      sharpness: a rule's evidence is multiplied by its error rate to this power. Evidence alone prefers
        one broad rule to the several precise ones inside it.
      brevity: taken from its log-merit for each nat that it costs. A further condition would otherwise
        shave off a few correct rows by chance, and some of the errors with them.
    """

    limit: int = 24
    starts: int = 32
    many_rows: int = 2**17
    sharpness: float = 2.0
    brevity: float = 0.1

    def __call__(
        self,
        conditions: Conditions,
        facts: Int[Array, "errors facts"],
        labels: Int[Array, " errors"],
        is_real: Bool[Array, " errors"],
    ) -> Int[Array, "rules places"]:
        """The rules as numbers of conditions, or zeros. The rows given are a sample of the errors."""
        met = conditions_met(facts, labels, conditions.num_classes)
        rows = len(conditions.order) * conditions.devices.size
        starts = jnp.arange(self.starts if rows < self.many_rows else -(-self.starts // 4))
        all_rows = conditions.tally(conditions.rows)

        def with_pattern(state: _Progress) -> UInt32[Array, " words"]:
            focus = jnp.where(state.pattern[:, None], conditions.bits, state.unclaimed) & state.unclaimed
            return jnp.bitwise_and.reduce(focus)

        def add_rule(state: _Progress) -> _Progress:
            usual_rate = conditions.tally(state.unclaimed) / (all_rows + 1)

            def merit(rule: Candidate) -> Float[Array, "searches conditions"]:
                rate = (rule.hits + 2 * usual_rate) / (rule.size + 2)
                return (
                    jnp.log(rule.promise * rate**self.sharpness + 1e-30)
                    + 100 * (rule.evidence > 0)
                    - self.brevity * rule.cost
                )

            # After a coincidence, one round looks for the rule of its commonest pattern alone.
            is_retry = state.pattern.any()
            targets = lax.cond(is_retry, with_pattern, lambda state: state.unclaimed, state)
            candidates, merits = conditions.search(targets[None], starts, merit)
            rule = take(candidates, merits.argmax())

            members = state.sample_unclaimed & met[:, rule].all(1)
            is_coincidence, pattern = _coincidence(met, members, (rule > 0).sum(), conditions.num_facts)
            is_good = jnp.where(is_retry, rule.any(), merits.max() > 50)
            retries = is_good & is_coincidence & ~is_retry
            is_kept = is_good & ~retries
            return _Progress(
                state.found + is_kept,
                jnp.where(((jnp.arange(self.limit) == state.found) & is_kept)[:, None], rule, state.rules),
                jnp.where(is_kept, state.unclaimed & ~conditions.meeting(rule), state.unclaimed),
                state.sample_unclaimed & ~(members & is_kept),
                pattern & retries,
                is_good & (state.found + is_kept < self.limit),
            )

        nothing, no_pattern = (
            jnp.zeros((self.limit, MAX_CONDITIONS), jnp.int32),
            jnp.zeros(met.shape[1], bool),
        )
        start = _Progress(jnp.int32(0), nothing, conditions.errors, is_real, no_pattern, jnp.bool_(True))
        return lax.while_loop(lambda state: state.goes_on, add_rule, start).rules


def _coincidence(
    met: Bool[Array, "errors conditions"], members: Bool[Array, " errors"], length: Int[Array, ""], facts: int
) -> tuple[Bool[Array, ""], Bool[Array, " conditions"]]:
    """Whether a rule merely lumps together a few unrelated patterns of annotations, and the commonest.

    Where whole species share their annotations, some short rule covers any two failing species.
    """
    order, size = choose(members)
    rows = take(
        met,
        take(order, lax.div(jnp.arange(COMPARED_ERRORS, dtype=jnp.int32) * size, jnp.int32(COMPARED_ERRORS))),
    )
    present = rows[:, 1 : 1 + facts]
    differences = (present[:, None] != present[None]).sum(-1, dtype=jnp.int32)
    twins = (differences == 0).sum(1, dtype=jnp.int32)
    commonest = twins.argmax()
    are_few = twins.sum() * (1 + length) > COMPARED_ERRORS**2
    are_unrelated = take(differences, commonest).sum() >= 2 * jnp.maximum(COMPARED_ERRORS - twins.max(), 1)
    return are_few & are_unrelated & (size > 0), take(rows, commonest)
