"""Seeds for slices: rules whose rows fail much more often than the others.

This is where the correctly classified rows count. Errors alone cannot tell a group that always
fails from one that is merely large.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from cbslice_jax.core.rows import Rows, Sample, spread_over
from cbslice_jax.core.rules.rules import MAX_CONDITIONS, Rules
from cbslice_jax.core.rules.search import EVERY_ROW, Candidate, Conditions, conditions_met

STARTS = 32
SHARPNESS = 2.0
"""A rule's merit is multiplied by its error rate to this power."""
MIN_ODDS_RATIO, MIN_ODDS_RATIO_TO_REST = 1.5, 4.0
"""A seed's odds of error must be this many times those of all rows, or of the rows still unclaimed."""
PATTERN_ROWS = 64
RULE_PENALTY = 30.0
"""The log-odds that a slice loses for a row that breaks its rule."""
BENEFIT_OF_DOUBT = 2.0
"""What it gains for a row whose missing annotations or label leave the rule undecided."""


class Seeds(NamedTuple):
    """The rule that each slice grew from; empty for a slice found by EM.

    Attributes:
      log_odds: what a slice gains for a row that meets its rule: at least −log(its share of the rows).
      evidence: see `Candidate`.
      merit: the logarithm of evidence × error rate², less a charge for length.
    """

    rules: Rules
    log_odds: Float[Array, " slices"]
    evidence: Float[Array, " slices"]
    merit: Float[Array, " slices"]

    @classmethod
    def none(cls, slices: int) -> Self:
        return cls(Rules.none(slices), *jnp.zeros((3, slices), jnp.float32))

    def claim(self, row: Rows) -> tuple[Bool[Array, " slices"], Bool[Array, " slices"]]:
        """The best rule that a row meets, if any, and the slices that are open to the row."""
        meets, may_meet = self.rules.judge(row.concepts, row.labels)
        claims = meets & (jnp.arange(len(meets)) == jnp.where(meets, self.merit, -jnp.inf).argmax())
        return claims, claims | (may_meet & ~meets)

    def log_prior(
        self, claims: Bool[Array, " slices"], is_open: Bool[Array, " slices"]
    ) -> Float[Array, " slices"]:
        """What a row's `claim` adds to its log-probability of each slice."""
        unclaimed = jnp.where(is_open, BENEFIT_OF_DOUBT * ~self.rules.is_empty, -RULE_PENALTY)
        return jnp.where(claims, self.log_odds, unclaimed)


def _coincidence(
    met: Bool[Array, "errors conditions"],
    members: Bool[Array, " errors"],
    length: Int[Array, ""],
    concepts: int,
) -> tuple[Bool[Array, ""], Bool[Array, " conditions"]]:
    """Whether a rule merely lumps together a few unrelated patterns of annotations, and the commonest.

    Where whole species share their annotations, some short rule covers any two failing species.
    """
    rows = jnp.take(met, spread_over(members, PATTERN_ROWS), 0, mode="clip")
    present = rows[:, 1 : 1 + concepts]
    differences = (present[:, None] != present[None]).sum(-1, dtype=jnp.int32)
    twins = (differences == 0).sum(1, dtype=jnp.int32)
    commonest = twins.argmax()
    are_few = twins.sum() * (1 + length) > PATTERN_ROWS**2
    are_unrelated = differences[commonest].sum() >= 2 * jnp.maximum(PATTERN_ROWS - twins[commonest], 1)
    return are_few & are_unrelated & members.any(), rows[commonest]


class _Progress(NamedTuple):
    found: Int[Array, ""]
    rules: Int[Array, "slices places"]
    figures: Float[Array, "slices 3"]
    pool: UInt32[Array, " words"]
    sample_pool: Bool[Array, " errors"]
    pattern: Bool[Array, " conditions"]
    goes_on: Bool[Array, ""]


def find_seeds(
    conditions: Conditions,
    errors: UInt32[Array, " words"],
    rows: UInt32[Array, " words"],
    sample: Sample,
    classes: int,
    *,
    capacity: int,
    limit: int,
) -> Seeds:
    """Finds up to `limit` rules, each for the errors that the earlier ones leave.

    Rows that are already claimed count against a rule, so that it stands on its own.
    """
    met = jnp.concatenate(conditions_met(sample.rows, classes), 1)
    all_errors, all_rows = conditions.tally(jnp.stack([errors, rows]))

    def add_rule(state: _Progress) -> _Progress:
        pool_errors, pool_rows = conditions.tally(jnp.stack([errors & state.pool, state.pool]))
        min_odds = jnp.minimum(
            MIN_ODDS_RATIO * all_errors / (all_rows - all_errors + 1),
            MIN_ODDS_RATIO_TO_REST * pool_errors / (pool_rows - pool_errors + 1),
        )

        def qualifies(rule: Candidate) -> Bool[Array, "*rules"]:
            return (rule.evidence > 0) & (rule.hits > min_odds * (rule.size - rule.hits))

        def merit(rule: Candidate) -> Float[Array, "*rules"]:
            rate = (rule.hits + 2 * pool_errors / (pool_rows + 1) + 1e-9) / (rule.size + 2)
            return rule.merit + SHARPNESS * jnp.log(rate)

        # After a coincidence, one round looks for the rule of its commonest pattern alone.
        is_retry = state.pattern.any()
        focus = lax.reduce(
            jnp.where(state.pattern[:, None], conditions.bits, EVERY_ROW), EVERY_ROW, lax.bitwise_and, (0,)
        )
        rule, result = conditions.search(
            errors & focus & state.pool,
            rows,
            starts=STARTS,
            score=lambda rule: merit(rule) + 100 * qualifies(rule),
        )

        members = state.sample_pool & met[:, rule].all(1)
        is_coincidence, pattern = _coincidence(met, members, (rule > 0).sum(), conditions.num_concepts)
        is_good = jnp.where(is_retry, rule.any(), qualifies(result))
        retries = is_good & is_coincidence & ~is_retry
        is_kept = is_good & ~retries
        slot = ((jnp.arange(capacity) == state.found) & is_kept)[:, None]
        # A retry looked at one pattern's errors, but a rule's evidence is against all that are unclaimed.
        hits = conditions.tally(errors & state.pool & conditions.rows_meeting(rule))
        result = conditions.judge(hits, result.size, pool_errors, all_rows, conditions.costs[rule].sum())
        figures = jnp.stack([jnp.log(all_rows / result.size), jnp.maximum(result.evidence, 0), merit(result)])
        return _Progress(
            state.found + is_kept,
            jnp.where(slot, rule[None], state.rules),
            jnp.where(slot, figures[None], state.figures),
            jnp.where(is_kept, state.pool & ~conditions.rows_meeting(rule), state.pool),
            state.sample_pool & ~(members & is_kept),
            pattern & retries,
            is_good & (state.found + is_kept < limit),
        )

    nothing = jnp.zeros((capacity, MAX_CONDITIONS), jnp.int32), jnp.zeros((capacity, 3), jnp.float32)
    start = _Progress(
        jnp.int32(0), *nothing, rows, sample.is_real, jnp.zeros(met.shape[1], bool), jnp.bool_(True)
    )
    end = lax.while_loop(lambda state: state.goes_on, add_rule, start)
    return Seeds(conditions.rules(end.rules), *end.figures.T)
