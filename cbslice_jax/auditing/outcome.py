"""What a report keeps of each row."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int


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
    """What is known of each row besides its label. `facts` are what rules read; see `as_facts`."""

    facts: Int[np.ndarray, "rows facts"]
    subjects: Int[np.ndarray, " rows"]
    ids: np.ndarray | None


def require(known: Known | None) -> Known:
    if known is None:
        raise ValueError("This report has format 1, which keeps no annotations: run the audit again.")
    return known
