"""Whether a change to a model worked."""

import numpy as np

from cbslice_jax._audit.pairing import aligned
from cbslice_jax._audit.verdicts import compare_outcomes
from cbslice_jax._report.comparison import Comparison
from cbslice_jax._report.report import Report


def compare(before: Report, after: Report) -> Comparison:
    """What changed between two models on the same rows: each known slice, and any new failure.

    Rows are matched by id where both reports have ids, and else by position. The concepts may differ.
    If the models are equally good, the chance of any verdict but "unclear" is at most 5%.

    Raises:
      ValueError: if the rows cannot be paired, or differ in their labels, annotations or metadata.
    """
    for report in (before, after):
        if not isinstance(report, Report):
            raise ValueError(
                f"compare takes two Reports, not a {type(report).__name__}: call audit or load first."
            )
    first = before._contents
    second = aligned(first, after._contents)
    # A class that is never a label goes by its name.
    places = {name: place for place, name in enumerate(first.findings["class_names"])}
    numbers = np.array([places.get(name, -1) for name in second.findings["class_names"]])
    numbers[np.isin(numbers, first.record.labels)] = -1
    numbers[second.record.labels] = first.record.labels
    predictions = numbers[second.record.predictions]
    findings, changes = compare_outcomes(first, predictions, second.record.is_error, second)
    return Comparison(findings, changes=changes, before=first)
