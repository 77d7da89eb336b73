"""Finds the header and separator of a text table, and reads its rows in batches."""

import csv
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from cbslice_jax._inputs.files.archive import check_unpacked_size
from cbslice_jax._inputs.files.cells import Batch
from cbslice_jax._inputs.files.columns import (
    CONCEPT_KEYS,
    FRACTION,
    OUTPUT_KINDS,
    VECTOR_KINDS,
    Naming,
    Role,
)
from cbslice_jax._inputs.names import fold
from cbslice_jax._inputs.values import ANNOTATION_WORDS

HEADER_SEARCH_LINES = 50
CLASS_ROLES = (("label", None), ("prediction", None))
SEPARATORS = ",;\t|"
BLOCK_BYTES = 2**24


def _find_header(path: Path, naming: Naming) -> tuple[int, str, list[str]]:
    """The header's line number, separator and cells. Titles and notes above it are passed over."""
    with path.open(encoding="utf-8-sig", newline="") as stream:
        lines = list(itertools.islice(stream, HEADER_SEARCH_LINES))

    def roles(index: int, separator: str) -> list[Role]:
        cells = [cell.strip(' "\r\n') for cell in lines[index].split(separator)]
        return [role for cell in cells if not _is_value(cell.strip("[]")) and (role := naming.role(cell))]

    def merit(index: int, separator: str) -> tuple[int, int]:
        """How many columns a line names. One that holds a fraction is data, whatever its words."""
        is_data = any(FRACTION.fullmatch(cell.strip()) for cell in lines[index].split(separator))
        return 0 if is_data else len(roles(index, separator)), lines[index].count(separator)

    if not lines:
        raise ValueError("the table has no rows.")
    by_shape = _first_full_row(lines)
    by_names = max(itertools.product(range(len(lines)), SEPARATORS), key=lambda each: merit(*each))
    # A data row may hold a word such as "text", so names count only if they include the model's outputs.
    kinds = {kind for kind, _ in roles(*by_names)}
    names_outputs = bool(kinds & {*CONCEPT_KEYS, *VECTOR_KINDS}) or {"label", "prediction"} <= kinds
    is_better = names_outputs and len(roles(*by_names)) > len(roles(*by_shape))
    index, separator = by_names if is_better else by_shape
    return index + 1, separator, next(csv.reader([lines[index]], delimiter=separator, skipinitialspace=True))


def _first_full_row(lines: list[str]) -> tuple[int, str]:
    """The first line that is as wide as most, and mostly filled; and the separator that makes it so."""
    rows = re.split(r"\r\n|\r|\n", re.sub(r'"[^"]*"', "quoted", "".join(lines)))
    found = [(0, 0, 0, SEPARATORS[0])]
    for separator in SEPARATORS:
        split = {index: row.split(separator) for index, row in enumerate(rows) if separator in row}
        for width, times in Counter(map(len, split.values())).most_common(1):
            filled = {
                index: sum(bool(cell.strip()) for cell in cells)
                for index, cells in split.items()
                if len(cells) == width
            }
            enough = min(width // 2 + 1, max(filled.values()))
            found.append((times, width, next(i for i, count in filled.items() if count >= enough), separator))
    _, _, index, separator = max(found, key=lambda each: each[:2])
    return index, separator


def open_text(path: Path, naming: Naming) -> tuple[list[str], Iterator[Batch]]:
    check_unpacked_size("the table", path.stat().st_size)
    header_line, separator, header = _find_header(path, naming)
    kinds = [role[0] if (role := naming.role(name)) and role[1] else "" for name in header]
    outputs = [place for place, kind in enumerate(kinds) if kind in OUTPUT_KINDS]
    numeric = outputs or [place for place, kind in enumerate(kinds) if kind == "true"]
    classes = [place for place, name in enumerate(header) if naming.role(name) in CLASS_ROLES]
    blank_lines, ragged_rows = set(), []

    def on_ragged_row(row: Any) -> str:
        if row.text.strip(f" \t{separator}"):
            ragged_rows.append(row)
        blank_lines.add(row.number)
        return "skip"

    def check_no_ragged_row() -> None:
        for row in ragged_rows:
            raise ValueError(
                f"line {row.number} has {row.actual_columns} cells and the header has {len(header)}. Is the "
                f"file truncated, or does a cell hold an unquoted {separator!r}? It starts {row.text[:40]!r}."
            )

    def batches() -> Iterator[Batch]:
        names = [str(index) for index in range(len(header))]
        lines = (line for line in itertools.count(header_line + 1) if line not in blank_lines)
        for batch in pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(
                skip_rows=header_line, column_names=names, use_threads=False, block_size=BLOCK_BYTES
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ):
            check_no_ragged_row()
            numbered = Batch(batch.columns, np.fromiter(lines, int, len(batch)))
            _check_quotes_closed(numbered, separator, header, numeric or classes)
            yield numbered
        check_no_ragged_row()

    return header, batches()


def _check_quotes_closed(batch: Batch, separator: str, header: list[str], telling: list[int]) -> None:
    """A stray quote would silently swallow the rows below it, so no cell may hold the makings of a row.

    Such a row has a number, or a class that another row has, in each of the `telling` columns.
    """

    @functools.cache
    def seen(index: int) -> set[str]:
        return {fold(cell) for cell in batch.columns[index].unique().to_pylist()} - {""}

    for place, column in enumerate(batch.columns):
        content = bytes(column.buffers()[2] or b"")
        if b"\n" not in content and b"\r" not in content:
            continue
        for line, text in zip(batch.lines, column.to_pylist(), strict=True):
            lines = [each.split(separator) for each in text.splitlines() if each.strip(f" {separator}")]
            if len(lines) < 2 or len(lines[1]) <= place or len(lines[0]) < len(header) - place:
                continue
            # The cell would hold the end of its own row, and then the start of the next.
            row = lines[1][:place] + lines[0][place - len(header) :]
            others = [index for index in telling if index != place]
            if telling and all(_is_value(row[i]) or fold(row[i]) in seen(i) for i in others):
                raise ValueError(
                    f"a cell on line {line} opens a quote and runs on through other rows. "
                    'Quote the whole cell, and double the quotes inside it ("").'
                )


def _is_value(cell: str) -> bool:
    word = fold(cell).strip('"')
    return bool(re.fullmatch(r"[-−+]?(inf|[.,]*\d[\d.,e+-]*)", word) or (word and word in ANNOTATION_WORDS))
