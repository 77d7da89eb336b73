"""Pairs the rows of two audits, and checks the pairs against all that both know of a row."""

import numpy as np
from jaxtyping import Bool, Int

from cbslice_jax._inputs.measures import IMAGE_MEASURES
from cbslice_jax._inputs.predicting import take_rows
from cbslice_jax._inputs.subjects import first_alike, joined
from cbslice_jax._inputs.values import numbered_concepts
from cbslice_jax._report.record import Record
from cbslice_jax._report.storage.saved import Contents

SAME_ORDER = "Give both the same rows, in the same order or with a distinct id for each."


def aligned(before: Contents, after: Contents) -> Contents:
    """`after`, with its rows in the order of `before`'s. Raises if anything shows that they are others."""
    after = after._replace(record=take_rows(after.record, _order(before, after)))
    _check_labels(before, after)
    _check_facts(before, after)
    _check_outputs(before.record, after.record)
    return after


def shared_subjects(before: Record, after: Record) -> Int[np.ndarray, " n"]:
    """Rows are linked if either side names one subject for them, or if both sides take them for copies."""
    on_both_sides = first_alike(before.subjects * np.int64(len(after.subjects)) + after.subjects)
    return joined([on_both_sides, first_alike(before.named_subjects), first_alike(after.named_subjects)])


def _order(before: Contents, after: Contents) -> Int[np.ndarray, " n"]:
    first, second = before.record.ids, after.record.ids
    length, other_length = len(before.record.labels), len(after.record.labels)
    order = np.arange(length)
    if first is not None and second is not None and not np.array_equal(first, second):
        if lone := sorted(set(first.tolist()) ^ set(second.tolist())):
            raise ValueError(
                f"{len(lone):,} ids, such as {lone[0]!r:.80}, have a row for only one model: "
                "give both the same rows."
            )
        if length == other_length:
            if (repeats := first_alike(first) != order).any():
                raise ValueError(
                    f"The rows are in different orders, and the id {first[repeats.argmax()]!r:.80} names "
                    f"several, so they cannot be paired. {SAME_ORDER} Give a shared id as the subject."
                )
            order[np.argsort(first, kind="stable")] = np.argsort(second, kind="stable")
    if length != other_length:
        raise ValueError(
            f"One model has {length:,} rows and the other {other_length:,}: give both the same rows."
        )
    return order


def _refuse(what: str, differs: Bool[np.ndarray, " n"]) -> None:
    if differs.any():
        raise ValueError(
            f"The two models' {what} differ in {differs.sum():,} rows, such as row {differs.argmax()}. "
            + SAME_ORDER
        )


def _check_labels(before: Contents, after: Contents) -> None:
    names, own = before.findings["class_names"], after.findings["class_names"]
    if set(names) & set(own) in (set(names), set(own)):
        meaning = np.array([names.index(name) if name in names else -1 for name in own])
    else:  # One has indices where the other has names, so a class's first row says which it is.
        meaning = np.full(len(own), -1)
        meaning[after.record.labels[::-1]] = before.record.labels[::-1]
    _refuse("labels", meaning[after.record.labels] != before.record.labels)


def _columns(audited: Contents) -> dict[str, Int[np.ndarray, " n"]]:
    """The facts by name. Measures are left out, since a fix may well change the images or texts."""
    concepts, tests = audited.findings["concept_names"], audited.findings["metadata_tests"]
    names = [f"annotations of {name!r}" for name in concepts]
    names += [
        "" if test["column"] in (*IMAGE_MEASURES, "length") else f"metadata ({test['holds']})"
        for test in tests
    ]
    return {name: column for name, column in zip(names, audited.record.known_facts.T, strict=True) if name}


def _check_facts(before: Contents, after: Contents) -> None:
    if np.array_equal(before.record.known_facts, after.record.known_facts):
        return
    first, second = _columns(before), _columns(after)
    unnamed = {
        f"annotations of {name!r}" for name in numbered_concepts(len(before.findings["concept_names"]))
    }
    for name in [name for name in first if name in second]:
        own, other = first[name], second[name]
        differs = (own != other) & (own >= 0) & (other >= 0)
        if name in unnamed and differs.any():
            # The number may stand for another concept, unless only the order of its values has changed.
            is_shuffled = np.array_equal(np.bincount(own + 1), np.bincount(other + 1))
            if not is_shuffled or any(np.array_equal(own, column) for column in second.values()):
                continue
        _refuse(name, differs)


def _check_outputs(before: Record, after: Record) -> None:
    """Refuses subjects that are the same but for their rows, and outputs that have only moved."""
    first, second = (first_alike(each.named_subjects) for each in (before, after))
    sizes = [np.sort(np.bincount(each, minlength=len(each))) for each in (first, second)]
    if np.array_equal(sizes[0], sizes[1]):
        _refuse("subjects", first != second)
    if before.digests is None or after.digests is None:
        return
    differs = before.digests != after.digests
    own, other = before.digests[differs], after.digests[differs]
    # Coarse outputs recur by chance, so a part counts only by those that occur once.
    values, counts = np.unique(own, return_counts=True)
    moved = np.isin(values[counts == 1], other).sum()
    if 2 * moved > max(len(own), 40) or (len(own) > 20 and np.array_equal(np.sort(own), np.sort(other))):
        raise ValueError(f"The two models have the same outputs, but on different rows. {SAME_ORDER}")
