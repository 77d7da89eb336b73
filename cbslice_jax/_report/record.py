"""What a report keeps of each row."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from cbslice_jax._core.rules.rules import Rules


class Record(NamedTuple):
    """What is known of each row, and what became of it.

    Attributes:
      covered: which slices' definitions it meets.
      facts: what rules read; see `as_facts`. A report of format 1 has none.
      subjects: a number that rows share unless they are independent evidence.
      named_subjects: the same by the user's word alone, without the rows that merely look like copies.
      digests: hashes of the model's outputs.
    """

    assignment: Int[np.ndarray, " rows"]
    confidence: Float[np.ndarray, " rows"]
    labels: Int[np.ndarray, " rows"]
    predictions: Int[np.ndarray, " rows"]
    covered: Bool[np.ndarray, "rows slices"]
    facts: Int[np.ndarray, "rows facts"] | None
    subjects: Int[np.ndarray, " rows"]
    named_subjects: Int[np.ndarray, " rows"]
    ids: np.ndarray | None
    digests: UInt64[np.ndarray, " rows"] | None

    @property
    def is_error(self) -> Bool[np.ndarray, " rows"]:
        return self.labels != self.predictions

    @property
    def known_facts(self) -> Int[np.ndarray, "rows facts"]:
        if self.facts is None:
            raise ValueError("This report has format 1, which keeps no annotations: run the audit again.")
        return self.facts

    def shown_errors(self, rank: int) -> Int[np.ndarray, " members"]:
        """A slice's members. A rule whose errors are all in other slices is described by those errors."""
        members = np.flatnonzero(self.assignment == rank)
        return members if len(members) else np.flatnonzero(self.covered[:, rank] & self.is_error)

    def meets(self, rule: Rules) -> Bool[np.ndarray, " rows"]:
        return rule.matches(self.known_facts, self.labels)[:, 0]
