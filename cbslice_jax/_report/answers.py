"""A comparison's findings in plain sentences, shared by the page and the terminal."""

from cbslice_jax._report.findings import Entry
from cbslice_jax._report.text import count, listing, shorten

NEARLY_ALL, CLEARLY = 0.9, 0.25


def answer(findings: Entry) -> tuple[str, str]:
    """Whether to use the later model: a tone for the page, and the sentence."""
    worse = [each for each in findings["slices"] if each["verdict"] == "worse"]
    better = [each for each in findings["slices"] if each["verdict"] == "better"]
    if findings["fixed"] == findings["broken"] == 0:
        return "unclear", "Nothing changed: both models are right on the same rows."
    if findings["verdict"] == "worse":
        return "worse", "No: it is worse overall."
    if worse:
        first = max(worse, key=lambda each: each["broken"])
        fate = "now always fails" if first["errors_after"] == first["rows"] else "got worse"
        loss = f"one group {fate}" if len(worse) == 1 else f"{len(worse)} groups got worse, above all"
        loss += f": {shorten(first['title'], 200)}."
        if findings["verdict"] == "better":
            return "mixed", f"Better overall, but {loss}"
        return "worse", f"No: it is no better overall, and {loss}"
    if findings["undecided"]:
        return "worse", "Too few independent rows to tell, and the loss is too large to let pass."
    if better and findings["broken"] > findings["fixed"]:
        return (
            "mixed",
            f"Partly: {count(len(better), 'slice')} got better, but more rows broke than were fixed.",
        )
    if findings["verdict"] == "better":
        return "better", "Yes: it is better overall, and no group is clearly worse."
    if better:
        return "better", f"Yes: {count(len(better), 'slice')} got better, and nothing is clearly worse."
    return "unclear", "Too few rows to tell this change from chance."


def figures(findings: Entry) -> str:
    verdicts = [each["verdict"] for each in findings["slices"]]
    overall = (
        "could be chance" if findings["verdict"] == "unclear" else f"is {findings['verdict']} beyond chance"
    )
    text = (
        f"Accuracy goes from {findings['accuracy_before']:.1%} to {findings['accuracy_after']:.1%} on "
        f"{count(findings['rows'], 'row')}"
    )
    if findings["fixed"] == findings["broken"] == 0:
        return f"{text}."
    text += (
        f": {findings['fixed']:,} fixed and {findings['broken']:,} broken, which {overall}. "
        f"{count(verdicts.count('better'), 'slice')} got better and {verdicts.count('worse')} worse."
    )
    if findings["undecided"]:
        text += f" Compare on more than these {count(findings['subjects'], 'subject')}."
    return text


def state(found: Entry) -> tuple[str, str]:
    """What became of a group's errors, proven or not: a tone for the page, and the words."""
    before, after = found["errors_before"], found["errors_after"]
    verdict = found.get("verdict")
    if after > (1 + CLEARLY) * before or verdict == "worse":
        return "worse", "Always fails" if after == found["rows"] else "Worse"
    if after <= (1 - NEARLY_ALL) * before:
        return "better", "Fixed" if before else "No errors"
    if after < (1 - CLEARLY) * before or verdict == "better":
        return "better", "Improved"
    return "unclear", "Still fails"


def about_repair(findings: Entry) -> list[str]:
    """What to do with a repaired head, and how it was measured."""
    if (repair := findings.get("repair")) is None:
        return []
    if repair["weight"] is None:
        return [
            f"No refit was clearly better, with weights of {_weights(repair)} for the failing rows. "
            "So the head is unchanged: improve the encoder, or add concepts."
        ]
    method = "The stand-in head was refitted" if repair["from_stand_in"] else "The head was refitted"
    if rows := repair["weighted_rows"]:
        method += f", with {count(rows, 'row')} of confirmed slices weighted {repair['weight']:g}"
    method += f". Each row is scored by one of {repair['folds']} refits that did not see it."
    if repair["tried"]:
        method += f" The weight was chosen among {_weights(repair)}, and the gain allows for that choice."
    if findings["broken"] > findings["fixed"]:
        price = 100 * (findings["accuracy_before"] - findings["accuracy_after"])
        return [f"The new head comes at a price of {price:.1f} points of accuracy.", method]
    return [method]


def _weights(repair: Entry) -> str:
    return listing([f"{each:g}" for each in repair["tried"]])
