"""Finds the rows of a rule among other rows, such as those of the training set."""

import warnings
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from cbslice_jax._core.evidence.suspects import odd_labels
from cbslice_jax._core.rules.rules import Rules
from cbslice_jax._core.support.numerics import full_precision
from cbslice_jax._core.support.sharding import ONE_DEVICE
from cbslice_jax._inputs.classes import class_indices, read_column
from cbslice_jax._inputs.dataset import check_training_concepts, facts_of
from cbslice_jax._inputs.frames import align_columns, align_rows
from cbslice_jax._inputs.metadata.facts import check_metadata, run_tests
from cbslice_jax._inputs.metadata.terms import Test
from cbslice_jax._inputs.names import fold
from cbslice_jax._report.new_rows import Assigner, count_rows


def rows_of(
    rules: list[Rules], model: Assigner, outputs: Any, concepts: Any, labels: Any, metadata: Any
) -> Bool[np.ndarray, "rules n"]:
    """Which rows meet each rule. Raises if a rule needs something that was not given."""
    given = {"the model's outputs": outputs, "concepts": concepts, "labels": labels}
    given = align_rows(**{name: value for name, value in given.items() if value is not None})
    concepts, labels, leader = given.get("concepts"), given.get("labels"), next(iter(given.values()), None)
    width = len(model.concept_names)
    rows = count_rows(leader, metadata)
    columns = check_metadata(metadata, leader, rows)
    for rule in rules:
        needed = ["labels"] if rule.label[0] >= 0 and labels is None else []
        needed += ["concepts" for fact, _ in rule.terms() if fact < width and concepts is None]
        named = (model.tests[fact - width]["column"] for fact, _ in rule.terms() if fact >= width)
        needed += [f"metadata {name!r}" for name in named if fold(name) not in map(fold, columns)]
        if needed:
            raise ValueError(
                f"A rule needs {needed[0]} for these rows: give it as well. "
                "`measures` gives those of images and texts."
            )
    annotations = check_training_concepts(align_columns(concepts, "concepts", model.concept_names), width)
    used = {
        fold(model.tests[fact - width]["column"])
        for rule in rules
        for fact, _ in rule.terms()
        if fact >= width
    }
    table = run_tests(model.tests, {name: columns[name] for name in columns if fold(name) in used}, rows)
    for name in sorted(used):
        _warn_if_all_new(name, model.tests, table)
    facts = np.hstack([facts_of(annotations, (rows, width)), table])
    classes = (
        np.full(rows, -1)
        if labels is None
        else class_indices(read_column(labels, "labels", rows), model.classes)
    )
    return np.array([rule.matches(facts, classes)[:, 0] for rule in rules], bool).reshape(-1, rows)


def odd_rows(model: Assigner, outputs: Any, concepts: Any, labels: Any) -> Bool[np.ndarray, " n"]:
    """The rows whose label is rare among those with the same annotations."""
    given = {"the model's outputs": outputs, "concepts": concepts, "labels": labels}
    given = align_rows(**{name: value for name, value in given.items() if value is not None})
    annotations = align_columns(given["concepts"], "concepts", model.concept_names)
    annotations = check_training_concepts(annotations, len(model.concept_names))
    classes = class_indices(read_column(given["labels"], "labels", len(given["concepts"])), model.classes)
    return np.asarray(_odd_labels(annotations, classes))


@jax.jit
@full_precision
def _odd_labels(concepts: Array, labels: Array) -> Bool[Array, " n"]:
    return odd_labels(ONE_DEVICE, concepts, labels, labels >= 0).any


def _warn_if_all_new(name: str, tests: list[Test], table: Int[np.ndarray, "n tests"]) -> None:
    """Rows may all come from new sites, but more often their categories are written another way."""
    own = [index for index, test in enumerate(tests) if fold(test["column"]) == name]
    codes = [index for index in own if tests[index]["relation"] == "is"]
    # A word among numbers, such as "declined", need not occur again.
    is_of_one_kind = len({tests[index]["kind"] for index in own}) == 1
    if codes and is_of_one_kind and not (table[:, codes] == 1).any():
        test = tests[codes[0]]
        warnings.warn(
            f"metadata {test['column']!r} holds none of the audit's values, such as {test['value']!r:.40}. "
            "If they are written another way, rename them.",
            stacklevel=5,
        )
