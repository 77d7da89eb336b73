"""Reads a CSV, TSV or Parquet table, in batches, into the arrays of the .npz format."""

import csv
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from jaxtyping import Int

from cbslice_jax._inputs.files.archive import check_unpacked_size
from cbslice_jax._inputs.files.cells import Column, NumberParser
from cbslice_jax._inputs.files.columns import (
    CONCEPT_KEYS,
    FRACTION,
    Layout,
    Naming,
    Role,
    find_layout,
    propose,
)
from cbslice_jax._inputs.files.metadata_cells import metadata_values
from cbslice_jax._inputs.frames import counted_order
from cbslice_jax._inputs.names import fold, match_names
from cbslice_jax._inputs.values import ANNOTATION_WORDS, joined, numbered_concepts

HEADER_SEARCH_LINES = 50
SEPARATORS = ",;\t|"
BLOCK_BYTES, BATCH_ROWS = 2**24, 30_000
NEEDED = {
    "outputs": "no header names the concepts' outputs, as logit:NAME, prob:NAME or score:NAME",
    "true": "there are no annotations, as true:NAME",
    "label": "there is no label column",
    "prediction": "there is neither a head nor a prediction column",
}


class Batch(NamedTuple):
    columns: list[pa.Array]
    lines: Int[np.ndarray, " rows"]


def read_table(path: Path, naming: Naming, needs: Sequence[str]) -> dict[str, Any]:
    """The arrays, the names of the `unused` columns, and the key of the `outputs`, which come as logits."""
    try:
        header, batches = (
            _open_parquet(path) if path.suffix.lower() == ".parquet" else _open_text(path, naming)
        )
        return _collect(path, header, _read_ahead(batches), naming, needs)
    except (UnicodeDecodeError, pa.ArrowException, csv.Error) as error:
        if isinstance(error, UnicodeDecodeError) or "UTF8" in str(error):
            raise ValueError(f'{path} is not UTF-8 text: save it as "CSV UTF-8".') from error
        raise ValueError(f"{path} is truncated, damaged or has no rows: {str(error)[:200]}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """The next batch is parsed on another core while this one is converted."""
    with ThreadPoolExecutor(1) as reader:
        pending = reader.submit(next, batches, None)
        while (batch := pending.result()) is not None:
            pending = reader.submit(next, batches, None)
            yield batch


def _open_parquet(path: Path) -> tuple[list[str], Iterator[Batch]]:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    metadata = file.metadata
    stored = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    check_unpacked_size("the table", max(stored, 4 * metadata.num_rows * metadata.num_columns))

    names, index = file.schema_arrow.names, _pandas_index(file.schema_arrow)

    def batches() -> Iterator[Batch]:
        start = 0
        for batch in file.iter_batches(BATCH_ROWS):
            rows = np.arange(start, start := start + len(batch))
            counted = [pa.array(each.start + each.step * rows) for each in index.values()]
            yield Batch(batch.columns + counted, rows + 1)

    return names + list(index), batches()


def _pandas_index(schema: pa.Schema) -> dict[str, range]:
    """An evenly spaced index, of which pandas saves only the name and the ends."""
    return {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index["name"] not in (None, *schema.names)
    }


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
    # A data row may hold a word such as "text", so names count only if they include a concept's column.
    names_concepts = any(kind in CONCEPT_KEYS for kind, _ in roles(*by_names))
    is_better = names_concepts and len(roles(*by_names)) > len(roles(*by_shape))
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


def _open_text(path: Path, naming: Naming) -> tuple[list[str], Iterator[Batch]]:
    check_unpacked_size("the table", path.stat().st_size)
    header_line, separator, header = _find_header(path, naming)
    kinds = [role[0] if (role := naming.role(name)) and role[1] else "" for name in header]
    outputs = [place for place, kind in enumerate(kinds) if kind in ("logit", "prob", "score")]
    numeric = outputs or [place for place, kind in enumerate(kinds) if kind == "true"]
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
            _check_quotes_closed(numbered, separator, header, numeric)
            yield numbered
        check_no_ragged_row()

    return header, batches()


def _check_quotes_closed(batch: Batch, separator: str, header: list[str], numeric: list[int]) -> None:
    """A stray quote would silently swallow the rows below it, so no cell may hold the makings of a row."""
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
            if all(_is_value(row[index]) for index in numeric if index != place) and numeric:
                raise ValueError(
                    f"a cell on line {line} opens a quote and runs on through other rows. "
                    'Quote the whole cell, and double the quotes inside it ("").'
                )


def _is_value(cell: str) -> bool:
    word = fold(cell).strip('"')
    return bool(re.fullmatch(r"[-−+]?(inf|[.,]*\d[\d.,e+-]*)", word) or (word and word in ANNOTATION_WORDS))


def _check_needs(first: Batch, header: list[str], roles: list[Role | None], needs: Sequence[str]) -> None:
    kinds = {"outputs" if role[0] in ("logit", "prob", "score") else role[0] for role in roles if role}
    if missing := [need for need in needs if need not in kinds]:
        samples = {
            name: ["" if cell is None else str(cell) for cell in cells[:200].to_pylist()]
            for name, cells in zip(header, first.columns, strict=True)
        }
        raise ValueError(f"{NEEDED[missing[0]]}. {propose(samples, roles)}")


def _unpack(
    batch: Batch, header: list[str], roles: list[Role | None], names: list[str] | None
) -> tuple[list[Column], list[Role | None], list[str] | None]:
    """The columns and their roles, with each list of concepts spread out; and the concepts' names."""
    columns: list[Column] = []
    spread_roles: list[Role | None] = []
    for name, cells, role in zip(header, batch.columns, roles, strict=True):
        column = Column(name, cells, batch.lines)
        if role and role[0] in CONCEPT_KEYS and role[1] is None:
            if role[0] != "true" and not names:
                column.check_commas_are_separators()
            items = column.items(len(names) if names else None)
            names = names or numbered_concepts(len(items))
            columns, spread_roles = [*columns, *items], [*spread_roles, *((role[0], each) for each in names)]
        else:
            columns.append(column)
            spread_roles.append(role)
    return columns, spread_roles, names


def _collect(
    path: Path, header: list[str], batches: Iterator[Batch], naming: Naming, needs: Sequence[str]
) -> dict[str, Any]:
    naming.check_found(header)
    roles, parser, names = [naming.role(name) for name in header], NumberParser(), naming.concept_names
    layout, outputs, annotations = None, [], []
    plain: dict[str, list[Column]] = defaultdict(list)
    for batch in map(_drop_empty_rows, batches):
        if len(batch.lines) == 0:
            continue
        columns, spread_roles, names = _unpack(batch, header, roles, names)
        if layout is None:
            layout = find_layout([column.name for column in columns], spread_roles)
            _check_needs(batch, header, roles, needs)
            layout = _named(layout, naming.concept_names)
        if layout.kind is not None:
            parse = parser.logits_of_probabilities if layout.kind == "prob" else parser.logits
            outputs.append(np.array([parse(columns[index]) for index in layout.outputs], np.float32).T)
        if layout.annotations:
            annotations.append(
                np.array([parser.annotations(columns[index]) for index in layout.annotations], np.float32).T
            )
        for key, index in layout.plain.items():
            plain[key].append(columns[index])
    if layout is None:
        raise ValueError("the table has a header but no rows.")
    arrays: dict[str, Any] = {
        key: metadata_values(path, parts)
        if key.startswith("meta:")
        else np.fromiter((entry for part in parts for entry in part.entries()), object)
        for key, parts in plain.items()
    }
    arrays["unused"] = [
        name for name, role in zip(header, roles, strict=True) if role is None and name.strip()
    ]
    if layout.concept_names != numbered_concepts(len(layout.concept_names)):
        arrays["concept_names"] = layout.concept_names
    if layout.kind is not None:
        arrays |= {"concept_logits": joined(outputs), "outputs": CONCEPT_KEYS[layout.kind]}
    return arrays | ({"concepts": joined(annotations)} if annotations else {})


def _named(layout: Layout, given: list[str] | None) -> Layout:
    """The concepts with the names from --concept-names, and in their order, which is also the head's."""
    own = layout.concept_names
    if given is None or not own:
        return layout
    order = [place for place in match_names(given, own) if place is not None]
    if len(set(order)) < len(given):
        order = [0] if len(own) == 1 else counted_order(own) or []
    if not len(order) == len(given) == len(own):
        raise ValueError(
            f"--concept-names has {len(given)} names, which need a list column, or as many numbered columns."
        )
    return layout._replace(
        concept_names=given,
        outputs=[layout.outputs[place] for place in order] if layout.outputs else [],
        annotations=[layout.annotations[place] for place in order] if layout.annotations else [],
    )


def _drop_empty_rows(batch: Batch) -> Batch:
    empty = np.ones(len(batch.lines), bool)
    for column in batch.columns:
        is_text = pa.types.is_string(column.type)
        blank = pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True) if is_text else column.is_null()
        empty &= np.asarray(blank)
        if not empty.any():
            return batch
    return Batch([column.filter(~empty) for column in batch.columns], batch.lines[~empty])
