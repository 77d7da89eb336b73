"""Ways to set a row's concepts to its annotations, each with a measure of the harm that it does.

A head on logits or probabilities may read more from a concept than present or absent (leakage).
A correction that wipes this out breaks rows that were right, and its failure to repair proves nothing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from cbslice_jax.auditing.dataset import Dataset
from cbslice_jax.auditing.forward import predict, spread, take_rows
from cbslice_jax.auditing.misreading import misreadings

MOST_BROKEN = 0.1
REFERENCE_ROWS = 8192
PEERS, MIN_PEERS = 31, 5

Corrected = tuple[Float[np.ndarray, "m k"], Bool[np.ndarray, " m"]]


class Correction(NamedTuple):
    """`apply` gives rows' corrected logits, and the rows to which it applies.

    `broken` is the share of soundly correct rows that it turns into errors. Only a `complete` correction
    sets every annotated concept, so only its failure to repair counts against the head.
    """

    name: str
    apply: Callable[[Int[np.ndarray, " m"]], Corrected]
    complete: bool
    broken: float
    trusted: bool


def misread(data: Dataset, rows: Int[np.ndarray, "*rows"]) -> Bool[np.ndarray, "*rows k"]:
    """The concepts that are read wrongly, with the rest of their groups."""
    return data.head.kinds.over_group("max", np.logical_or(*misreadings(data, rows)))


def is_right(
    data: Dataset, rows: Int[np.ndarray, " m"], logits: Float[np.ndarray, "m k"]
) -> Bool[np.ndarray, " m"]:
    """Whether the head gets these rows right, given these logits for them."""
    return predict(data.head, logits, take_rows(data.context, rows)) == data.labels[rows]


def _median(values: Float[np.ndarray, "*shape"], use: Bool[np.ndarray, "*shape"]) -> Float[np.ndarray, "..."]:
    """The median along the first axis of the values in use; infinite where there are none."""
    middle = np.maximum(use.sum(axis=0, keepdims=True) - 1, 0) // 2
    return np.take_along_axis(np.sort(np.where(use, values, np.inf), axis=0), middle, axis=0)[0]


def _typical_logits(data: Dataset, rows: Int[np.ndarray, " m"]) -> list[Float[np.ndarray, " k"]]:
    """Each concept's median logit when it is rightly read as absent, and as present."""
    logits, kinds = data.logits[rows], data.head.kinds
    facts, is_right = data.facts[rows, : logits.shape[1]], ~misread(data, rows)
    medians = (_median(logits, is_right & (facts == value)) for value in (0, 1))
    return [
        np.where(np.isfinite(m), m, extreme).astype(np.float32)
        for m, extreme in zip(medians, (kinds.off, kinds.on), strict=True)
    ]


class _Peers:
    """Rows grouped by their annotations. Errors are peers too, or every slice would look repairable."""

    def __init__(self, data: Dataset) -> None:
        self.data, self.logits, self.facts = data, data.logits, data.facts[:, : data.logits.shape[1]]
        bits = np.hstack([np.packbits(self.facts == value, axis=1) for value in (0, 1)])
        patterns = np.ascontiguousarray(bits).view(f"V{bits.shape[1]}")[:, 0]
        _, self.group, self.sizes = np.unique(patterns, return_inverse=True, return_counts=True)
        self.order, self.starts = np.argsort(self.group, kind="stable"), np.cumsum(self.sizes) - self.sizes

    def correct(self, rows: Int[np.ndarray, " m"]) -> Corrected:
        groups, place = np.unique(self.group[rows], return_inverse=True)
        medians = np.full((len(groups), self.logits.shape[1]), np.inf, np.float32)
        for block in np.array_split(np.flatnonzero(self.sizes[groups] >= MIN_PEERS), 1 + len(groups) // 256):
            steps = np.arange(PEERS)[:, None] * self.sizes[groups[block]] // PEERS
            peers = self.order[self.starts[groups[block]] + steps]
            right = ~misread(self.data, peers)
            medians[block] = np.where(right.mean(axis=0) >= 0.25, _median(self.logits[peers], right), np.inf)
        applies = np.isfinite(medians.max(axis=1))[place]
        replace = applies[:, None] & (self.facts[rows] >= 0)
        return np.where(replace, medians[place], self.logits[rows]), applies


def find_corrections(data: Dataset) -> list[Correction]:
    """The corrections for these rows, plainest first. The first one's `broken` is the leakage."""
    logits, concepts = data.logits, data.concepts
    if concepts is None or (data.stand_in is not None and not data.stand_in.trusted):
        return []
    reference = spread(np.arange(len(logits)), REFERENCE_ROWS)
    absent, present = _typical_logits(data, reference)

    def typical(rows: Int[np.ndarray, " m"]) -> Corrected:
        values = np.where(concepts[rows] > 0.5, present, absent)
        return np.where(np.isnan(concepts[rows]), logits[rows], values), np.ones(len(rows), bool)

    def misread_only(rows: Int[np.ndarray, " m"]) -> Corrected:
        corrected, applies = typical(rows)
        return np.where(misread(data, rows), corrected, logits[rows]), applies

    correct = spread(np.flatnonzero(~data.is_error), REFERENCE_ROWS // 2)
    # A row that was right through a lucky misreading breaks under any correction, and shows no leak.
    correct = correct[
        is_right(data, correct, logits[correct]) & is_right(data, correct, misread_only(correct)[0])
    ]

    def measured(
        name: str, apply: Callable[[Int[np.ndarray, " m"]], Corrected], complete: bool
    ) -> Correction:
        corrected, applies = apply(correct)
        wrong = ~is_right(data, correct, corrected)
        broken = float(wrong[applies].sum() / max(applies.sum(), 1))
        # A head on hard values sees exactly the annotations, so nothing can leak.
        trusted = data.head.inputs == "hard" or bool(applies.any() and broken <= MOST_BROKEN)
        return Correction(name, apply, complete, broken, trusted)

    corrections = [measured("typical", typical, complete=True)]
    if data.head.inputs != "hard":
        corrections.append(measured("peers", _Peers(data).correct, complete=True))
        corrections.append(measured("misread", misread_only, complete=False))
    return corrections
