"""Counts every row of a comparison: by slice, by class, and one by one."""

import numpy as np
from jaxtyping import Bool, Int

from cbslice_jax._report.changes import Changes
from cbslice_jax._report.findings import Entry
from cbslice_jax._report.storage.saved import Contents

Flags = Bool[np.ndarray, " n"]


def _kinds(was_error: Flags, is_error: Flags) -> dict[str, Flags]:
    return {
        "rows": np.ones_like(is_error),
        "errors_before": was_error,
        "errors_after": is_error,
        "fixed": was_error & ~is_error,
        "broken": is_error & ~was_error,
    }


def counts(rows: Flags, was_error: Flags, is_error: Flags) -> Entry:
    return {name: int(flags.sum()) for name, flags in _kinds(was_error[rows], is_error[rows]).items()}


def by_class(before: Contents, is_error: Flags) -> list[Entry]:
    """The classes with errors under either model, those that lost most first."""
    names, record = before.findings["class_names"], before.record
    totals = {
        name: np.bincount(record.labels[flags], minlength=len(names))
        for name, flags in _kinds(record.is_error, is_error).items()
    }
    order = np.lexsort((-totals["errors_after"], totals["fixed"] - totals["broken"]))
    return [
        {"label": names[label]} | {name: int(each[label]) for name, each in totals.items()}
        for label in order
        if totals["errors_before"][label] or totals["errors_after"][label]
    ]


def changes_of(
    before: Contents,
    after: Contents | None,
    predictions: Int[np.ndarray, " n"],
    groups: list[Flags],
    names: list[str],
) -> Changes:
    """A later prediction of −1 is a class that only the later model has a name for."""
    record, classes = before.record, np.array(before.findings["class_names"], object)
    is_error = predictions != record.labels
    rows = np.flatnonzero(record.is_error | is_error)
    rows = rows[np.lexsort((is_error[rows], record.is_error[rows]))]
    later = classes[predictions[rows]]
    if after is not None:
        own = np.array(after.findings["class_names"], object)[after.record.predictions[rows]]
        later = np.where(predictions[rows] < 0, own, later)
    return Changes(
        rows=rows,
        ids=None if record.ids is None else record.ids[rows],
        labels=classes[record.labels[rows]],
        before=classes[record.predictions[rows]],
        after=later,
        groups=np.stack([each[rows] for each in groups], 1),
        names=names,
    )
