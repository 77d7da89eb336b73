"""Checks the arguments of an audit against each other, and gathers them."""

import dataclasses
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from cbslice_jax._core.heads.absent import NoHead
from cbslice_jax._core.heads.base import BaseHead, Inputs
from cbslice_jax._core.heads.callables import copy_arrays, freeze
from cbslice_jax._core.heads.dense import LinearHead, MLPHead
from cbslice_jax._core.heads.kinds import check_groups
from cbslice_jax._core.heads.wrapped import Head
from cbslice_jax._core.interventions import SPAN_ROWS
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.rules.rules import as_facts
from cbslice_jax._core.support.shapes import check_context, one_row
from cbslice_jax._inputs import values
from cbslice_jax._inputs.agreement import check_agreement
from cbslice_jax._inputs.classes import (
    ClassColumn,
    Classes,
    check_class_count,
    check_not_shifted,
    check_order,
    class_indices,
    find_classes,
    read_column,
)
from cbslice_jax._inputs.frames import align_columns, align_rows, column_names, column_numbers, is_pandas
from cbslice_jax._inputs.outputs import Probabilities
from cbslice_jax._inputs.predicting import class_scores, predict, spread, take_rows
from cbslice_jax._inputs.stand_in import StandIn, fit_stand_in
from cbslice_jax._inputs.subjects import find_subjects, joined, named_subjects


class Dataset(NamedTuple):
    """Checked rows, with the head or its stand-in, and the names that go with them.

    Attributes:
      bounds: the logits that replace infinite ones.
      facts: what rules read: the annotations, and then the results of the metadata `tests`.
    """

    head: BaseHead
    rows: Rows
    is_error: Bool[np.ndarray, " n"]
    is_annotated: bool
    context: PyTree
    concept_names: list[str]
    classes: Classes
    bounds: tuple[float, float]
    stand_in: StandIn | None
    facts: Int[np.ndarray, "n facts"]
    tests: list[dict[str, Any]]


def align(head: Any, concept_names: Any, training_concepts: Any, **per_row: Any) -> dict[str, Any]:
    """The arguments, with pandas objects in the order of the logits' rows and of the concepts' names."""
    given = align_rows(**per_row)
    if concept_names is not None:
        concept_names = values.check_names(concept_names, "concept_names")
    logits = align_columns(given["concept_logits"], "concept_logits", concept_names)
    names = column_names(logits) or concept_names or column_names(given["concepts"])
    if isinstance(head, LinearHead) and is_pandas(weight := cast(Any, head.weight), "DataFrame"):
        head = dataclasses.replace(head, weight=align_columns(weight.T, "The head's weight", names).T)

    def in_order(annotations: Any, argument: str) -> Any:
        """Annotations may be named as the concepts are, or as the logits' columns."""
        is_named = concept_names is not None and set(concept_names) == set(column_names(annotations) or ())
        return align_columns(annotations, argument, concept_names if is_named else names)

    return given | {
        "head": head,
        "concept_logits": logits,
        "concept_names": concept_names or names,
        "concepts": in_order(given["concepts"], "concepts"),
        "training_concepts": in_order(training_concepts, "training_concepts"),
    }


def check_index_is_meant(data: Dataset, labels: Any, aligned: Any) -> None:
    """Logits that were given a fresh index may belong to shuffled labels by position after all."""
    if labels is not aligned and len(labels) == len(aligned) and aligned.index.is_unique:
        by_position = np.mean(
            data.rows.labels[aligned.index.get_indexer(labels.index)] == data.rows.predictions
        )
        if by_position > (by_index := 1 - data.is_error.mean()):
            raise ValueError(
                f"labels match {by_index:.0%} of the predictions by index, and {by_position:.0%} by "
                "position. Give concept_logits the same index as the other arguments."
            )


def check_concepts(concepts: Any, shape: tuple[int, ...]) -> Float[np.ndarray, "n k"] | None:
    """Annotations for logits of this shape, or `None` if none is known."""
    if concepts is None:
        return None
    checked = values.check_annotations(concepts, "concepts")
    if checked.shape != shape:
        raise ValueError(
            f"concepts has shape {checked.shape}, but concept_logits has shape {shape}: "
            "give one annotation per logit, with NaN where it is unknown."
        )
    return None if np.isnan(np.fmax.reduce(checked, axis=None)) else checked


def check_training_concepts(concepts: Any, width: int) -> Float[np.ndarray, "t k"] | None:
    if concepts is None:
        return None
    checked = values.check_annotations(concepts, "training_concepts")
    if checked.shape[1] != width:
        raise ValueError(f"training_concepts has shape {checked.shape}: give [training rows, {width}].")
    return checked


def _host_context(context: PyTree, rows: int) -> PyTree:
    context = jax.tree.map(lambda leaf: values.to_numpy(leaf, "context"), context)
    check_context(context, rows)
    return context


def _check_head(head: Any, logits: Float[np.ndarray, "n k"], context: PyTree) -> BaseHead:
    """A copy of the head as it is now, in NumPy arrays if it is linear or an MLP."""
    if not isinstance(head, BaseHead):
        raise ValueError(f"head is a {type(head).__name__}: wrap it as Head(function, inputs=...).")
    if isinstance(head, LinearHead | MLPHead):
        head = _with_numpy_weights(head)
    prepared = head.prepared(logits[:1], take_rows(context, slice(1)))
    if isinstance(prepared, Head):
        row = one_row((logits, *([] if context is None else [context])))
        prepared = dataclasses.replace(prepared, function=freeze(prepared.function, *row))
    return (
        _with_numpy_weights(prepared) if isinstance(prepared, LinearHead | MLPHead) else copy_arrays(prepared)
    )


def _with_numpy_weights(head: LinearHead | MLPHead) -> BaseHead:
    names = [
        name
        for name in ("hidden_weight", "hidden_bias", "weight", "bias", "off", "on")
        if getattr(head, name, None) is not None
    ]
    arrays: dict[str, Any] = {
        name: values.to_float32(getattr(head, name), f"head {name}").copy() for name in names
    }
    if not all(np.isfinite(arrays[name]).all() for name in names if "weight" in name):
        raise ValueError("head weight holds NaN or infinity: check the checkpoint that it came from.")
    return dataclasses.replace(head, **arrays)


def _fits(outputs: Int[np.ndarray, " n"], column: ClassColumn) -> Bool[np.ndarray, " n"]:
    """The rows whose output is the commonest of their class, and whose class the commonest of their output.

    This needs no knowledge of which output is which class.
    """
    pairs = outputs * np.int64(len(column.words)) + column.positions
    _, pair_of_row, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    fits = np.ones(len(outputs), bool)
    for side in (outputs, column.positions):
        most = np.zeros(side.max() + 1, counts.dtype)
        np.maximum.at(most, side, counts[pair_of_row])
        fits &= counts[pair_of_row] == most[side]
    return fits


def _in_column_order(
    head: BaseHead, logits: Float[np.ndarray, "n k"], context: PyTree, names: list[str], column: ClassColumn
) -> BaseHead:
    """The head for columns such as c0, c1, c10, c2, which it may take as they stand or by their numbers.

    The labels or predictions in `column` decide. Where they cannot, an order that somebody chose stands.
    """
    numbers = column_numbers(names)
    if numbers is None or numbers == sorted(numbers):
        return head
    order = np.argsort(numbers)
    by_place, by_number = (_fits(predict(head, each, context), column) for each in (logits, logits[:, order]))
    gained, lost = np.sum(by_number & ~by_place), np.sum(by_place & ~by_number)
    # Predictions leave nothing to chance. Labels need a sign test at three standard errors.
    margin = 0 if column.argument == "predictions" else 3 * np.sqrt(gained + lost)
    early = np.flatnonzero(np.diff(numbers) < 0)[0]
    disorder = f"The concept {names[early]!r} stands before {names[early + 1]!r}"
    if abs(gained - lost) < margin and names == sorted(names):
        raise ValueError(
            f"{disorder}, and the labels do not show whether the head takes the concepts in this order or "
            "by their numbers. Give predictions, or sort the columns and the weights by number."
        )
    if gained - lost <= margin:
        return head
    has_only_weights = all(getattr(head, name, None) is None for name in ("concept_groups", "off", "on"))
    if has_only_weights and isinstance(head, LinearHead):
        return dataclasses.replace(head, weight=np.asarray(head.weight)[np.argsort(order)])
    if has_only_weights and isinstance(head, MLPHead):
        return dataclasses.replace(head, hidden_weight=np.asarray(head.hidden_weight)[np.argsort(order)])
    raise ValueError(
        f"{disorder}, but the head fits the {column.argument} better with the concepts in the order of "
        "their numbers. Sort the columns so."
    )


def facts_of(concepts: Float[np.ndarray, "n k"] | None, shape: tuple[int, ...]) -> Int[np.ndarray, "n k"]:
    facts = np.full(shape, -1, np.int8)
    for start in range(0, 0 if concepts is None else len(facts), 4096):  # in blocks that stay in the cache
        facts[start : start + 4096] = as_facts(cast(Any, concepts)[start : start + 4096])
    return facts


def _check_one_hot(head: BaseHead, facts: Int[np.ndarray, "n k"], names: list[str]) -> None:
    if (
        head.concept_groups
        and (crowded := head.kinds.over_group("sum", (facts == 1).view(np.int8)) > 1).any()
    ):
        row, concept = np.unravel_index(crowded.argmax(), crowded.shape)
        raise ValueError(
            f"concepts marks several values of the group of {names[concept]!r} as present at row {row}. "
            "An exclusive group has one value a row: check the groups."
        )


def _classes_without_head(
    labels: ClassColumn, given: ClassColumn | None, class_names: Any, probabilities: Probabilities | None
) -> tuple[Classes, Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
    """The classes, and each row's label and prediction. Given predictions count before probabilities."""
    if given is not None:
        classes = find_classes(labels, given, class_names, None, None)
        check_class_count(len(classes.names), "The input")
        check_not_shifted(labels.as_numbers(), given.as_numbers())
        return classes, class_indices(labels, classes), class_indices(given, classes)
    if probabilities is None:
        raise ValueError(
            "There is neither a head nor predictions: give at least one of them, or probabilities."
        )
    predictions = probabilities.likeliest
    classes = find_classes(labels, None, class_names, predictions, probabilities.classes)
    indices = class_indices(labels, classes, predictions)
    if np.array_equal(labels.as_numbers(), indices):
        check_not_shifted(indices, predictions)
    check_order(indices, predictions, classes.names, labels.numbers is None)
    return classes, indices, predictions


def check_plain_dataset(
    labels: Any,
    predictions: Any,
    class_names: Any,
    probabilities: Probabilities | None,
    embeddings: np.ndarray | None,
    subjects: Any,
) -> Dataset:
    """The rows of a classifier without concepts. Their one logit is how sure it is, if that is known."""
    rows = len(labels)
    given = None if predictions is None else read_column(predictions, "predictions", rows)
    label_column = read_column(labels, "labels", rows)
    classes, labels, predictions = _classes_without_head(label_column, given, class_names, probabilities)
    margins = np.zeros((rows, 1), np.float32) if probabilities is None else probabilities.margins[:, None]
    owners = (
        joined([named_subjects(subjects, rows)])
        if embeddings is None
        else find_subjects(subjects, embeddings, None)
    )
    return Dataset(
        head=NoHead(max(len(classes.names), 2), inputs="logits"),
        rows=Rows(
            margins, np.full_like(margins, np.nan), labels, predictions, subjects=owners.astype(np.int32)
        ),
        is_error=labels != predictions,
        is_annotated=False,
        context=None,
        concept_names=[],
        classes=classes,
        bounds=(0.0, 0.0),
        stand_in=None,
        facts=np.empty((rows, 0), np.int8),
        tests=[],
    )


def check_dataset(
    head: BaseHead | None,
    concept_logits: Any,
    concepts: Any,
    labels: Any,
    *,
    predictions: Any = None,
    concept_names: Any = None,
    class_names: Any = None,
    context: PyTree = None,
    stand_in_inputs: Inputs | None = None,
    subjects: Any = None,
    concept_groups: Any = None,
    probabilities: Probabilities | None = None,
) -> Dataset:
    are_scores = getattr(head, "inputs", stand_in_inputs) == "scores"
    logits, saturated, bounds = values.bound_logits(
        values.check_logits(concept_logits, are_scores), None, are_scores
    )
    rows, width = logits.shape
    concepts = check_concepts(concepts, logits.shape)
    if concept_names is None:
        concept_names = values.numbered_concepts(width)
    concept_names = values.check_names(concept_names, "concept_names", width)
    label_column = read_column(labels, "labels", rows)
    given = None if predictions is None else read_column(predictions, "predictions", rows)

    stand_in, groups = None, check_groups(concept_groups)
    if groups and len(groups) != width:
        raise ValueError(f"concept_groups has {len(groups)} entries: give one for each of {width} concepts.")
    if head is not None:
        context = _host_context(context, rows)
        head = _check_head(head, logits, context)
        if groups and head.concept_groups not in (None, groups):
            raise ValueError("concept_groups differs from the head's own: give them once.")
        head = dataclasses.replace(head, concept_groups=groups) if groups else head
        count = class_scores(head, logits[:1], take_rows(context, slice(1))).shape[1]
        check_class_count(count, "The head")
        head = _in_column_order(head, logits, context, concept_names, given or label_column)
        computed = predict(head, logits, context)
        classes = find_classes(label_column, given, class_names, computed, count)
        labels = class_indices(label_column, classes, computed)
        predictions = computed if given is None else class_indices(given, classes, computed)
        check_agreement(head, logits, context, computed, predictions, saturated)
        if np.array_equal(label_column.as_numbers(), labels):
            check_not_shifted(labels, predictions)
        check_order(labels, predictions, classes.names, given is None and label_column.numbers is None)
    else:
        context = None
        classes, labels, predictions = _classes_without_head(label_column, given, class_names, probabilities)
        head, stand_in = fit_stand_in(logits, predictions, len(classes.names), stand_in_inputs, groups)
    is_error, facts = labels != predictions, facts_of(concepts, logits.shape)
    sample = spread(np.arange(rows), SPAN_ROWS)
    head = head.spanning(logits[sample]) if head.needs_span else head
    if head.concept_groups and (head.inputs != "logits" or stand_in):
        logits = head.kinds.standard(logits)
    _check_one_hot(head, facts, concept_names)
    annotations = np.broadcast_to(np.float32(np.nan), logits.shape) if concepts is None else concepts
    owners = find_subjects(subjects, logits, concepts).astype(np.int32)
    return Dataset(
        head=head,
        rows=Rows(logits, annotations, labels, predictions, subjects=owners),
        is_error=is_error,
        is_annotated=concepts is not None,
        context=context,
        concept_names=concept_names,
        classes=classes,
        bounds=bounds,
        stand_in=stand_in,
        facts=facts,
        tests=[],
    )
