"""The findings in plain sentences, shared by the page and the terminal."""

from cbslice_jax.auditing.confirmation import MIN_COVERAGE, SIGNIFICANCE
from cbslice_jax.auditing.findings import Findings
from cbslice_jax.io.text import count, listing, percent

CAUSE_TITLES = {"concepts": "Misread concepts", "head": "The head", "unclear": "Cause unclear"}
CAUSE_MEANINGS = {
    "concepts": "The encoder got concepts wrong, and correcting them repairs the prediction.",
    "head": "The step from concepts to class fails, even with the right concepts.",
    "unclear": "The evidence is mixed, or the test could not be run.",
}
HEAD_INPUTS = {"logits": "concept logits", "probs": "concept probabilities", "hard": "concepts as 0 or 1"}
CORRECTIONS = {
    "typical": "Every concept to its typical logit",
    "peers": "Logits of rows with the same annotations",
    "misread": "Only the misread concepts",
}
RARE_SHARE = 0.02
# If fewer rows with a combination share one label, the concepts cannot tell the classes apart.
DECISIVE_SHARE = 0.8

_UNCLEAR = {
    "leakage": (
        "The test cannot be trusted here: the head reads more from the concepts than present or absent, "
        "so correcting them also breaks rows that were right.",
        "Look at the examples. A head trained on hard concepts would settle the question.",
    ),
    "few_annotations": (
        "Too few of these rows' concepts are annotated to test the cause.",
        "Annotate these rows' concepts and run again.",
    ),
    "weak_stand_in": (
        "The stand-in head does not reproduce the model well enough here to test the cause.",
        "Run again with the model's own head.",
    ),
}


def overview(findings: Findings) -> str:
    rows, errors, slices = findings["rows"], findings["errors"], findings["slices"]
    if errors == 0:
        return f"The model is right on all {count(rows, 'row')}, so there are no errors to slice."
    accuracy = (
        f"{findings['accuracy']:.1%}" if findings["accuracy"] < 0.999 else percent(findings["accuracy"])
    )
    opening = f"The model is right on {accuracy} of {count(rows, 'row')}."
    if not slices:
        return f"{opening} No slice was found among its {count(errors, 'error')}."
    confirmed = sum(each["confirmed"] for each in slices)
    held = errors - findings["unassigned_errors"]
    subject = f"Its {count(errors, 'error')}" if held == errors else f"Of its {errors:,} errors, {held:,}"
    return (
        f"{opening} {subject} fall{'s' * (held == 1)} into {count(len(slices), 'slice')} of similar "
        f"mistakes, and {confirmed or 'none'} of these {'are' if confirmed > 1 else 'is'} confirmed "
        "as more than chance."
    )


def caveats(findings: Findings) -> list[str]:
    """What was left out, or rests on something less than the model itself."""
    notes = []
    if stand_in := findings["stand_in"]:
        rows, agreement = stand_in["held_out_rows"], stand_in["agreement"]
        measured = f"agrees with them on {percent(agreement)} of {count(rows, 'held-out row')}"
        notes.append(
            f"No head was given, so a linear stand-in that takes {HEAD_INPUTS[stand_in['inputs']]} was "
            "fitted to the predictions. "
            f"It {measured if rows else 'could not be checked on so few rows'}. Causes, error-prone "
            "concepts and keywords rest on it; error rates and their tests do not."
            + " That is too little evidence to test corrections on it."
            * (not stand_in["trusted"])
        )
    if not findings["annotated"]:
        notes.append(
            "There are no concept annotations, so causes, the keywords' actual values "
            "and rules over concepts are left out."
        )
    if findings["corrections"] and not findings["corrections"][0]["trusted"]:
        notes.append(
            f"Setting concepts to their annotations breaks {percent(findings['leakage'])} of correct rows: "
            f"the {'stand-in' if findings['stand_in'] else 'head'} relies on more "
            "than whether each is present (leakage). "
            "Causes use only corrections that leave correct rows correct."
        )
    if "DIVERGED" in findings["diagnostics"]["status"]:
        notes.append("The optimiser diverged, so the slices are those of its last finite epoch.")
    return notes


def confusion(found: Findings) -> str:
    """Such as "label 2 predicted as 5"."""
    main = found["confusions"][0]
    text = f"label {main['label']} predicted as {main['prediction']}"
    if is_one_confusion(found):
        return text
    return f"{'mostly' if 2 * main['size'] > found['size'] else 'of several kinds, such as'} {text}"


def is_one_confusion(found: Findings) -> bool:
    return found["confusions"][0]["size"] >= 0.9 * found["size"]


def rate(found: Findings, findings: Findings) -> str:
    return (
        f"{found['rule_errors']:,} of {count(found['rule_rows'], 'such row')} "
        f"fail{'s' * (found['rule_errors'] == 1)} "
        f"({percent(found['error_rate'])}, against {percent(findings['error_rate'])} overall)."
    )


def p_value(found: Findings) -> str:
    return "p < 0.001" if found["p_value"] < 0.001 else f"p = {found['p_value']:.2g}"


def verdict(found: Findings) -> str:
    if found["confirmed"]:
        return f"Confirmed ({p_value(found)})."
    if found["p_value"] <= SIGNIFICANCE:
        misses = found["coverage"] < MIN_COVERAGE
        but = "most of the slice is elsewhere" if misses else "only through errors outside this slice"
        return f"Not confirmed: such rows fail more ({p_value(found)}), but {but}."
    return f"Not confirmed: this could be chance ({p_value(found)})."


def keyword_state(keyword: Findings) -> str:
    if keyword["actual"] is None:
        return "not annotated"
    if keyword["false_positives"] is None:
        return f"annotated in {percent(keyword['actual_mean'])}"
    share, kind = max((keyword[f"false_{kind}s"], kind) for kind in ("positive", "negative"))
    if share == 0:
        return "correct"
    return f"false {kind}" + f" in {percent(share)}" * (share < 1)


def explanation(found: Findings, findings: Findings) -> tuple[str, str]:
    """Why the slice fails, and what to try."""
    if found["cause"] == "concepts":
        why, advice = _blame_concepts(found)
    elif found["cause"] == "head":
        why, advice = _blame_head(found, findings)
    elif found["reason"] == "mixed":
        why = f"The evidence is mixed: correcting the concepts fixes {percent(found['repaired'])} of these."
        advice = "Look at the examples: the slice may hold two kinds of failure."
    else:
        why, advice = _UNCLEAR[found["reason"]]
    tested = found["rests_on_stand_in"] and found["repaired"] is not None
    return why + " (Tested on the stand-in head.)" * tested, advice


def _culprits(culprits: list[Findings]) -> str:
    """Such as "red, round (false positives) and blue (false negative)"."""
    faint = {"false positive": "too strong", "false negative": "too weak"}
    by_kind: dict[str, list[str]] = {}
    for each in culprits:
        by_kind.setdefault(each["kind"] if each["misread"] else faint[each["kind"]], []).append(
            each["concept"]
        )
    return listing(
        [
            f"{', '.join(names)} ({kind}{'s' * (len(names) > 1 and kind in faint)})"
            for kind, names in by_kind.items()
        ]
    )


def _blame_concepts(found: Findings) -> tuple[str, str]:
    some, every = found["repaired_by_culprits"], found["repaired"]
    why = f"Correcting {_culprits(found['culprits'])} fixes {percent(some)} of these errors"
    why += f"; correcting all concepts fixes {percent(every)}." if every > some + 0.05 else "."
    return why, "Improve the encoder on rows like these: add or augment training examples for those concepts."


def _blame_head(found: Findings, findings: Findings) -> tuple[str, str]:
    if found["reason"] == "concepts_right":
        why = f"The concepts are read correctly in {percent(found['concepts_right'])} of these errors"
        why += (
            "." if found["repaired"] is None else f", and correcting them fixes {percent(found['repaired'])}."
        )
    else:
        why = f"Correcting the concepts fixes {percent(found['repaired'])} of these errors."
    advice = "Retrain the head, and check these rows' labels."
    combination = found["combination"]
    if combination is None or combination["rows"] == 0:
        return why, advice
    rows, total = combination["rows"], findings["rows"]
    why += f" The combination {' + '.join(combination['terms'])} occurs in {rows:,} of {count(total, 'row')}"
    if combination["training_rows"] is not None:
        rows, total = combination["training_rows"], findings["training_rows"]
        why += f", and in {rows:,} of {count(total, 'training row')}"
    if combination["same_label"] < DECISIVE_SHARE * combination["rows"]:
        why += (
            f"; only {percent(combination['same_label'] / combination['rows'])} of them here have this label"
        )
        advice = "Check these rows' labels, or add a concept that tells these classes apart."
    elif rows <= RARE_SHARE * total:
        advice = "Train the head on more rows with this rare combination, or weight them up."
    else:
        advice = (
            "The combination is not rare: train the head longer or make it larger, and check these labels."
        )
    return why + ".", advice
