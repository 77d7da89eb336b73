"""Chooses a column's tests: its categories, round thresholds in its own units, and whether it is missing."""

from collections import Counter
from typing import Any

import numpy as np
from jaxtyping import Float
lazy import pyarrow as pa

from cbslice_jax._inputs.metadata.columns import Column
from cbslice_jax._inputs.metadata.matching import SECONDS, meaning, ordinals, seconds_on_clock
from cbslice_jax._inputs.metadata.terms import Test, make_test
from cbslice_jax._inputs.metadata.text import (
    MAX_CATEGORIES,
    MOST_CODES,
    infer_kind,
    read_as,
    spells,
    without_unknowns,
)

MIN_ROWS = 5
QUANTILES = (0.02, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.98)
LONG_CODE = 10**12
"""Whole numbers this long are codes, unless there are too many to be categories."""
MOST_DATES, MOST_CLOCK_STEPS, MOST_HOURS = 62, 30, 100
CLOCK_STEPS = (1, 10, 60, 300, 900, 1800, 3600)


def tests_of(name: str, column: Column) -> list[Test]:
    kind = infer_kind(name, column) if column.is_text else column.kind
    if kind == "category":
        tests = _category_tests(name, column)
    elif column.is_text:
        column = without_unknowns(column)
        words = column.only([not fits for fits in spells(kind, column)])
        tests = ordered_tests(name, read_as(kind, name, column)) + _category_tests(name, words)
    else:
        tests = ordered_tests(name, column)
    if MIN_ROWS <= np.count_nonzero(column.positions < 0) <= len(column.positions) - MIN_ROWS:
        tests.append(make_test(name, "date" if kind == "period" else kind, "missing", None))
    return tests


def _category_tests(name: str, column: Column) -> list[Test]:
    if len(column.values) > MAX_CATEGORIES:
        raise ValueError(
            f"metadata {name!r} has {len(column.values):,} categories, and the limit is {MAX_CATEGORIES}. "
            "Give numbers as numbers and not as text, write dates as 2024-12-31, "
            "and give a column that tells whose row it is as the subject."
        )
    alike = Counter(map(meaning, column.values))
    return [
        make_test(name, "category", "is", value, match="exact" if alike[meaning(value)] > 1 else "nearest")
        for value, rows in zip(column.values, column.counts, strict=True)
        if rows >= MIN_ROWS
    ]


def ordered_tests(name: str, column: Column) -> list[Test]:
    if len(column.values) < 2:
        return []
    rows = column.positions[column.positions >= 0]
    if column.kind == "number":
        return [make_test(name, "number", *each) for each in _number_conditions(column.values[rows])]
    if column.kind == "time":
        return _clock_tests(name, column.values[rows], zone=None)
    if column.kind == "period":
        return _calendar_tests(name, column.values[rows], zone=None)
    if column.kind == "date":
        return _date_tests(name, column.values[rows])
    seconds = column.values.total_seconds().to_numpy()
    # The largest unit in which a long duration is at least three.
    long = np.quantile(np.abs(seconds), 0.9)
    unit = next((unit for unit, size in SECONDS.items() if long >= 3 * size), "milliseconds")
    conditions = _number_conditions(seconds[rows] / SECONDS[unit])
    return [make_test(name, "duration", *each, unit=unit) for each in conditions]


def _number_conditions(numbers: np.ndarray) -> list[tuple[str, float]]:
    numbers = numbers[np.isfinite(numbers.astype(float))]
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) < 2:
        return []
    are_codes = len(distinct) <= MAX_CATEGORIES and all(
        abs(value) >= LONG_CODE and value % 1 == 0 for value in distinct.tolist()
    )
    if are_codes and counts.max() >= MIN_ROWS:
        return [("is", value) for value in distinct[counts >= MIN_ROWS].tolist()]
    if len(distinct) <= MOST_CODES:
        above = [("above", value) for value in distinct[1:-2].tolist()]
        return [("is", value) for value in distinct.tolist()] + above
    known = np.sort(numbers.astype(float))
    is_mostly_one = known[len(known) // 100] == known[-len(known) // 100]
    low, high = np.quantile(np.unique(known) if is_mostly_one else known, [0.01, 0.99])
    unit = 10 ** np.floor(np.log10((high - low) / 20 or 1))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 20 >= high - low)
    # Even steps give the thresholds that people would name, and quantiles serve a skewed column.
    even = [f"{value:.15g}" for value in np.arange(np.floor(low / step), np.ceil(high / step) + 1) * step]
    skewed = [f"{value:.2g}" for value in np.quantile(known, QUANTILES, method="lower")]
    return [("above", value) for value in _useful(np.array(even + skewed, float), known, "right")]


def _useful(thresholds: Float[np.ndarray, " t"], known: Float[np.ndarray, " n"], side: Any) -> list[float]:
    """The first threshold of each split of the sorted values that leaves enough rows on both sides."""
    below, first = np.unique(np.searchsorted(known, thresholds, side), return_index=True)
    return thresholds[first[(below >= MIN_ROWS) & (below <= len(known) - MIN_ROWS)]].tolist()


def _calendar_tests(name: str, periods: Any, zone: str | None) -> list[Test]:
    """Tests on days, months or any other periods, of which there is one for each row."""
    periods = periods.sort_values()
    distinct = periods.unique()
    if len(distinct) < 2:
        return []
    ends = distinct if len(distinct) <= MOST_DATES else periods[np.arange(1, 25) * (len(periods) - 1) // 25]
    conditions = [("is", period) for period in distinct] if len(distinct) <= MOST_CODES else []
    conditions += [("after", period) for period in ends.unique() if period < distinct[-1]]
    return [
        make_test(name, "date", relation, str(period), unit=periods.freqstr, zone=zone)
        for relation, period in conditions
    ]


def _date_tests(name: str, moments: Any) -> list[Test]:
    """Tests on the day and, where there are times, on the hour of one day and of every day."""
    zone = None
    if moments.tz is not None:
        zone = pa.timestamp("s", moments.tz).tz
    moments = moments.tz_localize(None)
    tests = _calendar_tests(name, moments.to_period("D"), zone)
    if len(np.unique(clock := seconds_on_clock(moments))) < 2:
        return tests
    seconds = np.sort(ordinals(moments, "s"))
    if seconds[-1] - seconds[0] <= MOST_HOURS * 3600:
        starts = [np.datetime64(int(start), "s") for start in _round_times(seconds)]
        texts = [str(start).replace("T", " ").removesuffix(":00") for start in starts]
        tests += [make_test(name, "date", "from", text, unit="s", zone=zone) for text in texts]
    return tests + _clock_tests(name, clock, zone) if seconds[-1] - seconds[0] > SECONDS["days"] else tests


def _clock_tests(name: str, seconds: Float[np.ndarray, " n"], zone: str | None) -> list[Test]:
    seconds = np.sort(np.floor(seconds))
    distinct = np.unique(seconds).tolist()
    if len(distinct) <= MOST_CODES:
        conditions = [("is", time) for time in distinct] + [("from", time) for time in distinct[1:]]
    else:
        conditions = [("from", time) for time in _round_times(seconds)]
    return [make_test(name, "time", relation, _clock_text(time), zone=zone) for relation, time in conditions]


def _round_times(seconds: Float[np.ndarray, " n"]) -> list[float]:
    """Whole hours among the sorted times, or finer steps if these span only a few hours."""
    span = seconds[-1] - seconds[0]
    step = next((step for step in CLOCK_STEPS if span <= MOST_CLOCK_STEPS * step), CLOCK_STEPS[-1])
    # Latest first, so that a gap in the times is split where they resume.
    return _useful(np.arange(seconds[-1] // step, seconds[0] // step, -1) * step, seconds, "left")


def _clock_text(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{second:02}".removesuffix(":00")
