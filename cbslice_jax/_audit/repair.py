"""Refits a head to mend its failing slices, and measures the gain on rows that the refit did not see."""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from cbslice_jax._audit.audit import report_on
from cbslice_jax._audit.progress import Progress
from cbslice_jax._audit.verdicts import compare_outcomes
from cbslice_jax._core.config import Config, Recipe
from cbslice_jax._core.heads.base import BaseHead
from cbslice_jax._core.heads.dense import LinearHead, MLPHead
from cbslice_jax._core.heads.wrapped import Head
from cbslice_jax._core.refit import NO_ROWS, STEPS, fit_last_layer, refittable
from cbslice_jax._core.support.padding import pad_rows, padded_size
from cbslice_jax._inputs.arguments import check_arguments
from cbslice_jax._inputs.dataset import Dataset
from cbslice_jax._inputs.files.heads import head_file
from cbslice_jax._inputs.predicting import predict, spread
from cbslice_jax._inputs.stand_in import StandInHead
from cbslice_jax._report.comparison import Comparison
from cbslice_jax._report.report import Report

Favour = Literal["overall", "worst"]
Errors = Bool[np.ndarray, "candidates rows"]

FOLDS = 5
WEIGHTS = {"overall": (1.0, 3.0, 9.0), "worst": (1.0, 3.0, 9.0, 27.0)}
MOST_FITTED = 2**16
BUDGET = 4 * 10**10
"""Bounds rows × weights × steps of one refit. Past it, rows are sampled, and then steps are fewer."""
ROWS_A_CLASS, FEWEST_STEPS = 4, 15


class Repair(NamedTuple):
    """The new `head`, its cross-validated `comparison` with the old one, and the old model's `report`."""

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
    weight: float | None = None,
    favour: Favour = "overall",
    config: Config | Recipe = Config(),  # noqa: B008
    optimizer: optax.GradientTransformation | None = None,
    progress: bool | None = None,
    **arguments: Any,
) -> Repair:
    """Refits a head's last layer with the rows of confirmed slices weighted up, and measures the gain.

    The weight is chosen by cross-validation, and the head is left as it is if no refit is better. Each row
    is scored by a refit that saw none of its subject's rows, with a weight that other rows chose.

    Args:
      key, head, concept_logits, concepts, labels, config, optimizer, progress, arguments: as for `audit`.
      weight: how many ordinary rows one in a failing slice counts for, if it is not to be chosen.
      favour: "overall" accepts no loss of accuracy. "worst" mends the worst slice, whatever that costs.

    Raises:
      ValueError: for bad input, or if a class has no rows.
    """
    if favour not in WEIGHTS:
        raise ValueError(f"favour must be 'overall' or 'worst', not {favour!r}.")
    if concept_logits is None:
        raise ValueError("repair refits the head of a model with concepts: give their logits.")
    checked = check_arguments(head, concept_logits, concepts, labels, **arguments)
    data, old = checked.data, _last_layer(checked.data, head)
    report = report_on(key, checked, config, optimizer, Progress(concept_logits, progress))
    record, refits = report._contents.record, _Refits(old, data, report)
    folds = np.random.default_rng(0).permutation(record.subjects.max() + 1)[record.subjects] % FOLDS

    # `None` is the candidate that changes nothing.
    weights = [None, *WEIGHTS[favour]] if weight is None else [weight]
    predictions = np.stack([refits.predicted(each, folds) for each in weights])
    slices = record.covered[:, [found["rank"] for found in report.to_dict()["slices"] if _is_mendable(found)]]
    chosen, scored = _choose_honestly(predictions, record.labels, slices, folds, favour)
    if weight is None and favour == "overall" and (scored != record.labels).sum() > data.is_error.sum():
        chosen = 0
    if weights[chosen] is None:
        scored = record.predictions

    findings, changes = compare_outcomes(report._contents, scored, scored != record.labels, None)
    findings["name_after"] = findings["name_before"] and "the same, with the repaired head"
    findings["repair"] = {
        "weight": weights[chosen],
        "tried": weights[1:],
        "favour": favour,
        "weighted_rows": int((report.training_weights(weight=weights[chosen] or 1) != 1).sum()),
        "folds": FOLDS,
        "from_stand_in": data.stand_in is not None,
    }
    new = refits.fitted(weights[chosen], np.ones(len(folds), bool))
    files = {"head.npz": head_file(new, data.concept_names, data.classes.names)}
    return Repair(new, Comparison(findings, files, changes, report._contents), report)


def _is_mendable(found: Any) -> bool:
    return found["confirmed"] and found["cause"] != "labels"


def _last_layer(data: Dataset, given: BaseHead | None) -> LinearHead | MLPHead:
    audited = data.head.plain() if isinstance(data.head, StandInHead) else data.head
    if isinstance(audited, Head) and isinstance(given, Head):  # The audit's frozen copy hides its layers.
        audited = dataclasses.replace(audited, function=given.function)
    head = refittable(audited)
    if not (sizes := np.bincount(data.rows.labels, minlength=len(data.classes.names))).all():
        raise ValueError(f"The class {data.classes.names[sizes.argmin()]!r} {NO_ROWS}")
    return head


class _Refits:
    """Refits of one head to one sample of the rows, which share a compiled program."""

    def __init__(self, head: LinearHead | MLPHead, data: Dataset, report: Report) -> None:
        self.head, self.rows, self.report = head, data.rows, report
        firsts, size = np.unique(data.rows.labels, return_index=True)[1], np.size(head.weight)
        most = min(MOST_FITTED, max(BUDGET // (STEPS * size), ROWS_A_CLASS * len(firsts)))
        self.sample = np.union1d(spread(np.arange(len(data.is_error)), most - len(firsts)), firsts)
        self.size = padded_size(len(self.sample))
        self.steps = int(np.clip(BUDGET // (self.size * size), FEWEST_STEPS, STEPS))
        arrays = data.rows.logits[self.sample], data.rows.labels[self.sample]
        self.arrays = jax.device_put(pad_rows(arrays, self.size))

    def fitted(self, weight: float | None, among: Bool[np.ndarray, " rows"]) -> LinearHead | MLPHead:
        if weight is None:
            return self.head
        weights = (self.report.training_weights(weight=weight) * among)[self.sample]
        weights = np.pad(weights, (0, self.size - len(weights)))
        return jax.device_get(fit_last_layer(self.head, *self.arrays, weights, steps=self.steps))

    def predicted(self, weight: float | None, folds: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
        """Each row's class by the refit that left out its fold."""
        predictions = self.rows.predictions.copy()
        for fold in range(0 if weight is None else FOLDS):
            is_held_out = folds == fold
            predictions[is_held_out] = predict(
                self.fitted(weight, ~is_held_out), self.rows.logits[is_held_out]
            )
        return predictions


def _choose_honestly(
    predictions: Int[np.ndarray, "candidates rows"],
    labels: Int[np.ndarray, " rows"],
    slices: Bool[np.ndarray, "rows slices"],
    folds: Int[np.ndarray, " rows"],
    favour: Favour,
) -> tuple[int, Int[np.ndarray, " rows"]]:
    """The best candidate, and each row's prediction by the candidate that the other folds choose."""
    errors = predictions != labels
    by_fold = [_choose(errors[:, folds != fold], slices[folds != fold], favour) for fold in range(FOLDS)]
    return _choose(errors, slices, favour), predictions[np.take(by_fold, folds), np.arange(len(folds))]


def _choose(errors: Errors, slices: Bool[np.ndarray, "rows slices"], favour: Favour) -> int:
    """Candidate 0 stands unless another beats it."""
    rates: Float[np.ndarray, "candidates slices"] = np.float32(errors) @ slices / slices.sum(0).clip(1)
    if favour == "worst":
        return int(np.lexsort((errors.sum(1), rates.max(1, initial=0)))[0])

    def lead(rival: int) -> Float[np.ndarray, " candidates"]:
        """Each candidate's gain over the rival, in standard errors."""
        return (errors[rival].sum() - errors.sum(1)) / np.sqrt((errors != errors[rival]).sum(1).clip(1))

    # Of the clear gains that are about as good as the best, take the one that does most for the slices.
    is_good = (lead(0) >= 1) & (lead(int(errors.sum(1).argmin())) >= -1)
    return int(np.where(is_good, rates.sum(1), np.inf).argmin())
