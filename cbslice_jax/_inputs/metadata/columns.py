"""Reads a metadata column as its distinct values, in the type that it was declared with."""

import dataclasses
import datetime
import sys
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int, Shaped
lazy import pandas as pd

from cbslice_jax._inputs.names import fold, tidy
from cbslice_jax._inputs.values import UNKNOWN_WORDS, check_column

# "NA", "none" and "unknown" are common names of real categories, and count as missing only among numbers.
MISSING_CATEGORIES = UNKNOWN_WORDS - {"na", "none", "unknown"} | {"nat"}

TextKind = Literal["untyped", "text", "category"]
"""Cells that may be anything, as in a CSV file; strings; and the codes of a categorical column."""
Kind = Literal[TextKind, "number", "date", "period", "time", "duration"]


@dataclasses.dataclass(frozen=True)
class Untyped:
    """Cells from a file that declares no types, so that their kind has to be inferred."""

    cells: Shaped[np.ndarray, " n"]

    def __len__(self) -> int:
        return len(self.cells)


class Column(NamedTuple):
    """The distinct values, and which of them each row has; −1 where it has none.

    Text is a list, numbers are an array, and dates, periods and durations are a pandas index. Times of day
    are seconds since midnight.
    """

    kind: Kind
    values: Any
    positions: Int[np.ndarray, " n"]
    has_placeholders: bool = False
    """Whether text such as "?" stood for some of the missing values."""

    @property
    def is_text(self) -> bool:
        return self.kind in ("untyped", "text", "category")

    @property
    def counts(self) -> Int[np.ndarray, " distinct"]:
        return np.bincount(self.positions[self.positions >= 0], minlength=len(self.values))

    def per_row(self, outcomes: Shaped[np.ndarray, " distinct"]) -> Int[np.ndarray, " n"]:
        """Each row's outcome, or −1 where it has no value."""
        return np.append(np.asarray(outcomes, np.int8), np.int8(-1))[self.positions]

    def only(self, is_kept: Bool[np.ndarray, " distinct"] | list[bool]) -> Self:
        """This column of text, with the other values made missing."""
        places = np.append(np.where(is_kept, np.cumsum(is_kept, dtype=int) - 1, -1), -1)
        values = [value for value, kept in zip(self.values, is_kept, strict=True) if kept]
        return self._replace(values=values, positions=places[self.positions])


def read_metadata_column(value: Any, argument: str, rows: int) -> Column:
    if isinstance(value, Untyped):
        return _of_text("untyped", check_column(value.cells, argument, rows))
    if isinstance(value, np.ma.MaskedArray):
        cells = zip(value.data.ravel(), np.ma.getmaskarray(value).ravel(), strict=True)
        value = [None if is_hidden else cell for cell, is_hidden in cells]
    if type(value).__module__.startswith("pyarrow"):
        value = value.to_pandas(integer_object_nulls=True)
    if type(value).__module__.startswith("pandas") and value.shape in ((rows,), (rows, 1)):
        return _of_pandas(value if value.ndim == 1 else value.iloc[:, 0])
    # As objects, since an array of strings gives every row the room of the longest.
    array = np.array(value, object) if isinstance(value, list | tuple) else value
    return _of_array(check_column(array, argument, rows))


def _of_pandas(series: Any) -> Column:
    pd = sys.modules["pandas"]
    series = pd.Series(series)
    if isinstance(series.dtype, np.dtype):
        return _of_array(series.to_numpy())
    positions, distinct = series.factorize()
    if isinstance(series.dtype, pd.CategoricalDtype):
        column = _of_text("category", [_code_text(code) for code in distinct])
    elif isinstance(distinct, pd.PeriodIndex):
        return Column("period", distinct, positions)
    elif isinstance(distinct, pd.DatetimeIndex):
        return Column("date", distinct, positions)
    else:
        column = _of_array(np.asarray(distinct))
    return column._replace(positions=np.append(column.positions, -1)[positions])


def _code_text(code: Any) -> str:
    """A missing value turns whole codes into floats, which leaves them the same codes."""
    return number_text(code) if isinstance(code, float) else str(code)


def number_text(number: float) -> str:
    """The shortest text that tells a number from every other."""
    return str(int(number)) if abs(number) < 2**53 and number == int(number) else str(number)


def _of_array(array: Shaped[np.ndarray, " n"]) -> Column:
    if array.dtype.kind in "Mm":
        return _of_times("date" if array.dtype.kind == "M" else "duration", array)
    if array.dtype.kind in "fiu" or array.dtype.name.startswith(("bfloat", "float")):
        return of_numbers(array)
    if array.dtype.kind == "b":
        distinct, positions = np.unique(array, return_inverse=True)
        return Column("category", [str(value) for value in distinct], positions)
    return _of_objects(array if array.dtype == object else array.tolist())


def of_numbers(array: Shaped[np.ndarray, " n"]) -> Column:
    """Whole numbers stay integers, since a float would merge long codes."""
    if array.dtype.kind in "iu":
        return Column("number", *np.unique(array, return_inverse=True))
    is_known, positions = ~np.isnan(array), np.full(len(array), -1)
    distinct, positions[is_known] = np.unique(array[is_known].astype(float), return_inverse=True)
    if array.dtype == np.float16:
        distinct = distinct.astype(np.float16).astype(str).astype(float)
    elif (np.abs(distinct[np.isfinite(distinct)]) < 2**24).all():
        single = distinct.astype(np.float32)
        # Through text, so that a float32 of 0.1 is not above 0.1, even once it has been widened.
        if (single == distinct).all() and (distinct.round(8) != distinct).any():
            distinct = single.astype(str).astype(float)
    return Column("number", distinct, positions)


def _of_times(kind: Kind, cells: Any) -> Column:
    index = {"date": pd.DatetimeIndex, "period": pd.PeriodIndex, "duration": pd.TimedeltaIndex}[kind]
    positions, distinct = index(cells).factorize()
    return Column(kind, distinct, positions)


def _of_objects(cells: Any) -> Column:
    if set(map(type, cells)) == {str}:
        return _of_text("text", cells)
    cells = [None if _is_null(cell) else cell for cell in cells]
    types = {type(cell) for cell in cells if cell is not None}

    def all_are(kinds: Any) -> bool:
        return all(issubclass(each, kinds) for each in types)

    if all_are(str | bytes):
        return _of_text("text", cells)
    if all_are(bool | np.bool_):
        return _of_text("category", cells)
    if all_are(datetime.timedelta | np.timedelta64):
        return _of_times("duration", cells)
    if {each.__name__ for each in types} == {"Period"}:
        return _of_times("period", cells)
    if all_are(datetime.datetime) and len({cell.tzinfo for cell in cells if cell is not None}) == 1:
        return _of_times("date", cells)
    if all_are(int | np.integer) and bool not in types:
        column = _of_text("text", cells)
        return Column("number", exact_numbers([int(word) for word in column.values]), column.positions)
    if all_are(Real | Decimal):
        return of_numbers(np.array([np.nan if cell is None else float(cell) for cell in cells]))
    return _of_text("untyped", cells)


def exact_numbers(numbers: list[float]) -> Shaped[np.ndarray, " distinct"]:
    """An array that keeps every digit of long codes."""
    is_long = any(isinstance(number, int) and abs(number) >= 2**53 for number in numbers)
    return np.array(numbers, object if is_long else float)


def _is_null(cell: Any) -> bool:
    return not isinstance(cell, str) and str(cell) in ("None", "nan", "NaN", "<NA>", "NaT")


def _of_text(kind: TextKind, cells: Any) -> Column:
    spellings = {cell: _text(cell) for cell in set(map(_hashable, cells))}
    values = sorted({text for text in spellings.values() if fold(text) not in MISSING_CATEGORIES})
    place = {text: index for index, text in enumerate(values)}
    positions = np.fromiter((place.get(spellings[_hashable(cell)], -1) for cell in cells), int, len(cells))
    return Column(kind, values, positions, any(text and text not in place for text in spellings.values()))


def _hashable(cell: Any) -> str | bytes:
    return cell if isinstance(cell, str | bytes) else "" if cell is None else str(cell)


def _text(cell: str | bytes) -> str:
    return tidy(cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell)
