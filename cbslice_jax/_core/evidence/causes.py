"""Finds each slice's cause by correcting its members' concepts and running the head again."""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from cbslice_jax._core.data import Data
from cbslice_jax._core.evidence.corrections import NAMES, Corrections
from cbslice_jax._core.members import Members
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.rules.rules import Rules
from cbslice_jax._core.support.blocks import take
from cbslice_jax._core.support.numerics import ratio, shares_of

MOST, FEW = 0.6, 0.4
UNLUCKY = 2.33
"""Chance falls this many standard errors short once in a hundred times."""
MAX_CULPRITS = 5
ENOUGH = 0.9
"""The culprits are the fewest concepts that repair this share of what the first five do."""
MOST_BROKEN = 0.1
FEWEST_APPLIED = 0.15
"""A correction must apply to this share of a slice. Rows with a wrong annotation have no peers."""
CHECKED_ROWS = 2048
PEERS, MISREAD = NAMES.index("peers"), NAMES.index("misread")


class Cause(enum.IntEnum):
    """What is at fault in a slice: the encoder's `CONCEPTS`, the `HEAD`, the `LABELS`, or it is `UNCLEAR`."""

    CONCEPTS = 0
    HEAD = 1
    LABELS = 2
    UNCLEAR = 3


class Reason(enum.IntEnum):
    """Why a slice has its cause. The first of these that holds decides."""

    SUSPECT_LABELS = 0
    FEW_ANNOTATIONS = 1
    REPAIRED = 2
    MIXED = 3
    WEAK_STAND_IN = 4
    NOISE = 5
    CONCEPTS_RIGHT = 6
    NOT_REPAIRED = 7
    LEAKAGE = 8


CAUSES = {
    Reason.SUSPECT_LABELS: Cause.LABELS,
    Reason.REPAIRED: Cause.CONCEPTS,
    Reason.CONCEPTS_RIGHT: Cause.HEAD,
    Reason.NOT_REPAIRED: Cause.HEAD,
}


class Diagnosis(NamedTuple):
    """The evidence for each slice's cause. Shares are of the members that could be tested, or −1 for too few.

    Attributes:
      reason: a `Reason`.
      concepts_right: the share that misread no concept.
      correction, repaired: the correction that repairs most, and the share that it repairs.
      culprits: the few concepts to correct, worst first; −1 for an unused place.
      too_high, misread: whether each culprit is read too high, and the share that misread it that way.
      repaired_by_culprits: the share that correcting only them repairs.
    """

    reason: Int[Array, " slices"]
    concepts_right: Float[Array, " slices"]
    correction: Int[Array, " slices"]
    repaired: Float[Array, " slices"]
    culprits: Int[Array, "slices culprits"]
    too_high: Bool[Array, "slices culprits"]
    misread: Float[Array, "slices culprits"]
    repaired_by_culprits: Float[Array, " slices"]

    @property
    def cause(self) -> Int[Array, " slices"]:
        return take(
            jnp.array([CAUSES.get(each, Cause.UNCLEAR).value for each in Reason], jnp.int32), self.reason
        )


class Harm(NamedTuple):
    """What each correction does to correct rows.

    Attributes:
      broken: the share that it turns into errors, through wrong annotations or through leakage.
      leakage: the same among the rows that agree best with their annotations.
      trusted: whether that is little enough for the correction to be used.
    """

    broken: Float[Array, " corrections"]
    leakage: Float[Array, " corrections"]
    trusted: Bool[Array, " corrections"]


class _Trial(NamedTuple):
    """What corrections do to one error, or the totals over a slice's errors."""

    errors: Any
    suspect: Array
    annotated: Array
    concepts_right: Array
    tested: Array
    applies: Float[Array, "*slices corrections"]
    repaired: Float[Array, "*slices corrections"]
    repaired_if_lucky: Array
    repaired_by_first: Float[Array, "*slices culprits"]
    false_positives: Float[Array, "*slices culprits"]
    false_negatives: Float[Array, "*slices culprits"]
    shift: Float[Array, "*slices culprits"]


def _is_right(data: Data, logits: Float[Array, "ways concepts"], row: Rows, context: PyTree) -> Array:
    return jax.vmap(data.head, (0, None))(logits, context).argmax(1) == row.labels


def harm_of(data: Data, corrections: Corrections) -> Harm:
    sample, count = data.sample, min(CHECKED_ROWS, len(data.sample.is_real))
    errors, correct = sample.is_error.sum(), sample.is_correct.sum()
    places = errors + jnp.arange(count) * jnp.maximum(correct, count) // count
    rows, contexts = take((sample.rows, sample.context), places)

    def trial(row: Rows, context: PyTree) -> tuple[Array, Array, Array]:
        corrected, applies = corrections(row)
        return (
            _is_right(data, jnp.vstack([corrected, row.logits]), row, context),
            applies,
            corrections.misread(row).sum(),
        )

    right, applies, misread = jax.vmap(trial)(rows, contexts)
    is_right = (applies & ((places < sample.size) & right[:, -1])[:, None]).T
    # A row that breaks through a wrong annotation, or was right through a lucky misreading, shows no leak.
    is_sound = is_right & right[:, MISREAD]
    for _ in range(2):
        is_sound &= misread <= shares_of(is_sound, jnp.float32) @ misread[:, None] + 1e-3
    broken, leakage = (
        (shares_of(some, jnp.float32) * ~right[:, :-1].T).sum(1) for some in (is_right, is_sound)
    )
    # A head on hard values sees exactly the annotations, so nothing can leak.
    return Harm(broken, leakage, (data.head.inputs == "hard") | is_sound.any(1) & (leakage <= MOST_BROKEN))


def diagnose(data: Data, members: Members, rules: Rules, corrections: Corrections, harm: Harm) -> Diagnosis:
    """A rule whose errors are all in other slices goes by those errors, and has no culprits."""
    kinds, (slices, width) = data.head.kinds, members.profile.blame.shape
    blame, candidates = lax.top_k(members.profile.blame, min(MAX_CULPRITS, width))

    def trial(row: Rows, context: PyTree, own: Int[Array, ""]) -> _Trial:
        (corrected, applies), suspects = corrections(row), take(candidates, own)
        too_high, too_low = corrections.misreadings(row)
        plainest = jnp.where(harm.trusted.any(), take(corrected, harm.trusted.argmax()), row.logits)
        # A group is corrected as a whole, but only where the value that is named is misread.
        named = (jnp.arange(width) == suspects[:, None]).cumsum(0) > 0
        named = kinds.over_group("max", named & (too_high | too_low | ~kinds.is_grouped))
        helps = take(members.usual, row.labels) > take(members.usual, row.predictions)
        lucky = jnp.where(helps, corrections.present, corrections.absent)
        lucky = jnp.where(jnp.isnan(row.concepts), lucky, plainest)
        ways = jnp.vstack([row.logits, lucky, corrected, jnp.where(named, plainest, row.logits)])
        before, if_lucky, repaired, by_first = jnp.split(_is_right(data, ways, row, context), [1, 2, 5])

        annotated, has_misread = ~jnp.isnan(row.concepts).all(), (too_high | too_low).any()
        tested = annotated & ~before[0] & data.head.speaks_for(row.labels)
        # Peers' logits carry whatever leaks, so they would also "repair" a row whose concepts were right.
        repaired &= applies & (has_misread | (jnp.arange(len(NAMES)) != PEERS))
        shift = kinds.probabilities(plainest) - kinds.probabilities(row.logits)
        outcomes = applies, repaired, if_lucky[0], by_first, *take((too_high, too_low, shift), suspects)
        return _Trial(
            True,
            row.suspects.any,
            annotated,
            annotated & ~has_misread,
            tested,
            *(tested * x for x in outcomes),
        )

    def totals(rows: Rows, context: PyTree, own: Array, is_real: Array) -> tuple[None, _Trial]:
        meets = rules.matches(rows.facts, rows.labels) & ~rules.is_empty
        counts = jnp.where(members.size > 0, own[:, None] == jnp.arange(slices), meets) & is_real[:, None]
        trials = jax.vmap(trial)(rows, context, own)
        return None, jax.tree.map(lambda each: jnp.float32(counts).T @ jnp.float32(each), trials)

    total = data.over_errors(totals, members.assignment, 4 * max(width, data.num_classes))[1]
    return _decide(total, harm, jnp.where(blame > 0, candidates, -1))


def _decide(total: _Trial, harm: Harm, candidates: Int[Array, "slices culprits"]) -> Diagnosis:
    def share(count: Array) -> Array:
        return ratio(count.T, total.tested).T

    is_annotated = (2 * total.annotated >= total.errors) & (total.annotated > 0)
    is_tested = is_annotated & (2 * total.tested >= total.annotated)
    is_usable = harm.trusted & is_tested[:, None] & (share(total.applies) >= FEWEST_APPLIED)
    shares = jnp.where(is_usable, ratio(total.repaired, total.applies), -1)
    # Wrong annotations spoil a correction of errors as often as they spoil one of correct rows.
    kept = jnp.maximum(1 - harm.broken, 1e-3)
    adjusted = shares / kept
    at_least = (shares - jnp.sqrt(ratio(jnp.abs(shares * (1 - shares)), total.applies))) / kept
    by_few = jnp.where(is_tested & harm.trusted.any(), share(total.repaired_by_first).max(1), -1)
    is_repaired = (adjusted.max(1) >= MOST) | (by_few >= MOST)
    # The plainest correction that repairs most of them, or else the best.
    correction = jnp.minimum(adjusted, MOST).argmax(1)
    repaired = jnp.take_along_axis(shares, correction[:, None], 1)[:, 0]
    concepts_right = jnp.where(is_annotated, ratio(total.concepts_right, total.annotated), -1)
    # Wrong annotations alone could keep the repaired share of a small slice this low.
    plainest = harm.trusted.argmax()
    usual, tested = take(kept, plainest), take(total.applies.T, plainest)
    unlucky = usual - UNLUCKY * jnp.sqrt(ratio(usual * (1 - usual), tested))
    findings = [
        (ratio(total.suspect, total.errors) >= MOST, Reason.SUSPECT_LABELS),
        (~is_annotated, Reason.FEW_ANNOTATIONS),
        (is_repaired, Reason.REPAIRED),
        (jnp.maximum(shares, at_least).max(1) > FEW, Reason.MIXED),
        (~is_tested, Reason.WEAK_STAND_IN),
        (share(total.repaired_if_lucky) > FEW * usual, Reason.FEW_ANNOTATIONS),
        (harm.trusted.any() & (take(shares.T, plainest) >= unlucky), Reason.NOISE),
        (concepts_right >= MOST, Reason.CONCEPTS_RIGHT),
        (is_usable[:, :MISREAD].any(1), Reason.NOT_REPAIRED),
    ]
    holds, reasons = zip(*findings, strict=True)
    reason = jnp.select(holds, [each.value for each in reasons], Reason.LEAKAGE.value).astype(jnp.int32)

    by_first = jnp.where(
        (candidates >= 0) & (reason == Reason.REPAIRED)[:, None], share(total.repaired_by_first), -1
    )
    last = (by_first >= ENOUGH * by_first.max(1, keepdims=True)).argmax(1)[:, None]
    is_named = (jnp.arange(by_first.shape[1]) <= last) & (by_first >= 0)
    too_high = total.shift < 0
    return Diagnosis(
        reason,
        concepts_right,
        jnp.where(repaired >= 0, correction, -1).astype(jnp.int32),
        repaired,
        jnp.where(is_named, candidates, -1),
        too_high,
        share(jnp.where(too_high, total.false_positives, total.false_negatives)),
        jnp.take_along_axis(by_first, last, 1)[:, 0],
    )
