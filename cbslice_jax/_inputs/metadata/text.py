"""Tells whether a column of text spells numbers, dates or times, and reads it as such."""

import re

import numpy as np
lazy import pandas as pd

from cbslice_jax._inputs.metadata.columns import Column, Kind, exact_numbers
from cbslice_jax._inputs.names import fold
from cbslice_jax._inputs.values import UNKNOWN_WORDS

MAX_CATEGORIES = 500
MOST_CODES = 12
"""Up to this many numbers may be codes, so each gets a test of its own besides the thresholds."""

NUMBER = re.compile(r"[-+−]?(\d{1,99}([.,]\d{0,99})?|[.,]\d{1,99})(e[-+]?\d{1,3})?|[-+−]?inf")
SPELLINGS: dict[Kind, re.Pattern[str]] = {
    "number": NUMBER,
    "date": re.compile(r"\d{4}[-/]\d\d[-/]\d\d([t ]\d\d:.*)?"),
    "period": re.compile(r"(19|20)\d\d(-(0[1-9]|1[0-2])|q[1-4])"),
    "time": re.compile(r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?|(0?[1-9]|1[0-2]):[0-5]\d ?[ap]m"),
    "duration": re.compile(r"-?\d+ days?(,? \+?\d\d?:\d\d:\d\d(\.\d+)?)?"),
}
THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}([,.'\s]\d{3})+([.,]\d+)?")
_DAY, _MONTH = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])"
_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
LOCAL_DATE = re.compile(
    r"(\d\d?[-/. ](\d\d?|[a-z]{3,9})[-/. ]\d{4}|\d\d?/\d\d?/\d\d|[a-z]{3,9} \d\d?, \d{4}"
    rf"|{_DAY}[-/. ]{_MONTH_NAME}[-/. ]\d\d)(,? \d.*)?"
)
SHORT_DATE = re.compile(rf"({_DAY}[-.]{_MONTH}|{_MONTH}[-.]{_DAY})[-.]\d\d(,? \d.*)?")
PADDED_DATE = re.compile(r"\d\d[-.]\d\d[-.]\d\d")


def check_spelling(argument: str, column: Column) -> None:
    """Refuses dates and numbers that would be misread, or pass for categories."""
    words = [fold(value) for value in column.values if has_digit(value)]
    if not words:
        return
    # A few values such as 1.2.10 are more likely versions than dates.
    may_be_dates = len(words) > MOST_CODES or all(map(PADDED_DATE.match, words))
    dates = [word for word in words if LOCAL_DATE.fullmatch(word) or SHORT_DATE.fullmatch(word)]
    if len(dates) > 0.9 * len(words) and (may_be_dates or any(map(LOCAL_DATE.fullmatch, dates))):
        raise ValueError(f"{argument} has dates such as {dates[0]!r:.40}: write them as 2024-12-31.")
    grouped = [word for word in words if THOUSANDS.fullmatch(word)]
    plain = [word for word in words if not THOUSANDS.fullmatch(word)]
    has_decimal_comma = any("," in word for word in plain)
    unclear = [word for word in grouped if not NUMBER.fullmatch(word) or ("," in word) != has_decimal_comma]
    if unclear and all(map(NUMBER.fullmatch, plain)):
        raise ValueError(
            f"{argument} has numbers such as {unclear[0]!r:.40}: write them without thousands separators."
        )


def has_digit(text: str) -> bool:
    return re.search(r"\d", text) is not None


def without_unknowns(column: Column) -> Column:
    """Among numbers and dates, words such as "NA" say that the value is missing."""
    return column.only([fold(value) not in UNKNOWN_WORDS for value in column.values])


def infer_kind(name: str, column: Column) -> Kind:
    """What a column of text holds, apart from a few words such as "declined"."""
    if column.kind == "category":
        return "category"
    known = without_unknowns(column)
    words, counts = [fold(value) for value in known.values], known.counts
    for kind, pattern in SPELLINGS.items():
        fits = np.array([pattern.fullmatch(word) is not None for word in words], bool)
        spelled = [word for word, fit in zip(words, fits, strict=True) if fit]
        others = [value for value, fit in zip(known.values, fits, strict=True) if not fit]
        if not spelled or (others and len(spelled) <= MOST_CODES):
            continue
        if kind == "number" and _are_codes(spelled, column):
            return "category"
        if len(others) <= MOST_CODES and not any(map(has_digit, others)):
            return kind
        if len(spelled) > 2 * MOST_CODES and counts[~fits].sum() < 0.1 * counts.sum():
            raise ValueError(
                f"metadata {name!r} holds {kind}s, but also {max(others, key=has_digit)!r:.40}: write it as "
                "the others, or leave the cell empty. If these are codes, make the column categorical."
            )
    return "category"


def _are_codes(numerals: list[str], column: Column) -> bool:
    """Whether reading these as numbers would lose what they say."""
    is_few = len(numerals) <= MOST_CODES
    if column.kind == "text":
        # Text is taken at its word, unless a word among many numbers is why it came as text.
        is_postcode = all(re.fullmatch(r"\d{5,}", word) for word in numerals)
        has_words = column.has_placeholders or len(numerals) < len(column.values)
        if is_few or is_postcode or not has_words:
            return True
    if len(numerals) > MAX_CATEGORIES:
        return False
    # Among many numbers, tables that were joined write both 70 and 70.0, and clocks write 07.
    spellings = set(numerals) if is_few else {re.sub(r"[.,]0$", "", word) for word in numerals}
    is_padded = any(re.fullmatch(r"0\d+" if is_few else r"0\d\d+", word) for word in numerals)
    # 3.10 beside 3.9 is a version, since a column of measurements would have 3.90, or 3.1.
    is_version = any(re.fullmatch(r"\d+\.[1-9]0", word) for word in numerals) and any(
        re.fullmatch(r"\d+\.\d", word) for word in numerals
    )
    return is_padded or is_version or len(set(map(read_number, spellings))) < len(spellings)


def read_number(word: str) -> float:
    """A word that `NUMBER` matches. A whole number keeps all its digits."""
    word = word.replace(",", ".").replace("−", "-")
    whole = re.fullmatch(r"([-+]?\d+)(\.0*)?", word)
    return int(whole[1]) if whole else float(word)


def spells(kind: Kind, column: Column) -> list[bool]:
    return [SPELLINGS[kind].fullmatch(fold(value)) is not None for value in column.values]


def read_as(kind: Kind, name: str, column: Column) -> Column:
    """A column of text as that kind. Values that spell something else become missing."""
    column = column.only(spells(kind, column))
    words = [fold(value) for value in column.values]
    if kind == "number":
        return Column(kind, exact_numbers([read_number(word) for word in words]), column.positions)
    if kind == "time":
        return Column(kind, np.array([seconds_of_day(word) for word in words]), column.positions)
    try:
        return Column(kind, _read_times(kind, [word.upper() for word in words]), column.positions)
    except (ValueError, TypeError) as error:
        raise ValueError(f"metadata {name!r} holds a {kind} that cannot be read: {error!s:.100}") from error


def seconds_of_day(word: str) -> float:
    hours, minutes, *seconds = map(float, word.rstrip(" apm").split(":"))
    if word.endswith("m"):
        hours = hours % 12 + (12 if word.endswith("pm") else 0)
    return 3600 * hours + 60 * minutes + sum(seconds)


def _read_times(kind: Kind, words: list[str]) -> object:
    if kind == "duration":
        return pd.to_timedelta([word.lower() for word in words])
    if kind == "period":
        return pd.PeriodIndex([pd.Period(word) for word in words])
    offset = re.compile(r"(?<=:\d\d)(\.\d+)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)$")
    words = [word.replace("/", "-").replace(" UTC", "Z") for word in words]
    if len({found and found[2] for found in map(offset.search, words)}) > 1:
        # No one zone fits, so each keeps the time on its own clock.
        words = [offset.sub(r"\1", word) for word in words]
    try:
        return pd.to_datetime(words, format="ISO8601")
    except ValueError:
        return pd.to_datetime(words, format="mixed")
