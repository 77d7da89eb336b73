"""What a report keeps of each row."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64


class Outcome(NamedTuple):
    """What became of each row."""

    assignment: Int[np.ndarray, " rows"]
    confidence: Float[np.ndarray, " rows"]
    labels: Int[np.ndarray, " rows"]
    predictions: Int[np.ndarray, " rows"]

    @property
    def is_error(self) -> Bool[np.ndarray, " rows"]:
        return self.labels != self.predictions


class Known(NamedTuple):
    """What is known of each row besides its label.

    Attributes:
      facts: what rules read; see `as_facts`.
      subjects: a number that rows share unless they are independent evidence.
      named_subjects: the same by the user's word alone, without the rows that merely look like copies.
      digests: hashes of the model's outputs.
      regions: which slices cover each row. Before format 3, patterns had no regions.
    """

    facts: Int[np.ndarray, "rows facts"]
    subjects: Int[np.ndarray, " rows"]
    ids: np.ndarray | None
    named_subjects: Int[np.ndarray, " rows"]
    digests: UInt64[np.ndarray, " rows"] | None
    regions: Bool[np.ndarray, "rows slices"] | None


def own_regions(outcome: Outcome, known: Known | None, slices: int) -> Bool[np.ndarray, "rows slices"]:
    """The patterns' rows among the audit's own. One without a region has its members."""
    if known is None or known.regions is None:
        return outcome.assignment[:, None] == np.arange(slices)
    return known.regions


def require(known: Known | None) -> Known:
    if known is None:
        raise ValueError("This report has format 1, which keeps no annotations: run the audit again.")
    return known
