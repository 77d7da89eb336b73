"""Finds the slices of an earlier audit among new rows."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from cbslice_jax._core.heads.base import BaseHead
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.slicer import Slicer, assign, covers
from cbslice_jax._core.support.padding import pad_rows
from cbslice_jax._inputs import values
from cbslice_jax._inputs.classes import Classes, class_indices, read_column
from cbslice_jax._inputs.dataset import check_concepts
from cbslice_jax._inputs.frames import align_columns, align_rows, column_names
from cbslice_jax._inputs.measures import measure
from cbslice_jax._inputs.metadata.facts import Columns, check_metadata, run_tests
from cbslice_jax._inputs.metadata.terms import Test
from cbslice_jax._inputs.names import concept_order
from cbslice_jax._inputs.outputs import check_embeddings
from cbslice_jax._inputs.predicting import predict, take_rows
from cbslice_jax._inputs.sources import check_sources

BLOCK_ROWS = 4096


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


def assign_rows(model: Assigner, rows: Rows, is_new_class: Bool[np.ndarray, " rows"]) -> Assignment:
    is_correct, length = (rows.labels >= 0) & (rows.labels == rows.predictions), len(rows.labels)
    assignment, confidence = np.full(length, -1, np.int32), np.zeros(length, np.float32)
    if (is_open := ~is_correct & ~is_new_class).any():
        rows = take_rows(rows, is_open)
        assignment[is_open], confidence[is_open] = _in_blocks(
            assign,
            model.slicer,
            rows.logits,
            rows.predictions,
            rows.concepts,
            rows.labels,
            rows.metadata,
            rows.embeddings,
        )
    return Assignment(assignment, confidence)


def cover_rows(model: Assigner, rows: Rows) -> Bool[np.ndarray, "rows capacity"]:
    return _in_blocks(
        covers, model.slicer, rows.logits, rows.concepts, rows.labels, rows.embeddings, rows.metadata
    )


def _in_blocks(function: Callable[..., Any], slicer: Slicer, *rows: np.ndarray | None) -> Any:
    """`function(slicer, *rows)` with NumPy results, in blocks of one size so that it is compiled once."""
    length, slicer = len(jax.tree.leaves(rows)[0]), jax.device_put(slicer)
    pieces = (take_rows(rows, slice(start, start + BLOCK_ROWS)) for start in range(0, length, BLOCK_ROWS))
    blocks = [function(slicer, *pad_rows(piece, BLOCK_ROWS)) for piece in pieces]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:length], *jax.device_get(blocks))


def check_new_rows(
    model: Assigner,
    concept_logits: Any,
    concepts: Any,
    labels: Any,
    predictions: Any,
    concept_names: Any,
    class_names: Any,
    embeddings: Any,
    metadata: Any,
    sources: tuple[Any, Any, Path],
) -> tuple[Rows, Bool[np.ndarray, " rows"]]:
    """The rows in the audit's terms, and which of them have a class that it never saw."""
    given = {
        "concept_logits": concept_logits,
        "embeddings": embeddings,
        "labels": labels,
        "predictions": predictions,
    }
    given = align_rows(
        **{name: value for name, value in (given | {"concepts": concepts}).items() if value is not None}
    )
    leader, labels, predictions = (
        next(iter(given.values()), None),
        given.get("labels"),
        given.get("predictions"),
    )
    if model.concept_names:
        logits, concepts = _check_concepts(
            model, given.get("concept_logits"), given.get("concepts"), concept_names
        )
    else:
        logits, concepts = np.zeros((count_rows(leader, metadata), 1), np.float32), None
    rows, vectors = len(logits), None
    if (projection := model.slicer.projection) is not None:
        if embeddings is None:
            raise ValueError("These slices were formed in embeddings: give those of the new rows too.")
        vectors = check_embeddings(given["embeddings"], rows, len(projection.centre))

    computed = None if model.head is None else predict(model.head, logits)
    is_new_class = np.zeros(rows, bool)
    classes = {"labels": np.full(rows, -1, np.int32), "predictions": np.full(rows, -1, np.int32)}
    for argument, column in (("labels", labels), ("predictions", predictions)):
        if column is not None:
            if class_names is not None:
                own = Classes(values.check_names(class_names, "class_names"), indexed=True)
                column = np.array(own.names, object)[class_indices(read_column(column, argument, rows), own)]
            classes[argument] = class_indices(read_column(column, argument, rows), model.classes, computed)
            is_new_class |= classes[argument] < 0
    if predictions is None and computed is not None:
        classes["predictions"] = computed

    _, texts, images = align_rows(rows=leader, texts=sources[0], images=sources[1]).values()
    columns: Columns = {}
    columns |= measure(check_sources(None, texts, images, sources[2], rows)) if model.tests else {}
    columns |= check_metadata(metadata, leader, rows)
    table = run_tests(model.tests, columns, rows) if model.tests and columns else None
    return Rows(
        logits, concepts, classes["labels"], classes["predictions"], table, embeddings=vectors
    ), is_new_class


def count_rows(leader: Any, metadata: Any) -> int:
    """The length of the first argument that was given, or else of the metadata."""
    if leader is None and (metadata is None or not len(metadata)):
        raise ValueError("There are no rows: give their labels or metadata.")
    return len(leader if leader is not None else metadata[next(iter(metadata))])


def _check_concepts(
    model: Assigner, concept_logits: Any, concepts: Any, concept_names: Any
) -> tuple[np.ndarray, np.ndarray | None]:
    """The logits and the annotations, in the order of the audit's concepts."""
    if concept_logits is None:
        raise ValueError("These slices were found on concepts: give concept_logits.")
    names = (
        model.concept_names if concept_names is None else values.check_names(concept_names, "concept_names")
    )
    concept_logits = align_columns(concept_logits, "concept_logits", names)
    concepts = align_columns(concepts, "concepts", column_names(concept_logits) or names)
    logits = values.check_logits(concept_logits, are_scores := model.slicer.kinds.are_scores)
    concepts, width = check_concepts(concepts, logits.shape), logits.shape[1]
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
    return values.bound_logits(logits, model.bounds, are_scores)[0], concepts
