"""The findings as text for a terminal."""

import textwrap

from cbslice_jax._report import advice, keywords, wording
from cbslice_jax._report.findings import Findings, SliceFindings
from cbslice_jax._report.text import count, printable
from cbslice_jax._report.titles import titles

WIDTH = 100
DETAILED_SLICES = 5


def render_text(findings: Findings, detailed: int = DETAILED_SLICES) -> str:
    slices = list(zip(findings["slices"], titles(findings["slices"]), strict=True))
    blocks = [wrap("", wording.overview(findings))]
    if suspects := wording.suspects(findings):
        blocks.append(wrap("Labels: ", f"{suspects} They are listed in suspect_labels."))
    blocks += [wrap("Note: ", note) for note in wording.caveats(findings)]
    blocks += [_details(found, title, findings) for found, title in slices[:detailed]]
    if rest := slices[detailed:]:
        blocks.append("\n".join(_one_line(found, title, findings) for found, title in rest))
    return "\n\n".join(blocks)


def wrap(lead: str, text: str) -> str:
    return textwrap.fill(
        printable(text), WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )


def _one_line(found: SliceFindings, title: str, findings: Findings) -> str:
    status = [count(found["size"], "error")]
    if findings["concept_names"]:
        status.append(f"cause: {found['cause']}")
    if not found["confirmed"]:
        status.append("not confirmed")
    return wrap(f"Slice {found['rank']}: ", f"{title} ({'; '.join(status)})")


def _details(found: SliceFindings, title: str, findings: Findings) -> str:
    why, remedy = advice.explanation(found, findings)
    fields = {
        "errors": wording.members(found, findings),
        "real?": wording.evidence(found, findings),
        "keywords": "; ".join(f"{line.concept}: {line.reading}" for line in keywords.lines(found, findings)),
        "cause": why and f"{found['cause']}. {why}",
        "try": remedy,
    }
    lines = [wrap(f"  {name:<10}", text) for name, text in fields.items() if text]
    return "\n".join([wrap(f"Slice {found['rank']}: ", title), *lines])
