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
    check_training_concepts,
)
from cbslice_jax._inputs.measures import measure
from cbslice_jax._inputs.metadata.facts import check_metadata, choose_tests, run_tests
from cbslice_jax._inputs.sources import Sources, check_sources
from cbslice_jax._inputs.subjects import named_subjects
from cbslice_jax._inputs.values import check_column

MAX_SLICES = 1000


class Checked(NamedTuple):
    """The data for `discover`, and what only the report uses.

    Attributes:
      named_subjects: the first row with each row's subject, as the user named them.
      given: the user's own numbers for the slices in `data.rows.assignment`.
    """

    data: Dataset
    sources: Sources
    named_subjects: Int[np.ndarray, " rows"]
    training_concepts: Float[np.ndarray, "training concepts"] | None
    given: np.ndarray


def check_arguments(
    head: BaseHead | None,
    concept_logits: Any,
    concepts: Any,
    labels: Any,
    *,
    predictions: Any = None,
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
) -> Checked:
    """The arguments are `audit`'s."""
    aligned = align(
        head,
        concept_names,
        training_concepts,
        concept_logits=concept_logits,
        concepts=concepts,
        labels=labels,
        predictions=predictions,
        ids=ids,
        subjects=subjects,
        assignment=assignment,
        images=images,
        texts=texts,
        context=context,
    )
    owners = aligned["ids" if subjects is None else "subjects"]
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
    )
    check_index_is_meant(data, labels, aligned["labels"])
    length, width = data.rows.logits.shape
    sources = check_sources(aligned["ids"], aligned["texts"], aligned["images"], Path(image_folder), length)
    own = check_metadata(metadata, aligned["concept_logits"], length)
    columns = own | {name: column for name, column in measure(sources).items() if name not in own}
    if tests := choose_tests(columns):
        facts = np.hstack([data.facts, run_tests(tests, columns, length)])
        data = data._replace(rows=data.rows._replace(metadata=facts[:, width:]), tests=tests, facts=facts)
    given, places = _check_assignment(aligned["assignment"], data)
    return Checked(
        data._replace(rows=data.rows._replace(assignment=places)),
        sources,
        named_subjects(owners, length),
        check_training_concepts(aligned["training_concepts"], width),
        given,
    )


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
