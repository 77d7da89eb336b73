"""Turns what else is known of a row, such as its site or age, into yes-or-no tests that rules can use."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from cbslice_jax._inputs.frames import align_rows, is_pandas
from cbslice_jax._inputs.metadata.choice import ordered_tests, tests_of
from cbslice_jax._inputs.metadata.columns import Column, of_numbers, read_metadata_column
from cbslice_jax._inputs.metadata.matching import outcomes_of
from cbslice_jax._inputs.metadata.terms import Test
from cbslice_jax._inputs.metadata.text import check_spelling
from cbslice_jax._inputs.names import fold, tidy

MAX_COLUMNS, MAX_TESTS = 100, 4000

Columns = dict[str, Column | Float[np.ndarray, " n"]]
"""The user's columns, and plain arrays for the measures of images and texts."""


def check_metadata(metadata: Any, concept_logits: Any, rows: int) -> Columns:
    """The columns of a dict or DataFrame, in the order of the logits' rows."""
    if metadata is None:
        return {}
    if not (isinstance(metadata, Mapping) or is_pandas(metadata, "DataFrame")):
        raise ValueError("metadata must be a dict of columns, or a DataFrame.")
    if len(names := [tidy(name) for name in metadata]) > MAX_COLUMNS:
        raise ValueError(
            f"metadata has {len(names):,} columns, and the limit is {MAX_COLUMNS}: leave some out."
        )
    if len(set(map(fold, names))) < len(names):
        raise ValueError("metadata names a column twice: make the names distinct.")
    columns: Columns = {}
    for name, (_, value) in zip(names, metadata.items(), strict=True):
        argument = f"metadata {name!r}"
        value = align_rows(concept_logits=concept_logits, **{argument: value})[argument]
        columns[name] = column = read_metadata_column(value, argument, rows)
        if column.kind in ("untyped", "text"):
            check_spelling(argument, column)
    return columns


def choose_tests(columns: Columns) -> list[Test]:
    """A test for each category and round threshold. Errors play no part, so choosing costs no evidence."""
    tests = [test for name, column in columns.items() for test in _tests_of(name, column)]
    if len(tests) > MAX_TESTS:
        raise ValueError(
            f"metadata has {len(tests):,} categories and thresholds in all, and the limit is {MAX_TESTS:,}: "
            "leave some columns out."
        )
    return tests


def _tests_of(name: str, column: Column | np.ndarray) -> list[Test]:
    # A measure is missing where it was not taken, which says nothing of the row.
    return tests_of(name, column) if isinstance(column, Column) else ordered_tests(name, of_numbers(column))


def run_tests(tests: list[Test], columns: Columns, rows: int) -> Int[np.ndarray, "n tests"]:
    """1 where a test holds, 0 where it fails, and −1 where the value or its column is missing."""
    table = np.full((len(tests), rows), -1, np.int8)
    for name, column in columns.items():
        if own := [index for index, test in enumerate(tests) if fold(test["column"]) == fold(name)]:
            values = column if isinstance(column, Column) else of_numbers(column)
            table[own] = outcomes_of([tests[index] for index in own], name, values)
    return table.T
