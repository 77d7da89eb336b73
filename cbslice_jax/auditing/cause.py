"""Finds a slice's cause by correcting its members' concepts and running the head again."""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from cbslice_jax.auditing.corrections import Correction, is_right, misread
from cbslice_jax.auditing.dataset import Dataset
from cbslice_jax.auditing.forward import class_scores, spread, take_rows
from cbslice_jax.auditing.misreading import misreadings

MOST, FEW = 0.6, 0.4
TESTED_MEMBERS, SEARCHED_MEMBERS = 1000, 200
MAX_CULPRITS, CANDIDATES = 5, 16
MIN_PREDICTED = 5
# The search for culprits ends when they do this share of what correcting everything does.
ENOUGH = 0.9

Reason = Literal[
    "repaired", "concepts_right", "not_repaired", "mixed", "leakage", "few_annotations", "weak_stand_in"
]
CAUSE_OF = {"repaired": "concepts", "concepts_right": "head", "not_repaired": "head"}


class Culprit(NamedTuple):
    """A concept to correct. `misread` is the share of members that misread it in that direction."""

    concept: int
    false_positive: bool
    misread: float


class Diagnosis(NamedTuple):
    """Shares are of the members that could be tested; `None` where there were too few."""

    reason: Reason
    concepts_right: float | None = None
    correction: str | None = None
    repaired: float | None = None
    culprits: tuple[Culprit, ...] = ()
    repaired_by_culprits: float | None = None

    @property
    def cause(self) -> str:
        return CAUSE_OF.get(self.reason, "unclear")


class _Trial(NamedTuple):
    correction: Correction
    rows: Int[np.ndarray, " m"]
    corrected: Float[np.ndarray, "m k"]
    repaired: float


def diagnose(data: Dataset, corrections: list[Correction], members: Int[np.ndarray, " m"]) -> Diagnosis:
    if data.concepts is None:
        return Diagnosis("few_annotations")
    members = spread(members, TESTED_MEMBERS)
    known = ~np.isnan(data.concepts[members])
    rows = members[known.any(axis=1)]
    if 2 * len(rows) < len(members):
        return Diagnosis("few_annotations")
    has_misread = misread(data, rows).sum(axis=1) > 0
    concepts_right = float(np.mean(~has_misread))

    testable = _testable(data, rows)
    trials = [_try(data, each, rows[testable], has_misread[testable]) for each in corrections if each.trusted]
    trials = [trial for trial in trials if len(trial.rows) and 2 * len(trial.rows) >= len(rows)]
    for trial in trials:
        if trial.repaired >= MOST:
            return Diagnosis(
                "repaired", concepts_right, trial.correction.name, trial.repaired, *_culprits(data, trial)
            )

    best = max(trials, key=lambda trial: trial.repaired, default=None)
    reason: Reason
    if best is not None and best.repaired > FEW:
        reason = "mixed"
    elif 2 * testable.sum() < len(rows):
        reason = "weak_stand_in"
    elif _blameless(data, rows[testable], best) > FEW:
        reason = "few_annotations"
    elif concepts_right >= MOST:
        reason = "concepts_right"
    else:
        reason = "not_repaired" if any(trial.correction.complete for trial in trials) else "leakage"
    if best is None:
        return Diagnosis(reason, concepts_right)
    return Diagnosis(reason, concepts_right, best.correction.name, best.repaired)


def _testable(data: Dataset, rows: Int[np.ndarray, " m"]) -> Bool[np.ndarray, " m"]:
    """A faithful stand-in speaks for the errors that it makes itself, in classes that it saw predicted."""
    if data.stand_in is None:
        return np.ones(len(rows), bool)
    seen = (
        np.bincount(data.predictions, minlength=len(data.classes.names))[data.labels[rows]] >= MIN_PREDICTED
    )
    return ~is_right(data, rows, data.logits[rows]) & seen & data.stand_in.trusted


def _try(
    data: Dataset, correction: Correction, rows: Int[np.ndarray, " m"], has_misread: Bool[np.ndarray, " m"]
) -> _Trial:
    corrected, applies = correction.apply(rows)
    repaired = is_right(data, rows, corrected)
    if correction.name == "peers":
        # Peers' logits carry whatever leaks, so they would also "repair" a row whose concepts were right.
        repaired &= has_misread
    share = float(repaired[applies].sum() / max(applies.sum(), 1))
    return _Trial(correction, rows[applies], corrected[applies], share)


def _blameless(data: Dataset, rows: Int[np.ndarray, " m"], trial: _Trial | None) -> float:
    """The share of rows that the head gets right with the most favourable unannotated concepts."""
    assert data.concepts is not None
    rows = spread(rows, SEARCHED_MEMBERS)
    logits = data.logits[rows] if trial is None else trial.correction.apply(rows)[0]
    unknown, labels = np.isnan(data.concepts[rows]), data.labels[rows]

    def lead(logits: Float[np.ndarray, "m k"]) -> Float[np.ndarray, " m"]:
        scores = class_scores(data.head, logits, take_rows(data.context, rows))
        own = np.arange(scores.shape[1]) == labels[:, None]
        return scores[own] - scores.max(axis=1, where=~own, initial=-np.inf)

    best, kinds = lead(logits), data.head.kinds
    if not kinds.are_scores:
        strength = np.maximum(np.abs(logits), np.median(np.abs(data.logits[rows])))
        kinds = dataclasses.replace(kinds, off=-strength, on=strength)
    for concept in np.flatnonzero(unknown.any(axis=0)):
        for on in (False, True):
            tried = kinds.switched(logits, concept, on)
            helps = unknown[:, concept] & ((after := lead(tried)) > best)
            logits[helps], best[helps] = tried[helps], after[helps]
    return float(np.mean(best > 0))


def _culprits(data: Dataset, trial: _Trial) -> tuple[tuple[Culprit, ...], float]:
    """Greedily, the few concepts whose correction repairs most, and the share that they repair."""
    logits, kinds = data.logits[trial.rows], data.head.kinds
    # In probability, so that a concept read wrongly outweighs one that is merely less extreme.
    shift = kinds.probabilities(trial.corrected) - kinds.probabilities(logits)
    # A group is corrected as a whole, and named by the value that it most often misses.
    amounts = np.where(kinds.is_grouped, shift.clip(0), np.abs(shift)).mean(axis=0)
    amounts[amounts < kinds.over_group("max", amounts)] = -1
    candidates = [
        int(each) for each in np.argsort(-amounts, kind="stable")[:CANDIDATES] if amounts[each] >= 0
    ]
    searched = spread(np.arange(len(logits)), SEARCHED_MEMBERS)

    def correcting(chosen: list[int], among: Int[np.ndarray, " m"]) -> Float[np.ndarray, "m k"]:
        is_chosen = kinds.over_group("max", np.bincount(chosen, minlength=logits.shape[1]) > 0)
        return np.where(is_chosen, trial.corrected[among], logits[among])

    chosen: list[int] = []
    shares = []
    while candidates and len(chosen) < MAX_CULPRITS:
        options = np.concatenate([correcting([*chosen, each], searched) for each in candidates])
        rows = np.tile(trial.rows[searched], len(candidates))
        scores = class_scores(data.head, options, take_rows(data.context, rows))
        own = scores[np.arange(len(rows)), data.labels[rows]]
        # The shortfall of the true class guides the search while no single concept repairs anything.
        shortfall = (scores.max(axis=1) - own).reshape(len(candidates), -1).mean(axis=1)
        repaired = (scores.argmax(axis=1) == data.labels[rows]).reshape(len(candidates), -1).mean(axis=1)
        chosen.append(candidates.pop(np.lexsort((shortfall, -repaired.round(1)))[0]))
        shares.append(float(is_right(data, trial.rows, correcting(chosen, np.arange(len(logits)))).mean()))
        if shares[-1] >= ENOUGH * trial.repaired:
            break
    count = int(np.argmax(shares)) + 1 if max(shares) > 0 else len(chosen)
    too_high = shift.mean(axis=0) < 0
    share = np.where(too_high, *(each.mean(axis=0) for each in misreadings(data, trial.rows)))
    culprits = [Culprit(each, bool(too_high[each]), float(share[each])) for each in chosen]
    return tuple(culprits[:count]), shares[count - 1]
