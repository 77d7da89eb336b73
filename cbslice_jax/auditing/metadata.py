"""Turns what else is known of a row, such as its site or age, into yes-or-no tests that rules can use."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from cbslice_jax.auditing.confirmation import log_fisher
from cbslice_jax.auditing.values import UNKNOWN_WORDS, check_column
from cbslice_jax.frames import align_rows, is_pandas
from cbslice_jax.names import fold, tidy

MAX_COLUMNS, MAX_CATEGORIES, MAX_TESTS = 100, 500, 4000
MIN_ROWS = 5
MOST_CODES = 12
"""Up to this many whole numbers may be codes, so each gets a test of its own besides the thresholds."""
QUANTILES = (0.02, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.98)
# "NA", "none" and "unknown" are common names of real categories, and count as missing only among numbers.
MISSING_CATEGORIES = UNKNOWN_WORDS - {"na", "none", "unknown"} | {"nat"}
NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+−]?inf")
DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d([t ]\d\d:.*)?")
THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}([,.'\s]\d{3})+([.,]\d+)?")
LOCAL_DATE = re.compile(
    r"(\d\d?[-/. ](\d\d?|[a-z]{3,9})[-/. ]\d{4}|\d\d?/\d\d?/\d\d|[a-z]{3,9} \d\d?, \d{4})( \d.*)?"
)
RELATIONS = {"is": ("is", "is not"), "above": ("above", "at most"), "after": ("after", "up to")}
SET_APART = 3

Test = dict[str, Any]
"""A `column`, a `relation` and a `value`, with the words for where it `holds` and where it `fails`."""


class Column(NamedTuple):
    """The distinct values, `None` for missing, and which of them each row has."""

    values: list[str | None]
    positions: Int[np.ndarray, " n"]

    def numbers(self, pattern: re.Pattern[str]) -> Float[np.ndarray, " distinct"]:
        """The values as numbers, or as days for `DATE`; NaN for any other."""

        def read(word: str) -> float:
            if not pattern.fullmatch(word):
                return np.nan
            if pattern is DATE:
                return float(np.datetime64(word[:10].replace("/", "-")).astype(int))
            return float(word.replace(",", ".").replace("−", "-"))

        return np.array([read(fold(value or "")) for value in self.values])


Columns = dict[str, Column | Float[np.ndarray, " n"]]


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
        array = check_column(
            np.array(value, object) if isinstance(value, list | tuple) else value, argument, rows
        )
        if array.dtype.kind in "fiu" and np.nan_to_num(np.abs(array)).max() < 2**53:
            # Through text, so that a float32 of 0.1 is not above 0.1.
            columns[name] = (array.astype(str) if array.dtype == np.float32 else array).astype(float)
        else:
            words = np.array(["" if item is None else str(item) for item in array], np.dtypes.StringDType())
            distinct, positions = np.unique(words, return_inverse=True)
            values = [None if fold(word) in MISSING_CATEGORIES else tidy(word) for word in distinct.tolist()]
            _check_spelling(argument, [fold(value) for value in values if value is not None])
            columns[name] = Column(values, positions)
    return columns


def _check_spelling(argument: str, words: list[str]) -> None:
    """Refuses dates and numbers that would be misread, or pass for categories."""
    words = [word for word in words if word not in UNKNOWN_WORDS]
    if words and all(map(LOCAL_DATE.fullmatch, words)):
        raise ValueError(f"{argument} has dates such as {words[0]!r:.40}: write them as 2024-12-31.")
    grouped, plain = (
        [word for word in words if bool(THOUSANDS.fullmatch(word)) is kind] for kind in (True, False)
    )
    has_decimal_comma = any("," in word for word in plain)
    unclear = [word for word in grouped if not NUMBER.fullmatch(word) or ("," in word) != has_decimal_comma]
    if unclear and all(map(NUMBER.fullmatch, plain)):
        raise ValueError(
            f"{argument} has numbers such as {unclear[0]!r:.40}: write them without thousands separators."
        )


def _test(column: str, relation: str, value: Any) -> Test:
    text = value if isinstance(value, str) else f"{value:.12g}"
    holds, fails = (f"{column} {words} {text}" for words in RELATIONS[relation])
    return {"column": column, "relation": relation, "value": value, "holds": holds, "fails": fails}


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
    if not isinstance(column, Column):
        return _number_tests(name, column)
    counts = np.bincount(column.positions)
    is_known = np.array([fold(value or "") not in UNKNOWN_WORDS for value in column.values])
    for pattern in (NUMBER, DATE):
        numbers = column.numbers(pattern)
        strays = is_known & np.isnan(numbers)
        if (
            is_known.any()
            and not strays.any()
            and not (np.isfinite(numbers) & (np.abs(numbers) >= 2**53)).any()
        ):
            if pattern is NUMBER:
                return _number_tests(name, numbers[column.positions])
            days = np.unique(np.nanquantile(numbers[column.positions], np.arange(1, 25) / 25, method="lower"))
            return [_test(name, "after", str(np.datetime64(int(day), "D"))) for day in days]
        if is_known.sum() > 2 * MOST_CODES and 0 < counts[strays].sum() < 0.1 * counts[is_known].sum():
            raise ValueError(
                f"metadata {name!r} holds {'numbers' if pattern is NUMBER else 'dates'}, but also "
                f"{column.values[strays.argmax()]!r:.40}: write it as the others, or leave the cell empty."
            )
    categories: dict[str, list[Any]] = {}
    for place in np.argsort(-counts, kind="stable"):
        if (value := column.values[place]) is not None:
            categories.setdefault(fold(value), [value, 0])[1] += counts[place]
    if len(categories) > MAX_CATEGORIES:
        raise ValueError(
            f"metadata {name!r} has {len(categories):,} categories, "
            f"and the limit is {MAX_CATEGORIES}. Write dates "
            "as 2024-12-31, and give a column that tells whose row it is as the subject."
        )
    return [_test(name, "is", value) for _, (value, rows) in sorted(categories.items()) if rows >= MIN_ROWS]


def _number_tests(name: str, numbers: Float[np.ndarray, " n"]) -> list[Test]:
    known = np.sort(numbers[np.isfinite(numbers)])
    if len(distinct := np.unique(known)) < 2:
        return []
    if len(distinct) <= MOST_CODES:
        codes = [_test(name, "is", value) for value in distinct.tolist()]
        return codes + [_test(name, "above", value) for value in distinct[1:-2].tolist()]
    low, high = np.quantile(
        distinct if known[len(known) // 100] == known[-len(known) // 100] else known, [0.01, 0.99]
    )
    unit = 10 ** np.floor(np.log10((high - low) / 20 or 1))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 20 >= high - low)
    # Even steps give the thresholds that people would name, and quantiles serve a skewed column.
    even = [f"{value:.12g}" for value in np.arange(np.floor(low / step), np.ceil(high / step) + 1) * step]
    skewed = [f"{value:.2g}" for value in np.quantile(known, QUANTILES, method="lower")]
    thresholds = np.array(even + skewed, float)
    below, first = np.unique(np.searchsorted(known, thresholds, "right"), return_index=True)
    useful = (below >= MIN_ROWS) & (below <= len(known) - MIN_ROWS)
    return [_test(name, "above", value) for value in thresholds[first[useful]].tolist()]


def run_tests(tests: list[Test], columns: Columns, rows: int) -> Int[np.ndarray, "n tests"]:
    """1 where a test holds, 0 where it fails, and −1 where the value or its column is missing."""
    table = np.full((len(tests), rows), -1, np.int8)
    for name, column in columns.items():
        read: dict[Any, np.ndarray] = {}
        for test, results in zip(tests, table, strict=True):
            if fold(test["column"]) != fold(name):
                continue
            relation, value = test["relation"], test["value"]
            if isinstance(column, Column) and relation == "is" and isinstance(value, str):
                outcomes = [-1 if each is None else fold(each) == fold(value) for each in column.values]
                results[:] = np.array(outcomes, np.int8)[column.positions]
                continue
            if (pattern := DATE if relation == "after" else NUMBER) not in read:
                read[pattern] = (
                    column.numbers(pattern)[column.positions] if isinstance(column, Column) else column
                )
            value = Column([value], table[0, :0]).numbers(pattern)[0] if isinstance(value, str) else value
            numbers = read[pattern]
            results[:] = np.where(
                np.isnan(numbers), -1, numbers == value if relation == "is" else numbers > value
            )
    return table.T


def set_apart(
    tests: list[Test],
    table: Int[np.ndarray, "n tests"],
    is_member: Bool[np.ndarray, " n"],
    subjects: np.ndarray,
) -> list[dict[str, Any]]:
    """A few tests, one a column, that most members meet, twice as often as others and beyond chance."""
    found: dict[str, dict[str, Any]] = {}
    parts = table[is_member], table[:: 1 + len(table) // 2**15][~is_member[:: 1 + len(table) // 2**15]]
    own, others = (np.stack([(p == 0).sum(0), (p == 1).sum(0)]) / (p >= 0).sum(0).clip(1) for p in parts)
    margins = np.where((own >= 0.6) & (own >= 2 * others), own - others, 0)
    for holds, index in zip(
        *np.unravel_index(np.argsort(-margins.ravel(), kind="stable"), own.shape), strict=True
    ):
        if margins[holds, index] == 0 or len(found) == SET_APART:
            break
        test, known = tests[index], table[:, index] >= 0
        if test["column"] in found:
            continue
        log_p = log_fisher(is_member[known], table[known, index] == holds, subjects[known])
        if log_p + np.log(2 * len(tests)) < np.log(0.001):
            shares = {"share": float(own[holds, index]), "others": float(others[holds, index])}
            found[test["column"]] = {
                "column": test["column"],
                "text": test["holds" if holds else "fails"],
                **shares,
            }
    return list(found.values())
