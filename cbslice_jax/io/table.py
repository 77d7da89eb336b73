"""Reads a CSV, TSV or Parquet table, in batches, into the arrays of the .npz format."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from jaxtyping import Int

from cbslice_jax.auditing.values import ANNOTATION_WORDS
from cbslice_jax.io.archive import check_unpacked_size
from cbslice_jax.io.cells import Column, NumberParser
from cbslice_jax.names import fold, match_names, tidy

PLAIN_COLUMNS = {
    "label": "labels",
    "prediction": "predictions",
    "id": "ids",
    "subject": "subject",
    "image": "images",
    "text": "texts",
}
CONCEPT_COLUMN = re.compile(r"(logit|prob|true)\s*:(.*)", re.IGNORECASE | re.DOTALL)
HEADER_SEARCH_LINES = 50
BLOCK_BYTES = 2**24
NO_HEADER = (
    "no header names the concepts. A table needs the columns label, prediction, "
    "logit:NAME or prob:NAME, and true:NAME."
)


class Batch(NamedTuple):
    columns: list[pa.Array]
    lines: Int[np.ndarray, " rows"]


class Layout(NamedTuple):
    """Where the known columns stand. `outputs` and `annotations` are in the order of `concept_names`."""

    plain: dict[str, int]
    kind: str | None
    concept_names: list[str]
    outputs: list[int]
    annotations: list[int]


def read_table(path: Path) -> dict[str, Any]:
    try:
        header, batches = _open_parquet(path) if path.suffix.lower() == ".parquet" else _open_text(path)
        return _collect(header, batches)
    except (UnicodeDecodeError, pa.ArrowException, csv.Error) as error:
        if isinstance(error, UnicodeDecodeError) or "UTF8" in str(error):
            raise ValueError(f'{path} is not UTF-8 text: save it as "CSV UTF-8".') from error
        raise ValueError(f"{path} is truncated, damaged or has no rows: {str(error)[:200]}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _open_parquet(path: Path) -> tuple[list[str], Iterator[Batch]]:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    metadata = file.metadata
    stored = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    check_unpacked_size("the table", max(stored, 4 * metadata.num_rows * metadata.num_columns))

    names, index = file.schema_arrow.names, _pandas_index(file.schema_arrow)

    def batches() -> Iterator[Batch]:
        start = 0
        for batch in file.iter_batches():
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


def _find_header(path: Path) -> tuple[int, str, list[str]]:
    """The header's line number, separator and cells. Titles and notes above it are passed over."""
    with path.open(encoding="utf-8-sig", newline="") as stream:
        lines = list(itertools.islice(stream, HEADER_SEARCH_LINES))
    known = {
        (index, separator): sum(_is_known_column(cell.strip(' "\r\n')) for cell in line.split(separator))
        for index, line in enumerate(lines)
        for separator in ",;\t|"
    }
    if not any(known.values()):
        raise ValueError(NO_HEADER)
    index, separator = max(known, key=known.__getitem__)
    return index + 1, separator, next(csv.reader([lines[index]], delimiter=separator, skipinitialspace=True))


def _is_known_column(name: str) -> bool:
    return fold(name) in PLAIN_COLUMNS or CONCEPT_COLUMN.match(tidy(name)) is not None


def _open_text(path: Path) -> tuple[list[str], Iterator[Batch]]:
    check_unpacked_size("the table", path.stat().st_size)
    header_line, separator, header = _find_header(path)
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
            _check_quotes_closed(numbered, separator, header)
            yield numbered
        check_no_ragged_row()

    return header, batches()


def _check_quotes_closed(batch: Batch, separator: str, header: list[str]) -> None:
    """A stray quote would silently swallow the rows below it, so no cell may hold the makings of a row."""
    layout = _find_layout(header)
    for place, column in enumerate(batch.columns):
        if not re.search(b"[\r\n]", column.buffers()[2] or b""):
            continue
        for line, text in zip(batch.lines, column.to_pylist(), strict=True):
            lines = [each.split(separator) for each in text.splitlines() if each.strip(f" {separator}")]
            if len(lines) < 2 or len(lines[1]) <= place or len(lines[0]) < len(header) - place:
                continue
            # The cell would hold the end of its own row, and then the start of the next.
            row = lines[1][:place] + lines[0][place - len(header) :]
            if all(_is_value(row[index]) for index in layout.outputs or layout.annotations if index != place):
                raise ValueError(
                    f"a cell on line {line} opens a quote and runs on through other rows. "
                    'Quote the whole cell, and double the quotes inside it ("").'
                )


def _is_value(cell: str) -> bool:
    word = fold(cell).strip('"')
    return bool(re.fullmatch(r"[-−+]?(inf|[\d.,]*\d[\d.,e+-]*)", word) or (word and word in ANNOTATION_WORDS))


def _find_layout(header: list[str]) -> Layout:
    plain: dict[str, int] = {}
    found: dict[str, dict[str, int]] = {"logit": {}, "prob": {}, "true": {}}
    for index, name in enumerate(header):
        if match := CONCEPT_COLUMN.match(tidy(name)):
            places, key = found[match[1].lower()], tidy(match[2])
        elif fold(name) in PLAIN_COLUMNS:
            places, key = plain, PLAIN_COLUMNS[fold(name)]
        else:
            continue
        if places.setdefault(key, index) != index:
            raise ValueError(f"the column {name!r} appears twice: remove or rename one.")
    if found["logit"] and found["prob"]:
        raise ValueError("the table mixes logit: and prob: columns. Keep one kind.")
    kind = "logit" if found["logit"] else "prob" if found["prob"] else None
    names, annotated = list(found[kind or "true"]), list(found["true"])
    if not names:
        raise ValueError(NO_HEADER)
    pairs = match_names(names, annotated) if annotated else []
    unpaired = [
        f"{kind}:{name} has no true:{name}" for name, pair in zip(names, pairs, strict=False) if pair is None
    ]
    unpaired += [
        f"true:{name} has no {kind}:{name}" for place, name in enumerate(annotated) if place not in pairs
    ]
    if unpaired:
        raise ValueError(
            f"unpaired columns: {'; '.join(unpaired[:3])}. Give each concept both columns; "
            "a true: column may be left empty where the concept is not annotated."
        )
    annotations = [found["true"][annotated[pair]] for pair in pairs if pair is not None]
    return Layout(plain, kind, names, list(found[kind].values()) if kind else [], annotations)


def _collect(header: list[str], batches: Iterator[Batch]) -> dict[str, Any]:
    layout = _find_layout(header)
    parser = NumberParser()
    outputs, annotations = [], []
    plain: dict[str, list[Any]] = {key: [] for key in layout.plain}
    for batch in map(_drop_empty_rows, batches):
        if len(batch.lines) == 0:
            continue
        columns = [
            Column(name, cells, batch.lines) for name, cells in zip(header, batch.columns, strict=True)
        ]
        if layout.kind is not None:
            parse = parser.logits if layout.kind == "logit" else parser.logits_of_probabilities
            outputs.append(np.stack([parse(columns[index]) for index in layout.outputs], 1, dtype=np.float32))
        if layout.annotations:
            parsed = [parser.annotations(columns[index]) for index in layout.annotations]
            annotations.append(np.stack(parsed, 1, dtype=np.float32))
        for key, index in layout.plain.items():
            plain[key] += columns[index].entries()
    if not outputs and not annotations:
        raise ValueError("the table has a header but no rows.")
    arrays: dict[str, Any] = {key: np.array(cells, object) for key, cells in plain.items()}
    arrays["concept_names"] = layout.concept_names
    if outputs:
        arrays["concept_logits"] = np.concatenate(outputs)
    if annotations:
        arrays["concepts"] = np.concatenate(annotations)
    return arrays


def _drop_empty_rows(batch: Batch) -> Batch:
    empty = np.ones(len(batch.lines), bool)
    for column in batch.columns:
        is_text = pa.types.is_string(column.type)
        blank = pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True) if is_text else column.is_null()
        empty &= np.asarray(blank)
        if not empty.any():
            return batch
    return Batch([column.filter(~empty) for column in batch.columns], batch.lines[~empty])
