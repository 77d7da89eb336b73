"""Refits a head to mend its failing slices, and measures the gain on rows that the refit did not see."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from cbslice_jax._audit.audit import report_on
from cbslice_jax._audit.progress import Progress
from cbslice_jax._audit.verdicts import compare_outcomes
from cbslice_jax._core.config import Config, Recipe
from cbslice_jax._core.heads.base import BaseHead
from cbslice_jax._core.heads.dense import LinearHead, MLPHead
from cbslice_jax._core.heads.wrapped import Head
from cbslice_jax._core.refit import NO_ROWS, fit_last_layer, refittable
from cbslice_jax._core.support.padding import pad_rows, padded_size
from cbslice_jax._inputs.arguments import check_arguments
from cbslice_jax._inputs.files.heads import head_file
from cbslice_jax._inputs.predicting import predict, spread
from cbslice_jax._inputs.stand_in import StandInHead
from cbslice_jax._report.comparison import Comparison
from cbslice_jax._report.report import SLICE_WEIGHT, Report

FOLDS = 5
MOST_FITTED = 2**16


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
    config: Config | Recipe = Config(),  # noqa: B008
    optimizer: optax.GradientTransformation | None = None,
    progress: bool | None = None,
    **arguments: Any,
) -> Repair:
    """Refits a head's last layer with the rows of confirmed slices weighted up, and measures the gain.

    The comparison is cross-validated: each row is predicted by a refit that saw none of its subject's rows.

    Args:
      key, head, concept_logits, concepts, labels, config, optimizer, progress, arguments: as for `audit`.
      weight: how many ordinary rows one in a failing slice counts for.

    Raises:
      ValueError: for bad input, or if a class has no rows.
    """
    checked = check_arguments(head, concept_logits, concepts, labels, **arguments)
    report = report_on(key, checked, config, optimizer, Progress(concept_logits, progress))
    data, audited, subjects = checked.data, checked.data.head, report._contents.record.subjects
    if isinstance(audited, StandInHead):
        audited = audited.plain()
    if isinstance(audited, Head) and isinstance(head, Head):  # The audit's frozen copy hides its layers.
        audited = dataclasses.replace(audited, function=head.function)
    old = refittable(audited)
    present, firsts = np.unique(data.rows.labels, return_index=True)
    if absent := sorted(set(range(len(data.classes.names))) - set(present.tolist())):
        raise ValueError(f"The class {data.classes.names[absent[0]]!r} {NO_ROWS}")
    weights = report.training_weights(weight=weight)
    rows = np.union1d(spread(np.arange(len(data.rows.labels)), MOST_FITTED - len(firsts)), firsts)
    folds = np.random.default_rng(0).permutation(subjects.max() + 1)[subjects] % FOLDS
    size = padded_size(len(rows))
    fitted = jax.device_put(pad_rows((data.rows.logits[rows], data.rows.labels[rows]), size))

    def refit(left_out: int) -> LinearHead | MLPHead:
        own = np.pad((weights * (folds != left_out))[rows], (0, size - len(rows)))
        return jax.device_get(fit_last_layer(old, *fitted, own))

    predictions = np.empty_like(data.rows.predictions)
    for fold in range(FOLDS):
        predictions[folds == fold] = predict(refit(fold), data.rows.logits[folds == fold])
    findings = compare_outcomes(report._contents, predictions, predictions != data.rows.labels, None)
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
