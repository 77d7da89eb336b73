"""Checks all of an audit's arguments, and puts their rows in one order."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, PyTree

from cbslice_jax._core.heads.base import BaseHead, Inputs
from cbslice_jax._inputs.dataset import (
    Dataset,
    align,
    check_dataset,
    check_index_is_meant,
    check_plain_dataset,
    check_training_concepts,
)
from cbslice_jax._inputs.frames import align_rows
from cbslice_jax._inputs.measures import measure
from cbslice_jax._inputs.metadata.facts import Columns, check_metadata, choose_tests, run_tests
from cbslice_jax._inputs.outputs import Phrases, check_embeddings, check_phrases, check_probabilities
from cbslice_jax._inputs.sources import Sources, check_sources
from cbslice_jax._inputs.subjects import named_subjects
from cbslice_jax._inputs.values import check_column, to_numpy

MAX_SLICES = 1000


class Checked(NamedTuple):
    """The data for `discover`, and what only the report uses.

    Attributes:
      named_subjects: the first row with each row's subject, as the user named them.
      given: the user's own numbers for the slices in `data.rows.assignment`.
      threshold: the probability from which the second of two classes is predicted, if that is how.
    """

    data: Dataset
    sources: Sources
    named_subjects: Int[np.ndarray, " rows"]
    training_concepts: Float[np.ndarray, "training concepts"] | None
    given: np.ndarray
    phrases: Phrases | None
    threshold: float | None
    name: str | None


def check_arguments(
    head: BaseHead | None,
    concept_logits: Any,
    concepts: Any,
    labels: Any,
    *,
    predictions: Any = None,
    probabilities: Any = None,
    threshold: float = 0.5,
    embeddings: Any = None,
    phrases: Any = None,
    concept_names: Any = None,
    class_names: Any = None,
    ids: Any = None,
    subjects: Any = None,
    metadata: Any = None,
    concept_groups: Any = None,
    assignment: Any = None,
    images: Any = None,
    texts: Any = None,
    image_folder: Path | str = ".",
    training_concepts: Any = None,
    context: PyTree = None,
    stand_in_inputs: Inputs | None = None,
    name: str | None = None,
) -> Checked:
    """The arguments are `audit`'s."""
    if labels is None:
        raise ValueError("labels are missing: give each row's true class (a table's label column).")
    per_row = {
        "labels": labels,
        "predictions": predictions,
        "probabilities": probabilities,
        "embeddings": embeddings,
        "ids": ids,
        "subjects": subjects,
        "assignment": assignment,
        "images": images,
        "texts": texts,
    }
    if concept_logits is None:
        _refuse_without_concepts(head=head, concepts=concepts, training_concepts=training_concepts)
        aligned, leader = align_rows(**per_row), "labels"
    else:
        of_concepts = {"concept_logits": concept_logits, "concepts": concepts, "context": context}
        aligned, leader = (
            align(head, concept_names, training_concepts, **of_concepts, **per_row),
            "concept_logits",
        )
    length = len(np.atleast_1d(to_numpy(aligned[leader], leader)))
    if length == 0 and concept_logits is None:
        raise ValueError("labels has no rows.")
    chances = (
        None if probabilities is None else check_probabilities(aligned["probabilities"], length, threshold)
    )
    vectors = None if embeddings is None else check_embeddings(aligned["embeddings"], length)

    owners = aligned["ids" if subjects is None else "subjects"]
    if concept_logits is None:
        data = check_plain_dataset(
            aligned["labels"], aligned["predictions"], class_names, chances, vectors, owners
        )
    else:
        data = check_dataset(
            aligned["head"],
            aligned["concept_logits"],
            aligned["concepts"],
            aligned["labels"],
            predictions=aligned["predictions"],
            concept_names=aligned["concept_names"],
            class_names=class_names,
            context=aligned["context"],
            stand_in_inputs=stand_in_inputs,
            concept_groups=concept_groups,
            subjects=owners,
            probabilities=chances,
        )
        check_index_is_meant(data, labels, aligned["labels"])
    sources = check_sources(aligned["ids"], aligned["texts"], aligned["images"], Path(image_folder), length)
    data = _with_metadata(data, check_metadata(metadata, aligned[leader], length), sources)
    given, places = _check_assignment(aligned["assignment"], data)
    return Checked(
        data=data._replace(rows=data.rows._replace(assignment=places, embeddings=vectors)),
        sources=sources,
        named_subjects=named_subjects(owners, length),
        training_concepts=check_training_concepts(aligned.get("training_concepts"), len(data.concept_names)),
        given=given,
        name=None if name is None else str(name),
        phrases=check_phrases(phrases, vectors),
        threshold=chances.threshold if chances and head is None and predictions is None else None,
    )


def _refuse_without_concepts(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"{name} needs concept_logits. Without them, give annotations as metadata.")


def _with_metadata(data: Dataset, own: Columns, sources: Sources) -> Dataset:
    columns = own | {name: column for name, column in measure(sources).items() if name not in own}
    if not (tests := choose_tests(columns)):
        return data
    facts = np.hstack([data.facts, run_tests(tests, columns, len(data.facts))])
    rows = data.rows._replace(metadata=facts[:, len(data.concept_names) :])
    return data._replace(rows=rows, tests=tests, facts=facts)


def _check_assignment(assignment: Any, data: Dataset) -> tuple[np.ndarray, Any]:
    """The numbers of the slices that hold errors, and each error's place among them."""
    if assignment is None:
        return np.empty(0), None
    column = check_column(assignment, "assignment", len(data.is_error))
    if column.dtype.kind not in "iuf" or ((column % 1 != 0) | (column < -1)).any():
        raise ValueError("assignment must hold a slice number from 0 for each row, or −1 for none.")
    is_member = data.is_error & (column >= 0)
    if len(numbers := np.unique(column[is_member])) > MAX_SLICES:
        raise ValueError(f"assignment has {len(numbers):,} slices, and the limit is {MAX_SLICES:,}.")
    return numbers, np.where(is_member, np.searchsorted(numbers, column), -1).astype(np.int32)
