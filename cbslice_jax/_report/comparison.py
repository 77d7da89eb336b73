"""Two models compared, in each of the forms that people read."""

import copy
import json
import os
from pathlib import Path

from cbslice_jax._report import wording
from cbslice_jax._report.findings import Entry
from cbslice_jax._report.page import framed, render
from cbslice_jax._report.storage.folder import write_folder
from cbslice_jax._report.terminal import wrap
from cbslice_jax._report.text import count, listing, shorten

MANIFEST = ".written.json"
UNCLEAR_LINES = 5


class Comparison:
    """What a change fixed and broke. Print it, show it in a notebook, or `save` it."""

    def __init__(self, findings: Entry, files: dict[str, bytes] | None = None) -> None:
        self._findings, self._files = findings, files or {}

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

    def to_html(self) -> str:
        """The contents of report.html."""
        return render(
            "comparison.html", findings=self._findings, summary=self._summary(), slices=self._ordered()
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes report.html, comparison.json and a repair's head.npz, in place of any earlier ones."""
        texts = {
            "report.html": self.to_html(),
            "comparison.json": json.dumps(self._findings, indent=1) + "\n",
        }
        write_folder(
            Path(folder), {name: text.encode() for name, text in texts.items()} | self._files, MANIFEST
        )

    def _ordered(self) -> list[Entry]:
        return sorted(
            self._findings["slices"], key=lambda found: ["worse", "better", "unclear"].index(found["verdict"])
        )

    def _summary(self) -> list[str]:
        findings = self._findings
        verdicts = [each["verdict"] for each in findings["slices"]]
        better, worse = verdicts.count("better"), verdicts.count("worse")
        overall = (
            "could be chance"
            if findings["verdict"] == "unclear"
            else f"is {findings['verdict']} beyond chance"
        )
        sentences = [
            f"Accuracy goes from {findings['accuracy_before']:.1%} to {findings['accuracy_after']:.1%} on "
            f"{count(findings['rows'], 'row')}: "
            f"{findings['fixed']:,} fixed and {findings['broken']:,} broken, which "
            f"{overall}. {count(better, 'slice')} got better and {worse} worse."
        ]
        if self.undecided:
            sentences[0] += (
                " The loss is too large, or the independent subjects too few, to let it pass: "
                f"compare on more than these {count(findings['subjects'], 'subject')}."
            )
        if (repair := findings.get("repair")) is None:
            return sentences
        return [
            *sentences,
            self._advice(has_gain=better > 0 or findings["verdict"] == "better"),
            _method(repair),
        ]

    def _advice(self, has_gain: bool) -> str:
        findings = self._findings
        if findings["repair"]["weight"] is None:
            return (
                "No refit was clearly better, so the head is unchanged: improve the encoder, or add concepts."
            )
        if findings["repair"].get("favour") == "worst" and findings["broken"] > findings["fixed"]:
            price = 100 * (findings["accuracy_before"] - findings["accuracy_after"])
            return f"The new head favours the worst slice, at a price of {price:.1f} points of accuracy."
        if has_gain and (self.got_worse or findings["broken"] > findings["fixed"]):
            return (
                "The new head trades some rows for others. Use it only if the slices that gain matter "
                "more; a better encoder may avoid the cost."
            )
        if has_gain:
            return "The new head helps, and none of these rows' slices is worse beyond chance."
        if findings["fixed"] > findings["broken"]:
            return (
                "These rows are too few to tell whether the new head helps. Compare the two heads on more "
                "rows; if the gain stays this small, improve the encoder or add concepts."
            )
        return (
            "The new head fixes no more rows than it breaks. Keep the old one, "
            "and improve the encoder or add concepts."
        )

    def __repr__(self) -> str:
        slices = self._ordered()
        shown = slices[: sum(found["verdict"] != "unclear" for found in slices) + UNCLEAR_LINES]
        lines = [f"{'Verdict':<8} {'Slice':<5} {'Rows':>8} {'Errors':>17}"] * bool(shown) + [
            wrap(
                f"{found['verdict']:<8} {'new' if found['new'] else found['rank']:<5} {found['rows']:>8,} "
                f"{found['errors_before']:>7,} → {found['errors_after']:<7,}  ",
                shorten(wording.title(found), 200),
            )
            for found in shown
        ]
        lines += [f"{count(len(slices) - len(shown), 'more slice')}: unclear."] * (len(slices) > len(shown))
        return "\n\n".join(filter(None, [*(wrap("", each) for each in self._summary()), "\n".join(lines)]))

    def _repr_html_(self) -> str:
        return framed(self.to_html(), "Comparison of two models")


def _method(repair: Entry) -> str:
    text = "The stand-in head was refitted" if repair["from_stand_in"] else "The head was refitted"
    if rows := repair["weighted_rows"]:
        text += f", with {count(rows, 'row')} of confirmed slices weighted {repair['weight']:g}"
    text += f". Each row is scored by one of {repair['folds']} refits that did not see it."
    if tried := repair.get("tried"):
        weights = listing([f"{each:g}" for each in tried])
        text += f" Weights of {weights} were tried, and no change at all. The gain allows for that choice."
    return text
