"""The result of an audit, in each of the forms that people read."""

import copy
import html
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int

from cbslice_jax.auditing.assigning import Assignment, assign_rows
from cbslice_jax.auditing.findings import Findings
from cbslice_jax.core.slicer import Slicer
from cbslice_jax.io.saved import Contents, read_report, write_report
from cbslice_jax.io.text import spreadsheet_safe
from cbslice_jax.report.page import render_page
from cbslice_jax.report.terminal import render_text

if TYPE_CHECKING:
    import pandas as pd

FRAME_COLUMNS = (
    *("rank", "size", "label", "prediction", "rule", "coverage", "error_rate", "p_value", "confirmed"),
    *("cause", "repaired", "culprits", "keywords", "informativeness", "rests_on_stand_in"),
)


class Report:
    """Named, diagnosed and tested slices. Print it, show it in a notebook, or `save` it."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    @property
    def assignment(self) -> Int[np.ndarray, " rows"]:
        """Each row's slice, by rank; −1 for a correct row or no slice."""
        return self._contents.outcome.assignment

    @property
    def confidence(self) -> Float[np.ndarray, " rows"]:
        """Larger for a surer member of its slice."""
        return self._contents.outcome.confidence

    @property
    def predictions(self) -> Int[np.ndarray, " rows"]:
        """Each row's predicted class, as an index into `to_dict()["class_names"]`."""
        return self._contents.outcome.predictions

    @property
    def slicer(self) -> Slicer:
        """The fitted slices, for the pure `cbslice_jax.assign`."""
        return self._contents.model.slicer

    def to_dict(self) -> Findings:
        """The contents of slices.json."""
        return copy.deepcopy(self._contents.findings)

    def to_frame(self) -> "pd.DataFrame":
        """One row per slice, in rank order. Names that a spreadsheet would run get a leading apostrophe."""
        import pandas as pd

        def cell(value: Any) -> Any:
            value = ", ".join(each["concept"] for each in value) if isinstance(value, list) else value
            return spreadsheet_safe(value) if isinstance(value, str) else value

        rows = [[cell(found[name]) for name in FRAME_COLUMNS] for found in self._contents.findings["slices"]]
        return pd.DataFrame(rows, columns=FRAME_COLUMNS)

    def to_html(self) -> str:
        """The contents of report.html."""
        return render_page(self._contents.findings, self._contents.exhibits)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the output folder in one step, in place of any earlier report there.

        Raises:
          ValueError: if the folder holds anything that an earlier `save` did not write.
        """
        write_report(Path(folder), self._contents, self.to_html())

    def assign(
        self,
        concept_logits: Any,
        concepts: Any = None,
        labels: Any = None,
        *,
        predictions: Any = None,
        concept_names: Any = None,
        class_names: Any = None,
    ) -> Assignment:
        """Puts new rows into these slices, using whatever is known of them.

        Args:
          concept_logits: [rows, concepts].
          concepts, labels: as for `audit`.
          predictions: by default the head's, if the report has the head; a loaded one has only a linear one.
          concept_names: the names of the columns, if they are not the audit's in the same order.
          class_names: the classes that these labels and predictions index, if not the audit's.

        Returns:
          `assignment` and `confidence`. The slice is −1 for a row that resembles none, or is known
          to be classified correctly.
        """
        return assign_rows(
            self._contents.model, concept_logits, concepts, labels, predictions, concept_names, class_names
        )

    def __repr__(self) -> str:
        return render_text(self._contents.findings)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and script apart from the notebook's.
        return (
            '<iframe sandbox="allow-scripts" title="Error slices" style="width:100%;height:720px;border:0" '
            f'srcdoc="{html.escape(self.to_html())}"></iframe>'
        )


def load(folder: str | os.PathLike[str]) -> Report:
    """Reads a report that `Report.save` or `cbslice discover` wrote, on any number of devices.

    Raises:
      ValueError: if the folder is not such a report, is damaged, or has a newer format.
    """
    return Report(read_report(Path(folder)))
