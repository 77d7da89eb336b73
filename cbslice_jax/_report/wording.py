"""The findings in plain sentences, shared by the page and the terminal."""

from cbslice_jax._report.findings import Findings, SliceFindings
from cbslice_jax._report.text import count, listing, percent

NOTABLE_NOISE = 0.05
HEAD_INPUTS = {
    "logits": "concept logits",
    "probs": "concept probabilities",
    "hard": "concepts as 0 or 1",
    "scores": "concept scores",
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
        return (
            f"{opening} Its {count(errors, 'error')} {'are' if errors > 1 else 'is'} scattered: "
            "no slice was found."
        )
    confirmed, scattered = sum(each["confirmed"] for each in slices), findings["unassigned_errors"]
    return (
        f"{opening} Of its {count(errors, 'error')}, "
        f"{f'{errors - scattered:,}' if scattered else 'all'} fall into "
        f"{count(len(slices), 'slice')}, of which {confirmed or 'none'} "
        f"{'are' if confirmed > 1 else 'is'} confirmed as more than chance."
        + f" The other {scattered:,} {'are' if scattered > 1 else 'is'} scattered."
        * (scattered > 0)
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
    if (threshold := findings["threshold"]) is not None:
        second = findings["class_names"][1]
        notes.append(f"A row counts as predicted {second} where its probability is at least {threshold:g}.")
    if not findings["concept_names"] and findings["embedding_width"] is None:
        notes.append(
            "Only rules on the label and metadata were sought. Give embeddings to find patterns too."
        )
    if findings["concept_names"] and not findings["annotated"]:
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
    notes += _noise(findings)
    if groups := findings["undeclared_groups"]:
        more = f", and {count(len(groups) - 1, 'more run')} of concepts," * (len(groups) > 1)
        notes.append(
            f"{groups[0][0]} to {groups[0][-1]}{more} look like a softmax group, "
            "but were read as independent, which makes keywords and causes wrong. If so, "
            "declare the groups with concept_groups, or "
            "with names like GROUP=VALUE and --exclusive."
        )
    if "FULL" in findings["diagnostics"]["status"]:
        notes.append(
            "The room for slices ran out, so some errors that count as scattered may not be. "
            "Run again with a larger max_slices (--max-slices)."
        )
    if "DIVERGED" in findings["diagnostics"]["status"]:
        notes.append("The optimiser diverged, so the slices are those of its last finite epoch.")
    return notes


def suspects(findings: Findings) -> str | None:
    """The labels to check, as one finding."""
    if not (rows := len(findings["suspect_labels"])):
        return None
    return (
        f"{count(rows, 'error')} may be wrong labels rather than the model's fault. Nearly all rows with the "
        "same annotations carry another label, and the model rejects the given one too."
    )


def _noise(findings: Findings) -> list[str]:
    noise = findings["annotation_noise"]
    if not noise or max(noise) < NOTABLE_NOISE:
        return []
    worst = sorted(zip(noise, findings["concept_names"], strict=True), reverse=True)[:3]
    named = listing([f"{name} ({percent(share)})" for share, name in worst if share >= NOTABLE_NOISE])
    text = (
        f"About {percent(sum(noise) / len(noise))} of annotations look wrong: they contradict what the model "
        f"reads surely in rows that it gets right. The most are for {named}."
    )
    if findings["corrections"]:
        text += (
            f" Setting concepts to their annotations breaks {percent(findings['corrections'][0]['broken'])} "
            "of correct rows, and the causes allow for that."
        )
    return [text]


def cost(errors: int, findings: Findings) -> str:
    points = 100 * errors / findings["rows"]
    return f"{points:.1f}" if points >= 0.1 else f"{points:.1g}" if points >= 0.001 else "<0.001"


def members(found: SliceFindings, findings: Findings) -> str:
    """What the slice's errors are."""
    main, size = found["confusions"][0], found["size"]
    pair = f"label {main['label']} predicted as {main['prediction']}"
    if size == 0:
        return f"Other slices account for all its errors. The commonest is {pair}."
    text = f"{count(size, 'error')}, or {cost(size, findings)} points of accuracy."
    text += f" All are {pair}." if main["size"] == size else f" The commonest is {pair} ({main['size']:,})."
    if found["words"]:
        text += f" What sets them apart: {listing([f'“{each}”' for each in found['words']])}."
    for each in found["misreadings"][:1]:
        text += f" In {percent(each['share'])}, {each['concept']} is read as {each['read_as']}."
    for each in found["metadata"][: 0 if found["rule"] else 2]:
        text += (
            f" {percent(each['share'])} have {each['text']}, against {percent(each['others'])} of other rows."
        )
    return text


def chance(p_value: float) -> str:
    return "under 0.1%" if p_value < 0.001 else percent(p_value)


def baseline(found: SliceFindings, findings: Findings) -> tuple[float, str]:
    """The error rate that a slice is compared with, and whose that is."""
    if found["usual_rate"] is None:
        return findings["error_rate"], "all rows"
    return found["usual_rate"], "rows outside confirmed rules" if found[
        "rule"
    ] else "rows on which the model is as sure"


def _against(found: SliceFindings, findings: Findings) -> str:
    usual, rows = baseline(found, findings)
    return f"against {percent(usual)} of {rows}"


def rate(found: SliceFindings, findings: Findings) -> str:
    """How often a rule's rows fail, and where those errors are."""
    errors, own = found["rule_errors"] or 0, round((found["coverage"] or 0) * found["size"])
    text = (
        f"{errors:,} of the {count(found['rule_rows'] or 0, 'row')} that meet the rule fail "
        f"({percent(found['error_rate'])}, {_against(found, findings)})."
    )
    others = sorted(
        (h for h in found["rule_errors_by_slice"] or () if h["rank"] != found["rank"]),
        key=lambda h: -h["errors"],
    )
    places = [
        f"{h['errors']:,} {'scattered' if h['rank'] < 0 else 'in slice ' + str(h['rank'])}"
        for h in others[:2]
    ]
    rest = errors - own - sum(h["errors"] for h in others[:2])
    if own < errors:
        places = [f"{own:,} are in this slice", *places, *[f"{rest:,} elsewhere"] * (rest > 0)]
        text += f" Of those, {listing(places)}."
    return text + f" The slice also has {count(found['size'] - own, 'similar error')} outside the rule." * (
        own < found["size"]
    )


def evidence(found: SliceFindings, findings: Findings) -> str:
    """Whether the slice is more than chance, and why."""
    p = "p < 0.001" if found["p_value"] < 0.001 else f"p = {found['p_value']:.2g}"
    if found["rule"] is None and found["error_rate"] is not None:
        text = (
            f"The model's outputs look like this on {count(found['covered_rows'] or 0, 'row')}. About "
            f"{percent(found['error_rate'])} of such rows fail, {_against(found, findings)}."
        )
        if found["confirmed"]:
            return f"{text} Confirmed ({p})."
        return f"{text} Not confirmed ({p}): a search could find such a region by chance."
    if found["rule"] is None:  # A pattern of an earlier format, which has no region.
        if found["confirmed"]:
            return (
                f"Confirmed ({p}): no rule describes these rows, "
                "but their logits depart from the usual in one way, more often than noise would."
            )
        return (
            f"Not confirmed ({p}): no rule describes these rows, and noise could make this many look alike."
        )
    if found["confirmed"]:
        return f"{rate(found, findings)} Confirmed ({p})."
    return (
        f"{rate(found, findings)} Not confirmed ({p}): among all the rules that were tried, "
        "one this bad could be chance."
    )
