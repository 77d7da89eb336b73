"""Whether a fix worked: `compare` for two models, and `repair` for a refitted head."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from cbslice_jax.auditing.comparing import compare_outcomes
from cbslice_jax.auditing.forward import predict, spread
from cbslice_jax.auditing.outcome import require
from cbslice_jax.auditing.pairing import Audited, aligned
from cbslice_jax.auditing.programs import run_program
from cbslice_jax.auditor import audit_data
from cbslice_jax.core.heads import BaseHead, Head, LinearHead, MLPHead
from cbslice_jax.core.refit import NO_ROWS, fit_last_layer, refittable
from cbslice_jax.core.support.padding import pad_rows, padded_size
from cbslice_jax.io.heads import head_file
from cbslice_jax.report.comparison import Comparison
from cbslice_jax.report.report import SLICE_WEIGHT, Report

FOLDS = 5
MOST_FITTED = 2**16


def _audited(report: Report) -> Audited:
    if not isinstance(report, Report):
        raise ValueError(
            f"compare takes two Reports, not a {type(report).__name__}: call audit or load first."
        )
    contents = report._contents
    return Audited(contents.findings, contents.outcome, require(contents.known))


def compare(before: Report, after: Report) -> Comparison:
    """What changed between two models on the same rows: each known slice, and any new failure.

    Rows are matched by id where both reports have ids, and else by position. The concepts may differ.
    If the models are equally good, the chance of any verdict but "unclear" is at most 5%.

    Raises:
      ValueError: if the rows cannot be paired, or differ in their labels, annotations or metadata.
    """
    first = _audited(before)
    second = aligned(first, _audited(after))
    numbers = np.full(second.sizes.classes, -1)
    numbers[second.outcome.labels] = first.outcome.labels
    return Comparison(
        compare_outcomes(first, numbers[second.outcome.predictions], second.outcome.is_error, second)
    )


class Repair(NamedTuple):
    """The `head` refitted to all rows, its cross-validated `comparison`, and the old model's `report`."""

    head: LinearHead | MLPHead
    comparison: Comparison
    report: Report


def repair(
    key: PRNGKeyArray,
    head: BaseHead | None,
    concept_logits: Any,
    concepts: Any,
    labels: Any,
    *,
    weight: float = SLICE_WEIGHT,
    **arguments: Any,
) -> Repair:
    """Refits a head's last layer with the rows of confirmed slices weighted up, and measures the gain.

    The comparison is cross-validated: each row is predicted by a refit that saw none of its subject's rows.

    Args:
      key, head, concept_logits, concepts, labels, arguments: as for `audit`.
      weight: how many ordinary rows one in a failing slice counts for.

    Raises:
      ValueError: for bad input, or if a class has no rows.
    """
    report, data = audit_data(key, head, concept_logits, concepts, labels, **arguments)
    audited = data.head
    if isinstance(audited, Head) and isinstance(head, Head):  # The audit's frozen copy hides its layers.
        audited = dataclasses.replace(audited, function=head.function)
    old = refittable(audited)
    present, firsts = np.unique(data.labels, return_index=True)
    if absent := sorted(set(range(len(data.classes.names))) - set(present.tolist())):
        raise ValueError(f"The class {data.classes.names[absent[0]]!r} {NO_ROWS}")
    weights = report.training_weights(weight=weight)
    rows = np.union1d(spread(np.arange(len(data.labels)), MOST_FITTED - len(firsts)), firsts)
    folds = np.random.default_rng(0).permutation(data.subjects.max() + 1)[data.subjects] % FOLDS
    size = padded_size(len(rows))
    fitted = jax.device_put(pad_rows((data.logits[rows], data.labels[rows]), size))

    def refit(left_out: int) -> LinearHead | MLPHead:
        own = np.pad((weights * (folds != left_out))[rows], (0, size - len(rows)))
        return jax.device_get(run_program({fit_last_layer: True}, old, *fitted, own))

    predictions = np.empty_like(data.predictions)
    for fold in range(FOLDS):
        predictions[folds == fold] = predict(refit(fold), data.logits[folds == fold])
    findings = compare_outcomes(_audited(report), predictions, predictions != data.labels, None)
    findings["repair"] = {
        "weight": weight,
        "weighted_rows": int((weights != 1).sum()),
        "folds": FOLDS,
        "from_stand_in": data.stand_in is not None,
    }
    new = refit(-1)
    return Repair(
        new,
        Comparison(findings, {"head.npz": head_file(new, data.concept_names, data.classes.names)}),
        report,
    )
