"""Why a slice fails and what to try, in plain sentences."""

from cbslice_jax._report.findings import Findings, SliceFindings
from cbslice_jax._report.text import count, listing, percent

TITLES = {
    "concepts": "Misread concepts",
    "head": "The head",
    "labels": "Wrong labels",
    "unclear": "Cause unclear",
}
MEANINGS = {
    "concepts": "The encoder gets concepts wrong.",
    "head": "It fails even with the right concepts.",
    "labels": "Like rows nearly all carry another label.",
    "unclear": "The test was mixed, or could not be run.",
}
CORRECTIONS = {
    "typical": "Every concept to its typical logit",
    "peers": "Logits of rows with the same annotations",
    "misread": "Only the misread concepts",
}
LOOK = "Look at the examples."
SUPPLY = "To see examples, give each row's image or text (--image, --text, or images= and texts=)."
RARE_SHARE = 0.02
# If fewer rows with a combination share one label, the concepts cannot tell the classes apart.
DECISIVE_SHARE = 0.8

_UNCLEAR = {
    "leakage": (
        "The test cannot be trusted here: the head reads more from the concepts than present or absent, "
        "so correcting them also breaks rows that were right.",
        f"{LOOK} A head trained on hard concepts would settle the question.",
    ),
    "few_annotations": (
        "Too few of these rows' concepts are annotated to test the cause.",
        "Annotate these rows' concepts and run again.",
    ),
    "noise": (
        "These errors are too few to tell a fault of the head from wrong annotations.",
        "Check these rows' annotations, and run again.",
    ),
    "weak_stand_in": (
        "The stand-in head does not reproduce the model well enough here to test the cause.",
        "Run again with the model's own head.",
    ),
}


def explanation(found: SliceFindings, findings: Findings) -> tuple[str, str]:
    """Why the slice fails, and what to try."""
    if not findings["concept_names"]:
        why, advice = "", "Train on more rows like these, or weight them up. Then run cbslice compare."
    elif found["cause"] == "concepts":
        why, advice = _blame_concepts(found, findings)
    elif found["cause"] == "head":
        why, advice = _blame_head(found, findings)
    elif found["cause"] == "labels":
        why = "Nearly all rows annotated alike carry another label, and the model disagrees too."
        advice = "Check these labels. If they are right, add a concept that tells these rows from their like."
    elif found["reason"] == "mixed":
        why = f"The evidence is mixed: correcting the concepts fixes {percent(found['repaired'])} of these."
        advice = f"The slice may hold two kinds of failure. {LOOK}"
    else:
        why, advice = _UNCLEAR[found["reason"]]
    advice = advice.replace(LOOK, LOOK if findings["has_examples"] else SUPPLY)
    advice = advice if found["confirmed"] else "Check it on more rows before acting."
    tested = found["rests_on_stand_in"] and found["repaired"] is not None
    return why + " (Tested on the stand-in head.)" * tested, advice


def _blame_concepts(found: SliceFindings, findings: Findings) -> tuple[str, str]:
    some, every = found["repaired_by_culprits"] or 0, found["repaired"] or 0
    if some < every / 2 or not found["culprits"]:
        why = f"Correcting all concepts fixes {percent(every)} of these errors"
        why += f", but no few are to blame: the best few fix {percent(some)}." if found["culprits"] else "."
        return (
            why,
            "The encoder misreads these rows as a whole: train it on more like them, "
            "rather than on single concepts.",
        )
    names = listing([each["concept"] for each in found["culprits"]])
    why = f"Correcting {names} fixes {percent(some)} of these errors"
    why += f"; correcting all concepts fixes {percent(every)}." if every > some + 0.05 else "."
    which = names if len(found["culprits"]) < 3 else "those concepts"
    return why, f"Train the encoder to read {which} on more rows like these. Then run cbslice compare."


def _blame_head(found: SliceFindings, findings: Findings) -> tuple[str, str]:
    if found["reason"] == "concepts_right":
        why = f"The concepts are read correctly in {percent(found['concepts_right'])} of these errors"
        why += (
            "." if found["repaired"] is None else f", and correcting them fixes {percent(found['repaired'])}."
        )
    else:
        why = f"Correcting the concepts fixes {percent(found['repaired'])} of these errors."
    advice = "Try refitting the head with cbslice repair, which measures the gain."
    combination = found["combination"]
    if combination is None or combination["rows"] == 0:
        return why, advice
    rows, total, terms = combination["rows"], findings["rows"], " + ".join(combination["terms"])
    why += f" The combination {terms} occurs in {rows:,} of {count(total, 'row')}"
    if combination["training_rows"] is not None:
        rows, total = combination["training_rows"], findings["training_rows"] or 0
        why += f", and in {rows:,} of {count(total, 'training row')}"
    if combination["same_label"] < DECISIVE_SHARE * combination["rows"]:
        why += (
            f"; only {percent(combination['same_label'] / combination['rows'])} of them here have this label"
        )
        advice = "Check these rows' labels, or add a concept that tells these classes apart."
    elif rows <= RARE_SHARE * total:
        advice = f"Train the head on more rows with {terms}, or try cbslice repair, which weights them up."
    else:
        advice = f"{terms} is not rare, so the head may be too simple. Try cbslice repair, or a larger head."
    return why + ".", advice
