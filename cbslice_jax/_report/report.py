"""The result of an audit, in each of the forms that people read."""

import copy
import os
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
lazy import pandas as pd

from cbslice_jax._core.rules.rules import Rules
from cbslice_jax._core.slicer import Slicer
from cbslice_jax._inputs.vocabulary import Vocabulary
from cbslice_jax._report.findings import Findings
from cbslice_jax._report.new_rows import Assignment, assign_rows, check_new_rows, cover_rows
from cbslice_jax._report.page import framed, render_page
from cbslice_jax._report.rule_rows import odd_rows, rows_of
from cbslice_jax._report.storage.saved import Contents, read_report, write_report
from cbslice_jax._report.terminal import render_text
from cbslice_jax._report.text import spreadsheet_safe

SLICE_WEIGHT, MOST_ADDED = 4, 0.5
FRAME_COLUMNS = (
    *("rank", "size", "label", "prediction", "rule", "coverage", "error_rate", "p_value", "confirmed"),
    *("cause", "repaired", "culprits", "keywords", "informativeness", "rests_on_stand_in", "kind"),
)


class Report:
    """Named, diagnosed and tested slices. Print it, show it in a notebook, or `save` it."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    @property
    def assignment(self) -> Int[np.ndarray, " rows"]:
        """Each row's slice, by rank; −1 for a correct row or no slice."""
        return self._contents.record.assignment

    @property
    def confidence(self) -> Float[np.ndarray, " rows"]:
        """Larger for a surer member of its slice."""
        return self._contents.record.confidence

    @property
    def predictions(self) -> Int[np.ndarray, " rows"]:
        """Each row's predicted class, as an index into `to_dict()["class_names"]`."""
        return self._contents.record.predictions

    @property
    def slicer(self) -> Slicer:
        """The fitted slices, for the pure `cbslice_jax.assign`."""
        return self._contents.model.slicer

    def to_dict(self) -> Findings:
        """The contents of slices.json."""
        return copy.deepcopy(self._contents.findings)

    def to_frame(self) -> pd.DataFrame:
        """One row per slice, in rank order. Names that a spreadsheet would run get a leading apostrophe."""

        def cell(value: Any) -> Any:
            value = ", ".join(each["concept"] for each in value) if isinstance(value, list) else value
            return spreadsheet_safe(value) if isinstance(value, str) else value

        rows = [
            [cell(found.get(name)) for name in FRAME_COLUMNS] for found in self._contents.findings["slices"]
        ]
        return pd.DataFrame(rows, columns=FRAME_COLUMNS)

    def to_html(self) -> str:
        """The contents of report.html."""
        return render_page(self._contents)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the output folder in one step, in place of any earlier report there.

        Raises:
          ValueError: if the folder holds anything that an earlier `save` did not write.
        """
        write_report(Path(folder), self._contents, {"report.html": self.to_html()})

    def assign(
        self,
        concept_logits: Any = None,
        concepts: Any = None,
        labels: Any = None,
        *,
        embeddings: Any = None,
        predictions: Any = None,
        concept_names: Any = None,
        class_names: Any = None,
        metadata: Any = None,
        images: Any = None,
        texts: Any = None,
        image_folder: str | os.PathLike[str] = ".",
    ) -> Assignment:
        """Puts new rows into these slices, using whatever is known of them.

        Args:
          concept_logits, embeddings: whichever the audit had.
          concepts, labels, metadata, images, texts, image_folder: as for `audit`.
          predictions: by default the head's, which a loaded report has if it is linear or an MLP.
          concept_names: the names of the columns, if they are not the audit's in the same order.
          class_names: the classes that these labels and predictions index, if not the audit's.

        Returns:
          `assignment` and `confidence`. The slice is −1 for a row that resembles none, or is known
          to be classified correctly.
        """
        model, known = (
            self._contents.model,
            (concepts, labels, predictions, concept_names, class_names, embeddings, metadata),
        )
        if labels is not None and predictions is None and model.head is None:
            raise ValueError(
                "This report does not hold the model's head, so it cannot tell which rows are errors. "
                "Give predictions as well as labels."
            )
        return assign_rows(
            model, *check_new_rows(model, concept_logits, *known, (texts, images, Path(image_folder)))
        )

    def covers(
        self,
        concept_logits: Any = None,
        concepts: Any = None,
        labels: Any = None,
        *,
        embeddings: Any = None,
        metadata: Any = None,
        concept_names: Any = None,
        class_names: Any = None,
        images: Any = None,
        texts: Any = None,
        image_folder: str | os.PathLike[str] = ".",
    ) -> Bool[np.ndarray, "rows slices"]:
        """Which of these rows each slice covers, right or wrong. The arguments are as for `assign`.

        A pattern's region needs only the model's outputs, so it can flag rows in production.
        A rule covers nothing where its facts are unknown.
        """
        model, known = (
            self._contents.model,
            (concepts, labels, None, concept_names, class_names, embeddings, metadata),
        )
        rows, _ = check_new_rows(model, concept_logits, *known, (texts, images, Path(image_folder)))
        return cover_rows(model, rows)[:, : len(self._contents.findings["slices"])]

    def mask(
        self,
        rule: int | str,
        concepts: Any = None,
        labels: Any = None,
        *,
        metadata: Any = None,
        concept_logits: Any = None,
        embeddings: Any = None,
    ) -> Bool[np.ndarray, " rows"]:
        """Which rows a slice or a rule covers, right or wrong: the audit's own rows, or those given.

        Args:
          rule: a slice's rank, or a rule as the report spells it, such as "label is 3 and not red".
            A name may be in double quotes, and text with two readings is refused.
          concepts, labels, metadata: of other rows, as for `audit`.
          concept_logits, embeddings: the audited model's for those rows, which a pattern needs.
        """
        vocabulary, slices = Vocabulary.of(self._contents.findings), self._contents.findings["slices"]
        if not isinstance(rule, str) and not 0 <= rule < len(slices):
            raise ValueError(f"There is no slice {rule}: the report has {len(slices)}.")
        known, outputs = (
            (concepts, labels, metadata),
            embeddings if concept_logits is None else concept_logits,
        )
        if found := vocabulary.parse(rule) if isinstance(rule, str) else vocabulary.read(slices[rule]):
            return self._rows_of([found], *known, outputs)[0]
        if outputs is None and any(each is not None for each in known):
            raise ValueError(
                f"Slice {rule} is a pattern: give concept_logits or embeddings to find its rows."
            )
        return self._regions(concept_logits, embeddings)[:, int(rule)]

    def training_weights(
        self,
        concepts: Any = None,
        labels: Any = None,
        *,
        metadata: Any = None,
        concept_logits: Any = None,
        embeddings: Any = None,
        weight: float | None = None,
    ) -> Float[np.ndarray, " rows"]:
        """More weight for the rows that a confirmed slice covers, and 1 for the others, for any trainer.

        A row whose label is probably wrong is never weighted up.

        Args:
          concepts, labels, metadata: of the training rows, as for `audit`; by default the audit's own.
          concept_logits, embeddings: the audited model's for those rows.
            Without them, only rules find any.
          weight: how many ordinary rows one in a failing slice counts for. By default 4, or less if that
            would add more than half of all rows' weight.
        """
        if weight is not None and not 0 < weight < np.inf:
            raise ValueError(f"weight must be a positive number, not {weight}.")
        findings, known = self._contents.findings, (concepts, labels, metadata)
        outputs = embeddings if concept_logits is None else concept_logits
        vocabulary, are_own = Vocabulary.of(findings), all(each is None for each in (*known, outputs))
        rules = {
            found["rank"]: vocabulary.read(found)
            for found in findings["slices"]
            if found["confirmed"] and found["covered_rows"] and found["cause"] != "labels"
        }
        is_failing = np.asarray(self._rows_of(list(filter(None, rules.values())), *known, outputs).any(0))
        patterns = [rank for rank, rule in rules.items() if rule is None]
        if patterns and (outputs is not None or are_own):
            is_failing |= self._regions(concept_logits, embeddings)[:, patterns].any(1)
        if are_own:
            is_failing[findings["suspect_labels"]] = False
        elif concepts is not None and labels is not None:
            is_failing &= ~odd_rows(self._contents.model, outputs, concepts, labels)
        if weight is None:
            weight = min(SLICE_WEIGHT, 1 + MOST_ADDED * len(is_failing) / max(int(is_failing.sum()), 1))
        return np.where(is_failing, weight, 1).astype(np.float32)

    def _rows_of(
        self, rules: list[Rules], concepts: Any, labels: Any, metadata: Any, outputs: Any
    ) -> Bool[np.ndarray, "rules rows"]:
        if all(each is None for each in (concepts, labels, metadata, outputs)):
            record = self._contents.record
            return np.array([record.meets(rule) for rule in rules], bool).reshape(-1, len(record.known_facts))
        return rows_of(rules, self._contents.model, outputs, concepts, labels, metadata)

    def _regions(self, concept_logits: Any, embeddings: Any) -> Bool[np.ndarray, "rows slices"]:
        """The patterns' rows among these, or else among the audit's own."""
        if concept_logits is None and embeddings is None:
            return self._contents.record.covered
        return self.covers(concept_logits, embeddings=embeddings)

    def __repr__(self) -> str:
        return render_text(self._contents.findings)

    def _repr_html_(self) -> str:
        return framed(self.to_html(), "Error slices")


def load(folder: str | os.PathLike[str]) -> Report:
    """Reads a report that `Report.save` or `cbslice discover` wrote, on any number of devices.

    Raises:
      ValueError: if the folder is not such a report, is damaged, or has a newer format.
    """
    return Report(read_report(Path(folder)))
