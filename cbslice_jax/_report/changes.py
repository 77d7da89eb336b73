"""The rows of a comparison, with both models' predictions, as CSV."""

import csv
import io
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from cbslice_jax._report.text import spreadsheet_safe


class Changes(NamedTuple):
    """The rows that either model gets wrong, with the broken ones first and then the fixed ones.

    Attributes:
      labels, before, after: class names.
      groups: whether each of the comparison's slices covers each row, and last whether none does.
      names: what changes.csv calls each group.
    """

    rows: Int[np.ndarray, " wrong"]
    ids: np.ndarray | None
    labels: np.ndarray
    before: np.ndarray
    after: np.ndarray
    groups: Bool[np.ndarray, "wrong groups"]
    names: list[str]

    def table(self, places: Int[np.ndarray, " some"]) -> list[list[str]]:
        """A header, and a line for each of these places. A row's slice is the first that covers it."""
        columns = {
            "row": self.rows[places],
            **({} if self.ids is None else {"id": self.ids[places]}),
            "label": self.labels[places],
            "before": self.before[places],
            "after": self.after[places],
            "slice": np.take(self.names, self.groups[places].argmax(1)),
        }
        cells = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [list(columns), *([str(cell) for cell in line] for line in cells)]

    def changed(self) -> str:
        """The contents of changes.csv."""
        return as_csv(self.table(np.flatnonzero(self.before != self.after)))


def as_csv(table: list[list[str]]) -> str:
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(map(spreadsheet_safe, line) for line in table)
    return stream.getvalue()
