"""Turns a table's cells into numbers, and names the line and column of any that is not one."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from cbslice_jax._inputs.files.columns import some
from cbslice_jax._inputs.names import fold, match_names
from cbslice_jax._inputs.values import ANNOTATION_WORDS, MAX_CONCEPTS, ROUNDING, logits_from_probabilities

LIST_WRAPPING = r"^(tensor|array)|[\[\]()]|np\.\w+\("
ITEM_SEPARATOR = r"\s*[,;|]\s*|\s+"
ITEM_SEPARATOR_BESIDE_DECIMAL_COMMAS = r"\s*[;|]\s*|,?\s+"
LIST_SIGNS = r"[\[(;|]|\d\s+[-−\d]|,.*[,.]|\..*,"
EMPTY_WORDS = frozenset({"", "nan", "na", "n/a", "<na>", "null"})


def _stored(cells: pa.Array) -> pa.Array:
    """The plain Arrow data inside an extension type, such as the lists of a tensor column."""
    return cells.storage if isinstance(cells, pa.ExtensionArray) else cells


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _any_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def _all_hold_one(lists: pa.Array) -> bool:
    return bool((pc.list_value_length(lists).fill_null(0).to_numpy() == 1).all())


def split_lists(texts: pa.Array) -> pa.Array:
    """The items of lists that are written as text. In 1,5;-2,25 the commas are decimal marks."""
    bare = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, LIST_WRAPPING, ""))
    has_other_separator = _any_match(bare, r"[;|]") or (
        _any_match(bare, r"\s") and not _any_match(bare, r"\.")
    )
    if has_other_separator and _any_match(bare, r"\d,\d"):
        return pc.split_pattern_regex(bare, ITEM_SEPARATOR_BESIDE_DECIMAL_COMMAS)
    return pc.split_pattern_regex(bare, ITEM_SEPARATOR)


class Batch(NamedTuple):
    columns: list[pa.Array]
    lines: Int[np.ndarray, " rows"]


class Column(NamedTuple):
    name: str
    cells: pa.Array
    lines: Int[np.ndarray, " rows"]

    def text(self) -> pa.Array:
        cells = _stored(self.cells)
        while _is_list(cells.type) and _all_hold_one(cells):
            cells = pc.list_flatten(cells)
        if pa.types.is_nested(cells.type):
            raise ValueError(
                f"column {self.name!r} holds nested data: give one number, name or path per row."
            )
        return pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")

    def entries(self) -> list[Any]:
        """Each cell as text, apart from the bytes or pixels of an image and ids that are binary."""
        cells, kind = self.cells, self.cells.type
        if pa.types.is_struct(kind) and {"bytes", "path"} <= {field.name for field in kind}:
            return [cell and (cell["bytes"] or cell["path"]) for cell in cells.to_pylist()]
        if isinstance(kind, pa.FixedShapeTensorType) and len(kind.shape) > 1 and not cells.null_count:
            return list(cells.to_numpy_ndarray())
        if kind == pa.uuid():
            return [str(cell or "") for cell in cells.to_pylist()]
        try:
            return self.text().to_pylist()
        except pa.ArrowInvalid:
            return [cell.hex() if cell and fold(self.name) != "image" else cell for cell in cells.to_pylist()]

    def items(self, width: int | None) -> list["Column"]:
        """A column for each place of the cells' lists: `width` of them, or as many as in the first."""
        lists = self._lists()
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        width = width or int(lengths[0])
        if (is_odd := (lengths != width) | (width > MAX_CONCEPTS)).any():
            raise ValueError(
                f"line {self.lines[is_odd.argmax()]}, "
                f"column {self.name!r} holds a list of {lengths[is_odd.argmax()]:,}, "
                f"where {width:,} concepts are expected (the limit is {MAX_CONCEPTS:,}). "
                "Was it shortened with '...'?"
            )
        items = [pc.list_element(lists, place) for place in range(width)]
        return [self._replace(cells=cells) for cells in items]

    def flattened(self, width: int | None) -> Column:
        """Every cell's numbers, one after another: `width` for each, or as many as in the first."""
        if not pa.types.is_nested(_stored(self.cells).type) and not _any_match(self.text(), LIST_SIGNS):
            lengths, cells = np.ones(len(self.lines), int), self.cells
        else:
            self.check_commas_are_separators()
            lists = self._lists()
            lengths, cells = pc.list_value_length(lists).fill_null(0).to_numpy(), pc.list_flatten(lists)
        width = width or max(int(lengths[0]), 1)
        if (is_odd := lengths != width).any():
            raise ValueError(
                f"line {self.lines[is_odd.argmax()]}, column {self.name!r} holds a list of "
                f"{lengths[is_odd.argmax()]:,}, where {width:,} numbers are expected. "
                "Is it empty, or shortened with '...'?"
            )
        return Column(self.name, cells, np.repeat(self.lines, width))

    def one_hot(self, values: list[str]) -> list["Column"]:
        """For each of `values`, a column that says whether the cell names it. An empty cell is unknown."""
        encoded = self.text().dictionary_encode()
        words, positions = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        # pandas writes whole numbers as 4.0 in a column with gaps.
        whole = match_names([word.removesuffix(".0") for word in words], values)
        table = np.full((len(values), len(words)), np.nan)
        for index, place in enumerate(match_names(words, values)):
            place = whole[index] if place is None else place
            if place is not None:
                table[:, index] = np.arange(len(values)) == place
            elif fold(words[index]) not in EMPTY_WORDS:
                self.refuse(positions == index, f"Use one of {some(values)}, or an empty cell for unknown.")
        return [self._replace(cells=pa.array(row[positions])) for row in table]

    def _lists(self) -> pa.Array:
        """Each cell's items. An axis of length 1 around them is dropped."""
        lists = _stored(self.cells)
        if not pa.types.is_nested(lists.type):
            return split_lists(self.text())
        while _is_list(lists.type) and _is_list(lists.type.value_type) and _all_hold_one(lists):
            lists = pc.list_flatten(lists)
        is_tensor = isinstance(self.cells.type, pa.FixedShapeTensorType)
        if not _is_list(lists.type) or (is_tensor and sum(size > 1 for size in self.cells.type.shape) > 1):
            raise ValueError(f"column {self.name!r} holds {self.cells.type}: give a flat list of numbers.")
        return lists

    def check_commas_are_separators(self) -> None:
        """The model's outputs are seldom whole numbers, so 1,50,-2,25 may be two of them."""
        if pa.types.is_nested(_stored(self.cells).type):
            return
        pair = r"[-−+]?\d+,\d+(?:[eE][-+]?\d+)?"
        if pc.all(pc.match_substring_regex(self.text(), rf"^[\[(]?{pair}(?:,{pair})*[\])]?$")).as_py():
            raise ValueError(
                f"{self.describe(0)}, whose commas could be decimal marks or separators. "
                "Write decimal points, or put semicolons between the numbers."
            )

    def describe(self, row: int) -> str:
        return f"line {self.lines[row]}, column {self.name!r} holds {self.text()[row].as_py()[:40]!r}"

    def refuse(self, bad: Bool[np.ndarray, " rows"], cure: str) -> None:
        if bad.any():
            raise ValueError(f"{self.describe(int(bad.argmax()))}. {cure}")


class NumberParser:
    """Reads decimal points or decimal commas. A file with both is refused, since 1,234 is then ambiguous."""

    def __init__(self) -> None:
        self._first_use: dict[str, str] = {}

    def logits(self, column: Column) -> Float[np.ndarray, " rows"]:
        numbers = self._numbers(column, {}, "That is not a number: write it like -1.25, or drop the row.")
        column.refuse(np.isnan(numbers), "NaN cannot be audited: fix the encoder or drop the row.")
        return numbers

    def logits_of_probabilities(self, column: Column) -> Float[np.ndarray, " rows"]:
        probs = self.logits(column)
        cure = "Probabilities lie within [0, 1]: if these are logits, name the columns logit:NAME."
        column.refuse(np.abs(probs - 0.5) > 0.5 + ROUNDING, cure)
        return logits_from_probabilities(probs, column.name)[:, 0]

    def vectors(self, column: Column, kind: str, width: int | None) -> Float[np.ndarray, "rows width"]:
        """Embeddings or class probabilities, from one number or one list in each cell."""
        items = column.flattened(width)
        numbers = self._numbers(items, {}, "That is not a number: write it like 0.25, or drop the row.")
        items.refuse(~np.isfinite(numbers), f"The {kind} must be finite: fill it in or drop the row.")
        if kind == "probabilities":
            items.refuse(np.abs(numbers - 0.5) > 0.5 + ROUNDING, "Probabilities lie within [0, 1].")
        return numbers.astype(np.float32 if kind == "embeddings" else float).reshape(len(column.lines), -1)

    def annotations(self, column: Column) -> Float[np.ndarray, " rows"]:
        cure = "Use 1 or 0, yes or no, a soft value between, or an empty cell for unknown."
        numbers = self._numbers(column, ANNOTATION_WORDS, cure)
        column.refuse((np.abs(numbers - 0.5) > 0.5 + ROUNDING) & (numbers != -1), cure)
        return numbers

    def _numbers(self, column: Column, words: dict[str, float], cure: str) -> Float[np.ndarray, " rows"]:
        if pa.types.is_floating(column.cells.type) or pa.types.is_integer(column.cells.type):
            return column.cells.to_numpy(zero_copy_only=False)
        if not words and len(self._first_use) == 1 and "." in self._first_use:
            with contextlib.suppress(pa.ArrowException):
                return column.cells.cast(pa.float64()).to_numpy()
        cells = column.text()
        self._check_one_decimal_mark(column, cells)
        if "," in self._first_use:
            cells = pc.replace_substring(cells, ",", ".")
        try:
            return cells.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            encoded = cells.dictionary_encode()
        positions, numbers = encoded.indices.to_numpy(), np.empty(len(encoded.dictionary))
        for index, word in enumerate(map(fold, encoded.dictionary.to_pylist())):
            try:
                numbers[index] = float(words.get(word, word.replace("−", "-")))
            except ValueError:
                column.refuse(positions == index, cure)
        return numbers[positions]

    def _check_one_decimal_mark(self, column: Column, cells: pa.Array) -> None:
        for mark in sorted({".", ","} - set(self._first_use)):
            if (row := pc.index(pc.match_substring(cells, mark), True).as_py()) >= 0:
                self._first_use[mark] = column.describe(row)
        if len(self._first_use) == 2:
            raise ValueError(
                f"{self._first_use[',']}, while {self._first_use['.']}. "
                "Write all numbers with one decimal mark and no thousands separator."
            )
