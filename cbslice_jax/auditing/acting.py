"""Finds the rows of a rule among other rows, such as those of the training set."""

from typing import Any

import numpy as np
from jaxtyping import Bool

from cbslice_jax.auditing.assigning import Assigner
from cbslice_jax.auditing.classes import class_indices, read_column
from cbslice_jax.auditing.dataset import check_training_concepts, facts_of
from cbslice_jax.auditing.metadata import check_metadata, run_tests
from cbslice_jax.auditing.rules import Rule
from cbslice_jax.frames import align_columns, align_rows
from cbslice_jax.names import fold


def rows_of(
    rules: list[Rule], model: Assigner, concepts: Any, labels: Any, metadata: Any
) -> Bool[np.ndarray, "rules n"]:
    """Which rows meet each rule. Raises if a rule needs something that was not given."""
    concepts, labels = align_rows(concepts=concepts, labels=labels).values()
    width, leader = len(model.concept_names), labels if concepts is None else concepts
    rows = len(leader if leader is not None else metadata[next(iter(metadata))])
    columns = check_metadata(metadata, leader, rows)
    for rule in rules:
        needed = ["labels"] * (rule.label is not None and labels is None)
        needed += ["concepts" for fact, _ in rule.terms if fact < width and concepts is None]
        named = (model.tests[fact - width]["column"] for fact, _ in rule.terms if fact >= width)
        needed += [f"metadata {name!r}" for name in named if fold(name) not in map(fold, columns)]
        if needed:
            raise ValueError(
                f"A rule needs {needed[0]} for these rows: give it as well. "
                "`measures` gives those of images and texts."
            )
    annotations = check_training_concepts(align_columns(concepts, "concepts", model.concept_names), width)
    facts = np.hstack([facts_of(annotations, (rows, width)), run_tests(model.tests, columns, rows)])
    classes = (
        np.full(rows, -1)
        if labels is None
        else class_indices(read_column(labels, "labels", rows), model.classes)
    )
    return np.array([rule.matches(facts, classes) for rule in rules], bool).reshape(-1, rows)
