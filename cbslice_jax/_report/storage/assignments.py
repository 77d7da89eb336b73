"""Writes which slice each row is in, as CSV."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from cbslice_jax._report.record import Record
from cbslice_jax._report.storage.folder import resolve
from cbslice_jax._report.text import spreadsheet_safe

COLUMNS = ("row", "slice", "confidence")


def assignments_csv(
    rows: Int[np.ndarray, " m"],
    assignment: Int[np.ndarray, " m"],
    confidence: Float[np.ndarray, " m"],
    ids: Sequence[object] | None,
) -> str:
    columns = dict(zip(COLUMNS, (rows.tolist(), assignment.tolist(), map(str, confidence)), strict=True))
    if ids is not None:
        columns["id"] = [spreadsheet_safe(str(each)) for each in ids]
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))
    return stream.getvalue()


def rows_csv(record: Record, rows: Int[np.ndarray, " m"]) -> str:
    """The lines for some of an audit's own rows."""
    ids = None if record.ids is None else record.ids[rows].tolist()
    return assignments_csv(rows, record.assignment[rows], record.confidence[rows], ids)


def replaceable_csv(path: Path) -> Path:
    """The resolved path. Raises unless the file is new, empty, or an earlier list of assignments."""
    target = resolve(path)
    if not target.exists():
        return target
    if not target.is_file():
        raise ValueError(f"{path} is not a regular file: give the name of a CSV file.")
    with target.open("rb") as stream:
        header = stream.readline(100).strip().decode(errors="replace")
    if target.stat().st_size and header.removesuffix(",id") != ",".join(COLUMNS):
        raise ValueError(
            f"{path} exists, and cbslice did not write it: give another name, or delete it first."
        )
    return target
