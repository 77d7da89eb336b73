"""The findings as text for a terminal."""

import textwrap

from cbslice_jax.auditing.findings import Findings
from cbslice_jax.io.text import count, percent, printable
from cbslice_jax.report import wording

WIDTH = 100
DETAILED_SLICES = 10


def render_text(findings: Findings) -> str:
    blocks = [_wrap("", wording.overview(findings))]
    blocks += [_wrap("Note: ", note) for note in wording.caveats(findings)]
    blocks += [_details(found, findings) for found in findings["slices"][:DETAILED_SLICES]]
    if rest := findings["slices"][DETAILED_SLICES:]:
        blocks.append("\n".join(map(_one_line, rest)))
    return "\n\n".join(blocks)


def _wrap(lead: str, text: str) -> str:
    return textwrap.fill(
        printable(text), WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )


def _title(found: Findings) -> str:
    return f"{count(found['size'], 'error')}, {wording.confusion(found)}"


def _one_line(found: Findings) -> str:
    status = "confirmed" if found["confirmed"] else "not confirmed"
    return _wrap(
        f"Slice {found['rank']}: ", f"{_title(found)}; {found['rule']}; cause: {found['cause']}; {status}"
    )


def _keyword(keyword: Findings) -> str:
    return f"{'' if keyword['predicted'] else 'not '}{keyword['concept']} ({wording.keyword_state(keyword)})"


def _details(found: Findings, findings: Findings) -> str:
    why, advice = wording.explanation(found, findings)
    fields = {
        "rule": f"{found['rule']} (covers {percent(found['coverage'])} of the slice)",
        "rate": f"{wording.rate(found, findings)} {wording.verdict(found)}",
        "keywords": ", ".join(map(_keyword, found["keywords"])),
        "cause": f"{found['cause']}. {why}",
        "try": advice,
    }
    lines = [_wrap(f"  {name:<10}", text) for name, text in fields.items() if text]
    return "\n".join([_wrap(f"Slice {found['rank']}: ", _title(found)), *lines])
