"""Two models compared, in each of the forms that people read."""

import copy
import json
import os
from pathlib import Path

import numpy as np

from cbslice_jax._report import answers
from cbslice_jax._report.changes import Changes, as_csv
from cbslice_jax._report.findings import Entry
from cbslice_jax._report.page import LISTED_CLASSES, framed, render, render_page
from cbslice_jax._report.storage.folder import write_folder
from cbslice_jax._report.storage.saved import Contents
from cbslice_jax._report.terminal import wrap
from cbslice_jax._report.text import count, shorten

MANIFEST = ".written.json"
AUDIT_PAGE = "before.html"
UNCLEAR_LINES = 5
LISTED_ROWS, SHOWN_ROWS, CELL_LENGTH = 10_000, 20, 120


class Comparison:
    """What a change fixed and broke. Print it, show it in a notebook, or `save` it."""

    def __init__(
        self,
        findings: Entry,
        files: dict[str, bytes] | None = None,
        changes: Changes | None = None,
        before: Contents | None = None,
    ) -> None:
        self._findings, self._files, self._changes, self._before = findings, files or {}, changes, before

    @property
    def got_worse(self) -> bool:
        """The gate: whether a slice or the whole is worse beyond chance, or the result is `undecided`."""
        verdicts = [each["verdict"] for each in (self._findings, *self._findings["slices"])]
        return "worse" in verdicts or self.undecided

    @property
    def undecided(self) -> bool:
        """Whether rows were lost, but in too few independent subjects to tell the loss from chance."""
        return self._findings["undecided"]

    def to_dict(self) -> Entry:
        """The contents of comparison.json."""
        return copy.deepcopy(self._findings)

    def to_html(self, audit_page: str | None = None) -> str:
        """The contents of report.html. Slices link to the earlier model's `audit_page`, if it is given."""
        findings = self._findings
        groups = [
            found | self._rows(index) for index, found in enumerate([*findings["slices"], findings["others"]])
        ]
        slices = sorted(groups[:-1], key=lambda found: (_is_doubtful(found), -found["errors_after"]))
        known = [found for found in slices if not found["new"]]
        return render(
            "comparison.html",
            ["rows.js"],
            findings=findings,
            answers=answers,
            audit_page=audit_page,
            new=[found for found in slices if found["new"]],
            failing=[found for found in known if answers.state(found)[1] not in ("Fixed", "No errors")],
            fixed=[found for found in known if answers.state(found)[1] in ("Fixed", "No errors")],
            others=groups[-1],
            classes=findings["classes"][:LISTED_CLASSES],
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the folder, in place of any earlier comparison there.

        It holds report.html, comparison.json, changes.csv, the earlier model's audit as before.html, and a
        repair's head.npz.
        """
        texts = {
            "report.html": self.to_html(None if self._before is None else AUDIT_PAGE),
            "comparison.json": json.dumps(self._findings, indent=1) + "\n",
        }
        if self._changes is not None and self._before is not None:
            texts |= {"changes.csv": self._changes.changed(), AUDIT_PAGE: render_page(self._before)}
        write_folder(
            Path(folder), {name: text.encode() for name, text in texts.items()} | self._files, MANIFEST
        )

    def _rows(self, group: int) -> Entry:
        """As many of a group's rows as the page has room for."""
        if self._changes is None:
            return {"table": [], "lines": [], "total": 0}
        places = np.flatnonzero(self._changes.groups[:, group])
        table = self._changes.table(places[: LISTED_ROWS // len(self._changes.names)])
        table = [[shorten(cell, CELL_LENGTH) for cell in line[:-1]] for line in table]
        return {"table": table[: SHOWN_ROWS + 1], "lines": as_csv(table).splitlines(), "total": len(places)}

    def __repr__(self) -> str:
        findings, order = self._findings, ["worse", "better", "unclear"]
        slices = sorted(
            findings["slices"],
            key=lambda each: (order.index(each["verdict"]), _is_doubtful(each), -each["errors_after"]),
        )
        shown = slices[: sum(found["verdict"] != "unclear" for found in slices) + UNCLEAR_LINES]
        lines = [f"{'Verdict':<8} {'Slice':<5} {'Rows':>8} {'Errors':>17}"] if shown else []
        lines += [_line(found["verdict"], "new" if found["new"] else found["rank"], found) for found in shown]
        if len(slices) > len(shown):
            lines.append(f"{count(len(slices) - len(shown), 'more slice')}: unclear.")
        if shown:
            lines.append(_line("", "", findings["others"] | {"title": "all rows outside the slices"}))
        sentences = [
            f"{answers.answer(findings)[1]} {answers.figures(findings)}",
            *answers.about_repair(findings),
        ]
        return "\n\n".join(filter(None, [*(wrap("", each) for each in sentences), "\n".join(lines)]))

    def _repr_html_(self) -> str:
        return framed(self.to_html(), "Comparison of two models")


def _is_doubtful(found: Entry) -> bool:
    """Whether the audit never confirmed the slice, and no verdict speaks for it either."""
    return found["verdict"] == "unclear" and not found.get("confirmed")


def _line(verdict: str, number: object, found: Entry) -> str:
    errors = f"{found['errors_before']:>7,} → {found['errors_after']:<7,}"
    return wrap(f"{verdict:<8} {number!s:<5} {found['rows']:>8,} {errors}  ", shorten(found["title"], 200))
