"""The findings as text for a terminal."""

import textwrap

from cbslice_jax._report import advice, wording
from cbslice_jax._report.findings import Findings, SliceFindings
from cbslice_jax._report.text import count, printable

WIDTH = 100
DETAILED_SLICES = 5


def render_text(findings: Findings, detailed: int = DETAILED_SLICES) -> str:
    blocks = [wrap("", wording.overview(findings))]
    if suspects := wording.suspects(findings):
        blocks.append(wrap("Labels: ", f"{suspects} They are listed in suspect_labels."))
    blocks += [wrap("Note: ", note) for note in wording.caveats(findings)]
    blocks += [_details(found, findings) for found in findings["slices"][:detailed]]
    if rest := findings["slices"][detailed:]:
        blocks.append("\n".join(one_line(found, findings) for found in rest))
    return "\n\n".join(blocks)


def wrap(lead: str, text: str) -> str:
    return textwrap.fill(
        printable(text), WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )


def one_line(found: SliceFindings, findings: Findings) -> str:
    status = [count(found["size"], "error")]
    if findings["concept_names"]:
        status.append(f"cause: {found['cause']}")
    if not found["confirmed"]:
        status.append("not confirmed")
    return wrap(f"Slice {found['rank']}: ", f"{wording.title(found)} ({'; '.join(status)})")


def _details(found: SliceFindings, findings: Findings) -> str:
    why, remedy = advice.explanation(found, findings)
    fields = {
        "errors": wording.members(found, findings),
        "real?": wording.evidence(found, findings),
        "keywords": ", ".join(wording.keyword(each, findings) for each in found["keywords"]),
        "cause": why and f"{found['cause']}. {why}",
        "try": remedy,
    }
    lines = [wrap(f"  {name:<10}", text) for name, text in fields.items() if text]
    return "\n".join([wrap(f"Slice {found['rank']}: ", wording.title(found)), *lines])
