"""Aligns pandas arguments by their index and column names, where other arrays go by position."""

import re
import sys
from collections.abc import Sequence
from typing import Any

from cbslice_jax._inputs.names import match_names, tidy


def is_pandas(value: Any, kind: str = "") -> bool:
    # Nothing is a pandas object unless the user has imported pandas, so there is no need to.
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(
        value, getattr(pandas, kind) if kind else (pandas.DataFrame, pandas.Series)
    )


def _counts_from_zero(index: Any) -> bool:
    return index.equals(sys.modules["pandas"].RangeIndex(len(index)))


def align_rows(**arguments: Any) -> dict[str, Any]:
    """The arguments, with every pandas object in the row order of the first argument."""
    indexed = {name: value for name, value in arguments.items() if is_pandas(value)}
    if not indexed:
        return arguments
    leader, first = next(iter(indexed.items()))
    for name, value in indexed.items():
        if value.index.equals(first.index):
            continue
        if value.index.is_unique and first.index.isin(value.index).all():
            if leader != next(iter(arguments)):
                raise ValueError(
                    f"{leader} and {name} have their rows in different orders, and {next(iter(arguments))} "
                    "has no index to say which is right. Put them in its order."
                )
            arguments[name] = value.loc[first.index]
        elif not (_counts_from_zero(first.index) or _counts_from_zero(value.index)):
            raise ValueError(
                f"The index of {name} does not match that of {leader}. Give them the same index, "
                "or pass .to_numpy() to pair rows by position."
            )
    return arguments


def column_names(value: Any) -> list[str] | None:
    """A DataFrame's column names; `None` if it only counts them, or is none."""
    if not is_pandas(value, "DataFrame") or _counts_from_zero(value.columns):
        return None
    return [tidy(name) for name in value.columns]


def _shared_start(names: Sequence[str]) -> int:
    """How many characters all the names begin with."""
    agree = [len(set(letters)) == 1 for letters in zip(*names, strict=False)]
    return [*agree, False].index(False)


def _stems(names: Sequence[str]) -> list[str]:
    """The names without the prefix and suffix that they all share, such as "true:" or "_logit"."""
    start = _shared_start(names)
    end = _shared_start([name[start:][::-1] for name in names])
    return [name[start : len(name) - end] for name in names]


def column_numbers(names: Sequence[str]) -> list[int] | None:
    """The numbers in names that differ in nothing else, such as c0, c1 and c10."""
    parts = [re.split(r"([0-9]{1,9})", name) for name in names]
    if len({len(each) for each in parts}) != 1:
        return None
    varying = [pieces for pieces in zip(*parts, strict=True) if len(set(pieces)) > 1]
    if len(varying) != 1 or not all(piece.isdecimal() for piece in varying[0]):
        return None
    numbers = [int(piece) for piece in varying[0]]
    return numbers if len(set(numbers)) == len(names) else None


def counted_order(names: Sequence[str]) -> list[int] | None:
    """The columns' places by rising number, if their names count up from 0 or 1 without a gap."""
    numbers = column_numbers(names)
    if numbers is None or min(numbers) > 1 or max(numbers) - min(numbers) != len(numbers) - 1:
        return None
    return sorted(range(len(numbers)), key=numbers.__getitem__)


def align_columns(value: Any, argument: str, names: Sequence[str] | None) -> Any:
    """A DataFrame with its columns in the order of `names`.

    One that shares no name goes by its columns' numbers, and without those by position.
    """
    if is_pandas(value, "DataFrame") and names is None and set(value.columns) == set(range(value.shape[1])):
        return value.sort_index(axis=1)
    if (offered := column_names(value)) is None or names is None:
        return value
    matches = match_names(names, offered), match_names(_stems(names), _stems(offered))
    order = min(matches, key=lambda places: places.count(None))
    if None not in order:
        return value.iloc[:, order]
    by_number = counted_order(offered)
    if by_number and len(offered) == len(names) and set(matches[0]) == {None}:
        column_of = dict(zip(counted_order(names) or range(len(names)), by_number, strict=True))
        return value.iloc[:, [column_of[place] for place in range(len(names))]]
    if all(place in (None, position) for position, place in enumerate(order)):
        return value
    raise ValueError(
        f"{argument} has no column for the concept {names[order.index(None)]!r}, and has others in another "
        "order. Columns are matched by name: rename them, or pass .to_numpy() to pair them by position."
    )
