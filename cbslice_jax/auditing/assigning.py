"""Finds the slices of an earlier audit among new rows."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from cbslice_jax.auditing import values
from cbslice_jax.auditing.classes import Classes, class_indices, read_column
from cbslice_jax.auditing.dataset import check_concepts
from cbslice_jax.auditing.forward import predict, take_rows
from cbslice_jax.auditing.measures import measure
from cbslice_jax.auditing.metadata import Columns, check_metadata, run_tests
from cbslice_jax.auditing.padded import in_blocks
from cbslice_jax.auditing.sources import check_sources
from cbslice_jax.auditing.terms import Test
from cbslice_jax.core.heads import BaseHead
from cbslice_jax.core.slicer import Slicer, assign, covers
from cbslice_jax.frames import align_columns, align_rows, column_names
from cbslice_jax.names import concept_order


class Assigner(NamedTuple):
    """What assigning needs. `head` is `None` if it is a stand-in, could not be saved, or needs a context."""

    slicer: Slicer
    head: BaseHead | None
    concept_names: list[str]
    classes: Classes
    bounds: tuple[float, float]
    tests: list[Test]


class Assignment(NamedTuple):
    """Each row's slice, or −1 for none, and how sure that is."""

    assignment: Int[np.ndarray, " rows"]
    confidence: Float[np.ndarray, " rows"]


class NewRows(NamedTuple):
    """Rows in the audit's terms. A class is −1 where it is unknown, or one that the audit never saw."""

    logits: Float[np.ndarray, "rows concepts"]
    predictions: Int[np.ndarray, " rows"]
    concepts: Float[np.ndarray, "rows concepts"] | None
    labels: Int[np.ndarray, " rows"]
    metadata: Int[np.ndarray, "rows tests"] | None
    is_new_class: Bool[np.ndarray, " rows"]


def assign_rows(model: Assigner, rows: NewRows) -> Assignment:
    is_correct, length = (rows.labels >= 0) & (rows.labels == rows.predictions), len(rows.labels)
    assignment, confidence = np.full(length, -1, np.int32), np.zeros(length, np.float32)
    if (is_open := ~is_correct & ~rows.is_new_class).any():
        assignment[is_open], confidence[is_open] = in_blocks(
            assign, model.slicer, *take_rows(rows[:5], is_open)
        )
    return Assignment(assignment, confidence)


def cover_rows(model: Assigner, rows: NewRows) -> Bool[np.ndarray, "rows capacity"]:
    return in_blocks(covers, model.slicer, rows.logits, rows.concepts, rows.labels, rows.metadata)


def check_new_rows(
    model: Assigner,
    concept_logits: Any,
    concepts: Any,
    labels: Any,
    predictions: Any,
    concept_names: Any,
    class_names: Any,
    metadata: Any,
    sources: tuple[Any, Any, Path],
) -> NewRows:
    concept_logits, concepts, labels, predictions = align_rows(
        concept_logits=concept_logits, concepts=concepts, labels=labels, predictions=predictions
    ).values()
    names = (
        model.concept_names if concept_names is None else values.check_names(concept_names, "concept_names")
    )
    concept_logits = align_columns(concept_logits, "concept_logits", names)
    concepts = align_columns(concepts, "concepts", column_names(concept_logits) or names)
    logits = values.check_logits(concept_logits, are_scores := model.slicer.kinds.are_scores)
    concepts, (rows, width) = check_concepts(concepts, logits.shape), logits.shape
    if concept_names is not None:
        offered = values.check_names(concept_names, "concept_names", width)
        order = concept_order(model.concept_names, offered, "The new input")
        if order != list(range(width)):
            logits, concepts = logits[:, order], None if concepts is None else concepts[:, order]
    elif width != len(model.concept_names):
        raise ValueError(
            f"concept_logits has shape {logits.shape}, but the slices were found on "
            f"{len(model.concept_names)} concepts: give those, in order or with concept_names."
        )
    logits = values.bound_logits(logits, model.bounds, are_scores)[0]

    computed = None if model.head is None else predict(model.head, logits)
    is_new_class = np.zeros(rows, bool)
    classes = {"labels": np.full(rows, -1, np.int32), "predictions": np.full(rows, -1, np.int32)}
    for argument, given in (("labels", labels), ("predictions", predictions)):
        if given is not None:
            if class_names is not None:
                own = Classes(values.check_names(class_names, "class_names"), indexed=True)
                given = np.array(own.names, object)[class_indices(read_column(given, argument, rows), own)]
            classes[argument] = class_indices(read_column(given, argument, rows), model.classes, computed)
            is_new_class |= classes[argument] < 0
    if predictions is None and computed is not None:
        classes["predictions"] = computed

    _, texts, images = align_rows(concept_logits=concept_logits, texts=sources[0], images=sources[1]).values()
    columns: Columns = {}
    columns |= measure(check_sources(None, texts, images, sources[2], rows)) if model.tests else {}
    columns |= check_metadata(metadata, concept_logits, rows)
    table = run_tests(model.tests, columns, rows) if model.tests and columns else None
    return NewRows(logits, classes["predictions"], concepts, classes["labels"], table, is_new_class)
