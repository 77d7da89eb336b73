"""Runs a column's tests on values of any equivalent type, and refuses values of another."""

import operator
from typing import Any

import numpy as np
from jaxtyping import Bool, Int
lazy import pandas as pd

from cbslice_jax._inputs.metadata.columns import Column, Kind, number_text
from cbslice_jax._inputs.metadata.terms import Test
from cbslice_jax._inputs.metadata.text import (
    NUMBER,
    has_digit,
    read_as,
    read_number,
    seconds_of_day,
    spells,
    without_unknowns,
)
from cbslice_jax._inputs.names import fold

SECONDS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1, "milliseconds": 0.001}
TRUTH = {"true": 1, "yes": 1, "false": 0, "no": 0}
COMPARISONS = {"is": operator.eq, "above": operator.gt, "after": operator.gt, "from": operator.ge}
READABLE_AS: dict[str, tuple[Kind, ...]] = {
    "number": ("number",),
    "date": ("date", "period"),
    "time": ("time", "date"),
    "duration": ("duration",),
}
"""The kinds of column that each kind of test can read."""


def meaning(text: str) -> str | float:
    """What is left of a category once it has passed through another type: "01", "1.0" and "True" are 1."""
    word = fold(text)
    return read_number(word) if NUMBER.fullmatch(word) else TRUTH.get(word, word)


def outcomes_of(tests: list[Test], name: str, column: Column) -> Int[np.ndarray, "tests n"]:
    """1 where a test holds, 0 where it fails, and −1 where the row has no such value."""
    is_ordered = any(test["kind"] != "category" for test in tests)
    if is_ordered and column.is_text:
        column = without_unknowns(column)
    table = np.full((len(tests), len(column.positions)), -1, np.int8)
    categories = [test for test in tests if test["kind"] == "category" and test["relation"] == "is"]
    matches = iter(_match_categories(categories, name, column, is_ordered))
    scales: dict[tuple[Any, ...], Column] = {}
    for test, results in zip(tests, table, strict=True):
        if test["relation"] == "missing":
            results[:] = column.positions < 0
        elif test["kind"] == "category":
            results[:] = column.per_row(next(matches))
        elif len(column.values):
            if (key := (test["kind"], test.get("unit"), test.get("zone"))) not in scales:
                scales[key] = _on_scale(test, name, _typed(test, name, column, categories))
            scale = scales[key]
            results[:] = scale.per_row(COMPARISONS[test["relation"]](scale.values, _threshold(test, scale)))
    return table


def _match_categories(
    tests: list[Test], name: str, column: Column, are_among_numbers: bool
) -> list[Bool[np.ndarray, " distinct"]]:
    """A category is its own spelling. Another stands in only where that cannot be mistaken."""
    if not tests or not len(column.values) or (are_among_numbers and not column.is_text):
        return [np.zeros(len(column.values), bool) for _ in tests]
    texts = _as_text(column)
    spelled = np.array(texts, object)
    folded, meant = np.array([*map(fold, texts)], object), np.array([*map(meaning, texts)], object)
    is_respelled = column.kind == "number" or not {fold(test["value"]) for test in tests} & set(folded)
    matches = []
    for test in tests:
        value = test["value"]
        is_match = spelled == value
        if test["match"] == "exact":
            if column.kind == "number" and (meant == meaning(value)).any():
                raise ValueError(
                    f"metadata {name!r} was text in the audit, with {value!r:.40} and another spelling of "
                    "the same number. Numbers cannot tell those apart: give the column as text."
                )
        elif test["match"] == "any case" or not is_match.any():
            is_match = meant == meaning(value) if is_respelled else folded == fold(value)
        matches.append(is_match)
    is_matched = np.any(matches, axis=0)
    if column.kind == "number":
        # A number can be a new code only among codes. Among names, it stands for one of them.
        is_foreign = not is_matched.all() and any(isinstance(meaning(test["value"]), str) for test in tests)
    else:
        is_foreign = not column.is_text and not is_matched.any()
    if is_foreign:
        raise _mismatch(name, tests[0], texts[is_matched.argmin()])
    return matches


def _as_text(column: Column) -> list[str]:
    if column.kind == "number":
        return [number_text(value) for value in column.values.tolist()]
    return [str(value) for value in column.values]


def _mismatch(name: str, test: Test, example: Any) -> ValueError:
    return ValueError(
        f"metadata {name!r} holds {str(example)!r:.40}, which cannot be compared with the audit's "
        f"{test['holds']!r:.80}: give the column in the type and units that it had there."
    )


def _typed(test: Test, name: str, column: Column, words: list[Test]) -> Column:
    """The column as a kind that the test can read. Words among its values count as missing."""
    kinds = READABLE_AS[test["kind"]]
    if test["kind"] == "date" and (periods := _as_periods(column, test["unit"])) is not None:
        return periods
    if not column.is_text:
        if column.kind not in kinds:
            raise _mismatch(name, test, column.values[0])
        return column
    if test["kind"] == "number" and all(fold(value) in TRUTH for value in column.values):
        return Column("number", np.array([TRUTH[fold(value)] for value in column.values]), column.positions)
    known_words = {fold(each["value"]) for each in words}
    column = column.only([fold(value) not in known_words for value in column.values])
    if not column.values:
        return column
    kind = max(kinds, key=lambda kind: sum(spells(kind, column)))
    others = [value for value, fits in zip(column.values, spells(kind, column), strict=True) if not fits]
    if len(others) == len(column.values) or any(map(has_digit, others)):
        raise _mismatch(name, test, max(others, key=has_digit))
    return read_as(kind, name, column)


def _as_periods(column: Column, unit: str) -> Column | None:
    """The column as periods, if it spells them as they print: weeks as text, or years as numbers."""
    if unit in ("D", "s") or not (column.is_text or column.kind == "number"):
        return None
    texts = _as_text(column)
    try:
        periods = pd.PeriodIndex([pd.Period(text, unit) for text in texts])
    except ValueError:
        return None
    return Column("period", periods, column.positions) if [*map(str, periods)] == texts else None


def _on_scale(test: Test, name: str, column: Column) -> Column:
    """The values as numbers in the test's unit."""
    values = column.values
    if not len(values):
        values = np.empty(0)
    elif column.kind == "duration":
        values = values.total_seconds().to_numpy() / SECONDS[test["unit"]]
    elif column.kind == "time":
        values = np.floor(values)
    elif column.kind == "date":
        if values.tz is not None and test["zone"] is not None:
            values = values.tz_convert(test["zone"])
        values = values.tz_localize(None)
        values = seconds_on_clock(values) if test["kind"] == "time" else ordinals(values, test["unit"])
    elif column.kind == "period":
        # A period can be placed only if it lies within one of the test's.
        first, last = (values.asfreq(test["unit"], end) for end in ("start", "end"))
        if (first != last).any():
            raise _mismatch(name, test, values[0])
        values = first.asi8
    return column._replace(values=values)


def ordinals(moments: Any, unit: str) -> Int[np.ndarray, " n"]:
    """The number of the day, month or other period that each moment lies in."""
    return moments.to_period(unit).asi8


def seconds_on_clock(moments: Any) -> Int[np.ndarray, " n"]:
    return (3600 * moments.hour + 60 * moments.minute + moments.second).to_numpy()


def _threshold(test: Test, scale: Column) -> float:
    value = test["value"]
    if test["kind"] == "time":
        return seconds_of_day(value)
    if test["kind"] == "date":
        return pd.Period(value, test["unit"]).ordinal
    if isinstance(value, int) and scale.values.dtype.kind == "f" and (np.abs(scale.values) >= 2**53).any():
        raise ValueError(
            f"metadata {test['column']!r} holds codes such as {value}, which are too long for floats: "
            "give the column as integers or as text."
        )
    return value
