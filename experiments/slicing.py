"""What every method returns, and its three scores."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

import cbslice_jax as cb
from experiments.case import Case

METRICS = ["P@10", "MGF", "F1@10"]


class Slicing(NamedTuple):
    """One entry per misclassified row."""

    assignment: Int[np.ndarray, " errors"]  # the slice's rank, or -1
    confidence: Float[np.ndarray, " errors"]

    @classmethod
    def from_clusters(
        cls,
        clusters: Int[np.ndarray, " rows"],
        confidence: Float[np.ndarray, " rows"],
        errors: Bool[np.ndarray, " rows"],
    ) -> Self:
        """Ranks a partition that has no order of its own, by each part's errors times its error rate."""
        failures = np.bincount(clusters, errors)
        order = np.argsort(-(failures**2) / np.bincount(clusters).clip(1), kind="stable")
        return cls(np.argsort(order)[clusters[errors]], confidence[errors])

    @classmethod
    def from_overlapping(
        cls, members: Bool[np.ndarray, "errors slices"], scores: Float[np.ndarray, "errors slices"]
    ) -> Self:
        """Gives each row to the first slice that holds it. A slice that is left empty takes no rank."""
        first, held = members.argmax(axis=1), members.any(axis=1)
        ranks = np.searchsorted(np.unique(first[held]), first)
        return cls(np.where(held, ranks, -1), scores[np.arange(len(first)), first])


# A baseline's search: each of its settings, in words, with the result.
Search = Iterator[tuple[str, Slicing]]


def row_choices(errors: Bool[np.ndarray, " rows"]) -> Sequence[tuple[str, Bool[np.ndarray, " rows"]]]:
    """A clustering may do better on all rows, as published, or on the errors alone, so both are tried."""
    return ("all rows", np.ones_like(errors)), ("errors", errors)


def score(case: Case, slicing: Slicing) -> dict[str, float]:
    """Each metric's mean over the known groups. A fixed shuffle breaks ties in confidence."""
    groups, count = case.groups[case.outputs.errors], len(case.group_names)
    shuffle = np.random.default_rng(0).permutation(len(groups))
    # Rows in no slice and no group change no score, and let cases share compiled programs.
    assignment, confidence, groups = (
        np.pad(column[shuffle], (0, -len(groups) % 2048), constant_values=-1) for column in (*slicing, groups)
    )
    scores = (
        cb.precision_at_k(assignment, confidence, groups, count),
        cb.matched_group_frequency(assignment, confidence, groups, count),
        cb.f1_at_k(assignment, groups, count),
    )
    return {name: float(np.mean(np.asarray(values))) for name, values in zip(METRICS, scores, strict=True)}
