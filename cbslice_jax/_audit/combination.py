"""How often the combination of concepts behind a slice occurs."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cbslice_jax._core.rules.rules import Rules, as_facts
from cbslice_jax._inputs.predicting import spread

SHARED = 0.9
MAX_TERMS = 5
SAMPLED_ROWS = 4096


class Combination(NamedTuple):
    """`same_label` counts the rows with this combination that have the slice's label."""

    terms: tuple[tuple[int, bool], ...]
    rows: int
    same_label: int
    training_rows: int | None


def find_combination(
    rule: Rules,
    label: int,
    members: Int[np.ndarray, " m"],
    concepts: Int[np.ndarray, "n k"],
    labels: Int[np.ndarray, " n"],
    training_concepts: Float[np.ndarray, "t k"] | None,
) -> Combination | None:
    """The rule's terms, with the rarest concepts that nearly all members have in place of its label."""
    terms = {fact: holds for fact, holds in rule.terms() if fact < concepts.shape[1]}
    shared = np.flatnonzero((concepts[spread(members, SAMPLED_ROWS)] > 0.5).mean(axis=0) >= SHARED)
    frequency = (concepts[spread(np.arange(len(concepts)), SAMPLED_ROWS)][:, shared] > 0.5).mean(axis=0)
    for concept in shared[np.argsort(frequency, kind="stable")].tolist():
        if len(terms) < MAX_TERMS:
            terms.setdefault(concept, True)
    if not terms:
        return None
    ordered = tuple(sorted(terms.items(), key=lambda term: (not term[1], term[0])))
    combined = Rules.one(-1, ordered)
    # One term leaves few rows to read the others in.
    rows = np.flatnonzero(concepts[:, ordered[0][0]] == ordered[0][1])
    matches, in_training = rows[combined.matches(concepts[rows], labels[rows])[:, 0]], None
    if (training := training_concepts) is not None:
        in_training = int(combined.matches(as_facts(training), np.zeros(len(training), int)).sum())
    return Combination(ordered, len(matches), int((labels[matches] == label).sum()), in_training)
