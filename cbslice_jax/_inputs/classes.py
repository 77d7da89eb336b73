"""Turns labels and predictions, given as indices, names or ±1, into class indices."""

import re
from collections import defaultdict
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Real

from cbslice_jax._inputs.names import fold, match_names, tidy
from cbslice_jax._inputs.values import check_column, check_names

MAX_CLASSES = 25_000
# Text such as "3.5" may name a class, but many such values are scores.
MOST_FRACTIONAL_NAMES = 20
# "none" and "unknown" are left out: they are common names of real classes.
MISSING_WORDS = frozenset({"", "nan", "<na>"})
NUMBER = re.compile(r"[-+]?([0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})(e[-+]?[0-9]{1,2})?")


class Classes(NamedTuple):
    """The class names in index order. Unless `indexed`, a label that is a number is a name, not an index."""

    names: list[str]
    indexed: bool


class ClassColumn(NamedTuple):
    """Labels or predictions as given: their distinct values, and which of them each row has."""

    argument: str
    words: list[str]
    numbers: list[int] | None
    is_text: bool
    positions: Int[np.ndarray, " n"]

    def describe(self, index: int) -> str:
        row = (self.positions == index).argmax()
        return f"{self.argument} holds {self.words[index][:60]!r} at row {row} (counting from 0)"

    def as_numbers(self) -> Float[np.ndarray, " n"]:
        """Each row's number, or NaN throughout if these are names."""
        numbers = np.full(len(self.words), np.nan) if self.numbers is None else np.array(self.numbers, float)
        return numbers[self.positions]


def read_column(value: Any, argument: str, rows: int) -> ClassColumn:
    array = check_column(value, argument, rows)
    is_text = isinstance(array[0], str)
    if array.dtype.kind == "O":
        # Hashing texts is several times quicker than sorting them.
        texts = ["" if item is None else str(item) for item in array]
        place = {text: index for index, text in enumerate(sorted(set(texts)))}
        distinct, positions = np.array([*place], object), np.fromiter(map(place.get, texts), np.intp)
    else:
        distinct, positions = np.unique(array, return_inverse=True)
    check_class_count(len(distinct), argument)
    words = [tidy(item) for item in distinct.tolist()]
    numbers = [_whole_number(word) for word in words]
    whole = [number for number in numbers if number is not None]
    # Two spellings of one number, such as 250.0 and 250.00, may be two codes.
    are_numbers = len(whole) == len(words) and len(set(whole)) == len(set(map(fold, words)))
    column = ClassColumn(argument, words, whole if are_numbers else None, is_text, positions)
    for index, word in enumerate(words):
        if fold(word) in MISSING_WORDS:
            raise ValueError(f"{column.describe(index)}: every row needs a class, so fill it in or drop it.")
    may_be_names = is_text and len(words) <= MOST_FRACTIONAL_NAMES
    if None in numbers and not may_be_names and all(_number(word) is not None for word in words):
        fraction = column.describe(numbers.index(None))
        raise ValueError(f"{fraction}: give whole class indices or names, not scores.")
    return column


def _number(word: str) -> Decimal | None:
    """Exact, since a float would merge long ids."""
    word = {"true": "1", "false": "0"}.get(fold(word), fold(word).replace("−", "-"))
    return Decimal(word) if NUMBER.fullmatch(word) else None


def _whole_number(word: str) -> int | None:
    number = _number(word)
    return int(number) if number is not None and number == int(number) else None


def check_class_count(count: int, source: str) -> None:
    if count > MAX_CLASSES:
        raise ValueError(
            f"{source} has {count:,} classes, and the limit is {MAX_CLASSES:,}. "
            "Give classes, not scores or ids."
        )


def find_classes(
    labels: ClassColumn,
    predictions: ClassColumn | None,
    class_names: Any,
    head_predictions: Int[np.ndarray, " n"] | None,
    head_classes: int | None,
) -> Classes:
    """Works out which classes there are, and in which order the head scores them."""
    columns = [labels] if predictions is None else [labels, predictions]
    if class_names is not None:
        names = check_names(class_names, "class_names", head_classes)
        # Without a head to judge each column by, one that cannot hold indices speaks for both.
        are_names = all(None not in _by_name(column, names) for column in columns) and any(
            column.numbers is not None and not _could_be_indices(column.numbers, names) for column in columns
        )
        return Classes(names, indexed=head_predictions is not None or not are_names)
    named = [column for column in columns if column.numbers is None]
    if named and all(set(column.words) & set(named[0].words) for column in columns):
        named = columns
    if head_predictions is not None and head_classes is not None:
        if named:
            names = _order_as_head(_distinct_names(named), named[-1], head_predictions, head_classes)
            return Classes(names, indexed=True)
        if head_classes == 2 and _is_plus_minus_one(labels):
            return Classes(["-1", "1"], indexed=True)
        return Classes([str(index) for index in range(head_classes)], indexed=True)
    if len(named) == 1:
        raise ValueError(
            f"{named[0].describe(_first_name(named[0]))}, but the other class column holds only numbers. "
            "Use names in both or numbers in both, or give class_names."
        )
    if named:
        return Classes(_distinct_names(named), indexed=False)
    numbers = sorted({number for column in columns for number in column.numbers or ()})
    if {frozenset(column.numbers or ()) for column in columns} == {frozenset({-1, 1}), frozenset({0, 1})}:
        return Classes(["0", "1"], indexed=True)
    return Classes([str(number) for number in numbers], indexed=False)


def _first_name(column: ClassColumn) -> int:
    return next((index for index, word in enumerate(column.words) if _whole_number(word) is None), 0)


def _is_plus_minus_one(column: ClassColumn) -> bool:
    return column.numbers is not None and -1 in column.numbers and set(column.numbers) <= {-1, 1}


def _distinct_names(columns: list[ClassColumn]) -> list[str]:
    """Sorted names. Spellings such as "cat" and "Cat." are two classes only if every column has both."""
    alike: dict[object, list[set[str]]] = defaultdict(lambda: [set() for _ in columns])
    for place, column in enumerate(columns):
        for word in column.words:
            alike[fold(word).rstrip(".") if _number(word) is None else _number(word)][place].add(word)
    names: list[str] = []
    for by_column in alike.values():
        spellings = sorted(set().union(*by_column))
        # A code such as 250.00 that is never predicted is still a class of its own.
        checked = by_column if _number(spellings[0]) is None else by_column[:1]
        if all(len(used) == len(spellings) for used in checked):
            names += spellings
        elif all(len(used) <= 1 for used in by_column) and len(set(map(fold, spellings))) == 1:
            names.append(next(word for used in by_column for word in used))
        else:
            raise ValueError(
                f"labels and predictions hold both {spellings[0]!r} and {spellings[1]!r}. If these are "
                "one class, spell it one way; if they are two, give class_names."
            )
    return sorted(names)


def _order_as_head(
    names: list[str], column: ClassColumn, head_predictions: Int[np.ndarray, " n"], count: int
) -> list[str]:
    """Names each output of the head after the rows that it wins, where the data leave no doubt."""
    if len(names) > count:
        raise ValueError(
            f"labels and predictions name {len(names)} classes, but the head has {count}. "
            "Check their spelling, and that this is the right head."
        )
    given = class_indices(column, Classes(names, indexed=False))
    pairs, votes = np.unique(head_predictions * np.int64(len(names)) + given, return_counts=True)
    output_of: dict[str, int] = {}
    for pair in pairs[np.argsort(-votes, kind="stable")].tolist():
        output, name = divmod(pair, len(names))
        if names[name] not in output_of and output not in output_of.values():
            output_of[names[name]] = output
    if len(names) == count and all(names[output] == name for name, output in output_of.items()):
        return names
    # Labels are weaker evidence than predictions: they can only confirm the sorted order.
    unplaced = [name for name in names if name not in output_of]
    if column.argument != "predictions" or (unplaced and len(output_of) < count - 1):
        raise ValueError(
            "labels are names, and the data do not show which output of the head belongs to each. "
            "Give class_names in the head's order (--class-names FILE for the command)."
        )
    name_of = {output: name for name, output in output_of.items()}
    return [name_of.get(output, unplaced[0] if unplaced else f"class {output}") for output in range(count)]


def class_indices(
    column: ClassColumn, classes: Classes, head_predictions: Int[np.ndarray, " n"] | None = None
) -> Int[np.ndarray, " n"]:
    """The class index of each row.

    Classes that were only gathered from the data may be incomplete, so one that is new to them is −1.
    """
    indices = _by_name(column, classes.names)
    if classes.indexed and _are_indices(column, classes.names, head_predictions):
        indices = list(_numbers_as_indices(column, len(classes.names)))
    if None in indices and (classes.indexed or (len(indices) > 1 and set(indices) == {None})):
        some = ", ".join(repr(name[:60]) for name in classes.names[:4])
        more = ", ..." if len(classes.names) > 4 else ""
        raise ValueError(
            f"{column.describe(indices.index(None))}, which is not among the {len(classes.names)} classes "
            f"({some}{more}). Spell it as in class_names."
        )
    return np.array([-1 if index is None else index for index in indices], np.int32)[column.positions]


def _by_name(column: ClassColumn, names: list[str]) -> list[int | None]:
    """The class that each value names. A whole number names its class in any spelling, as 3 or 3.0."""
    by_word = match_names(column.words, names)
    if column.numbers is None:
        return by_word
    named_by: dict[int | None, list[int]] = defaultdict(list)
    for index, name in enumerate(names):
        named_by[_whole_number(name)].append(index)
    return [
        named_by[number][0] if len(named_by[number]) == 1 else index
        for number, index in zip(column.numbers, by_word, strict=True)
    ]


def check_renaming(labels: ClassColumn, old: list[str], new: list[str]) -> None:
    """Labels that name a head's classes by number, as 0, 1 and 3, would become indices under new names."""
    by_old, by_new = _by_name(labels, old), _by_name(labels, new)
    if labels.numbers is not None and None not in by_old and by_old not in (labels.numbers, by_new):
        raise ValueError(
            "The head's classes are named by numbers, which the labels seem to use. "
            "Leave out --class-names, or write the labels as its names."
        )


def _could_be_indices(numbers: list[int], names: list[str]) -> bool:
    return min(numbers) >= 0 and max(numbers) < len(names)


def _are_indices(
    column: ClassColumn, names: list[str], head_predictions: Int[np.ndarray, " n"] | None
) -> bool:
    """Where numbers name the classes, 3 may be a name or an index. If it can be both, the head decides."""
    if (numbers := column.numbers) is None:
        return False
    by_name = _by_name(column, names)
    if not _could_be_indices(numbers, names):
        return None in by_name
    differing = [place for place, index in enumerate(by_name) if index not in (None, numbers[place])]
    if not differing:
        return True
    if head_predictions is not None:
        named = [-1 if index is None else index for index in by_name]
        readings = np.array([named, numbers])[:, column.positions]
        as_names, as_indices = ((readings == head_predictions) & (readings[0] != readings[1])).sum(axis=1)
        if max(as_names, as_indices) > 3 * min(as_names, as_indices) + 3:
            return bool(as_indices > as_names)
    # Folders named 0, 1, 10, 2 and so on give such classes, and their labels come as indices.
    are_shuffled_indices = set(map(_whole_number, names)) == set(range(len(names)))
    if None in by_name or (not column.is_text and (head_predictions is None or are_shuffled_indices)):
        return True
    raise ValueError(
        f"{column.describe(differing[0])}, which could be the class of that name, or an index that "
        f"stands for {names[numbers[differing[0]]]!r}. Leave out the class names, or give names that are "
        "not numbers."
    )


def _numbers_as_indices(column: ClassColumn, count: int) -> list[int]:
    numbers = column.numbers or []
    if count == 2 and _is_plus_minus_one(column):
        return [max(number, 0) for number in numbers]
    for index, number in enumerate(numbers):
        if not 0 <= number < count:
            one_based = min(numbers) >= 1 and max(numbers) == count
            cure = "They look 1-based: subtract 1." if one_based else "Drop such rows, or check the head."
            raise ValueError(f"{column.describe(index)}, outside the classes 0 to {count - 1}. {cure}")
    return numbers


def check_not_shifted(labels: Real[np.ndarray, " n"], predicted: Real[np.ndarray, " n"]) -> None:
    """Catches 1-based labels that stay in range, because there is no head or the last class is absent."""
    as_given, shifted = np.mean(labels == predicted), np.mean(labels - 1 == predicted)
    if 1 <= labels.min() < labels.max() and shifted > 0.5 and shifted > 2 * as_given:
        raise ValueError(
            f"labels look 1-based: {as_given:.0%} of them equal the predictions, and {shifted:.0%} would "
            "after subtracting 1. Subtract 1."
        )


def check_order(
    labels: Int[np.ndarray, " n"], predictions: Int[np.ndarray, " n"], names: list[str], by_name: bool
) -> None:
    """Catches classes in another order than the head's: no model takes a for b and b for a throughout.

    Indices leave less room for that mistake than names, so they need three classes and most rows in a ring.
    """
    pairs, counts = np.unique(labels * np.int64(len(names)) + predictions, return_counts=True)
    label, prediction = np.divmod(pairs, len(names))
    sizes = np.bincount(labels, minlength=len(names))
    is_usual = (2 * counts > sizes[label]) & (counts >= 5) & (label != prediction)
    taken_for = dict(zip(label[is_usual].tolist(), prediction[is_usual].tolist(), strict=True))
    while len(ring := {a: b for a, b in taken_for.items() if b in taken_for}) < len(taken_for):
        taken_for = ring
    accuracy = np.mean(labels == predictions)
    if ring and (by_name or (len(ring) > 2 and 2 * sizes[list(ring)].sum() > len(labels) and accuracy > 0)):
        first, second = next(iter(ring.items()))
        raise ValueError(
            f"The classes look out of order: most rows of {names[first]!r} are predicted as "
            f"{names[second]!r}, and most of those as {names[ring[second]]!r}. Give class_names, or number "
            "the labels, in the order of the head's outputs."
        )
