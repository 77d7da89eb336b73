"""One answer to "which concept?": the culprits, and then the keywords that add something."""

from typing import Literal, NamedTuple

from cbslice_jax._report.findings import Entry, Findings, SliceFindings
from cbslice_jax._report.text import percent

NOTABLE = 0.2
MISTAKES = {"false positive": "seen where it is absent", "false negative": "missed"}
FAINT = {"false positive": "scores too high", "false negative": "scores too low"}


class Line(NamedTuple):
    """A concept, the part that it plays, what the model makes of it, and its ECSA if it is a keyword."""

    concept: str
    part: Literal["to blame", "also misread", "misread", "marks these rows"]
    reading: str
    ecsa: float | None


def lines(found: SliceFindings, findings: Findings) -> list[Line]:
    keywords = {each["concept"]: each for each in found["keywords"]}
    listed = []
    for culprit in found["culprits"]:
        kind, share = culprit["kind"], culprit["misread"]
        reading = f"{MISTAKES[kind]} in {percent(share)}" if share else FAINT[kind]
        listed.append(
            Line(culprit["concept"], "to blame", reading, keywords.pop(culprit["concept"], {}).get("ecsa"))
        )
    in_rule = {term["concept"] for term in found["rule_terms"]}
    for name, keyword in keywords.items():
        if mistake := _mistake(keyword):
            listed.append(
                Line(name, "also misread" if found["culprits"] else "misread", mistake, keyword["ecsa"])
            )
        elif name not in in_rule and (keyword["predicted"] or keyword["actual"] is None):
            words = (
                ("scores low", "scores high") if findings["head_inputs"] == "scores" else ("not seen", "seen")
            )
            listed.append(Line(name, "marks these rows", words[keyword["predicted"]], keyword["ecsa"]))
    return listed


def _mistake(keyword: Entry) -> str | None:
    share, kind = max((keyword[f"false_{side}s"] or 0, f"false {side}") for side in ("positive", "negative"))
    return f"{MISTAKES[kind]} in {percent(share)}" if share >= NOTABLE else None
