"""Gathers names, causes and confirmations into the plain data of slices.json."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from cbslice_jax.auditing.cause import Diagnosis, diagnose
from cbslice_jax.auditing.combination import find_combination
from cbslice_jax.auditing.corrections import find_corrections
from cbslice_jax.auditing.dataset import Dataset
from cbslice_jax.auditing.forward import spread
from cbslice_jax.auditing.metadata import set_apart
from cbslice_jax.auditing.misreading import misreadings, swaps, undeclared_groups
from cbslice_jax.auditing.rules import NO_RULE, Rule, Vocabulary
from cbslice_jax.core.data import Status
from cbslice_jax.core.slices import Slices

Findings = dict[str, Any]

FORMAT_VERSION = 3
CONCEPTS_PER_CLASS = 5
CONFUSIONS = 3


def gather_findings(
    data: Dataset,
    slices: Slices,
    training_concepts: Float[np.ndarray, "t k"] | None,
) -> Findings:
    """`slices` holds NumPy arrays, without padding rows."""
    rows, errors, width = len(data.labels), int(data.is_error.sum()), len(data.concept_names)
    corrections = find_corrections(data) if errors else []
    names = {
        "concept_names": data.concept_names,
        "class_names": data.classes.names,
        "metadata_tests": data.tests,
    }
    vocabulary = Vocabulary.of(names)

    def describe(rank: int) -> Findings:
        rule = None if slices.rules.is_empty[rank] else Rule.at(slices.rules, rank)
        members, label = shown_errors(data, slices, rank), int(slices.label[rank])
        is_member = np.bincount(members, minlength=rows) > 0
        combination = find_combination(
            rule, label, members, data.facts[:, :width], data.labels, training_concepts
        )
        return {
            "rank": rank,
            "kind": "pattern" if rule is None else "rule",
            "size": int(slices.size[rank]),
            "informativeness": _number(slices.informativeness[rank]),
            "num_labels": len(np.unique(data.labels[members])),
            "label": vocabulary.classes[label],
            "prediction": vocabulary.classes[slices.prediction[rank]],
            "confusions": _confusions(data, members),
            "misreadings": swaps(data, members),
            "keywords": _describe_keywords(data, slices, rank, members),
            "metadata": set_apart(data.tests, data.facts[:, width:], is_member, data.subjects)
            if data.tests
            else [],
            **(
                NO_RULE | {"rule_terms": []}
                if rule is None
                else _describe_rule(vocabulary, rule, slices, rank, data)
            ),
            "covered_rows": int(np.count_nonzero(slices.covered[:, rank])),
            "error_rate": _number(slices.error_rate[rank])
            if rule is None
            else float(data.is_error[slices.covered[:, rank]].mean()),
            "error_rate_interval": [_number(end) for end in slices.error_rate_interval[rank]],
            "usual_rate": _number(slices.usual_rate[rank]),
            "p_value": _number(slices.p_value[rank]),
            "confirmed": bool(slices.confirmed[rank]),
            **_describe_cause(data, diagnose(data, corrections, members)),
            "combination": combination
            and combination._asdict() | {"terms": vocabulary.spell(combination.terms)},
            "rests_on_stand_in": data.stand_in is not None,
        }

    return {
        "format_version": FORMAT_VERSION,
        "rows": rows,
        "subjects": int(data.subjects.max()) + 1,
        "errors": errors,
        "accuracy": 1 - errors / rows,
        "error_rate": errors / rows,
        "unassigned_errors": errors - int(slices.size.sum()),
        "head_inputs": data.head.inputs,
        "concept_groups": data.head.concept_groups and list(data.head.concept_groups),
        "undeclared_groups": undeclared_groups(data),
        "stand_in": None if data.stand_in is None else data.stand_in._asdict(),
        "annotated": data.concepts is not None,
        "training_rows": None if training_concepts is None else len(training_concepts),
        "leakage": corrections[0].broken if corrections else None,
        "corrections": [{"name": c.name, "broken": c.broken, "trusted": c.trusted} for c in corrections],
        "slices": [describe(rank) for rank in range(slices.active.sum())],
        "classes": _describe_classes(data, np.asarray(slices.selection.class_ectp)),
        "diagnostics": _describe_fit(data, slices),
        **names,
    }


def _describe_rule(vocabulary: Vocabulary, rule: Rule, slices: Slices, rank: int, data: Dataset) -> Findings:
    rows = np.flatnonzero(slices.covered[:, rank])
    errors = rows[data.is_error[rows]]
    holders = dict(zip(*np.unique(slices.assignment[errors], return_counts=True), strict=True))
    return vocabulary.describe(rule) | {
        "rule_errors_by_slice": [
            {"rank": int(holder), "errors": int(count)} for holder, count in holders.items()
        ],
        "rule_rows": len(rows),
        "rule_errors": len(errors),
        "coverage": float(holders.get(rank, 0) / slices.size[rank]) if slices.size[rank] else 1.0,
    }


def shown_errors(data: Dataset, slices: Slices, rank: int) -> Int[np.ndarray, " m"]:
    """A slice's members. A rule whose errors are all in other slices is described by those errors."""
    return np.flatnonzero(
        slices.assignment == rank if slices.size[rank] else slices.covered[:, rank] & data.is_error
    )


def _number(value: Any) -> float:
    """A float32 as the shortest decimal that stands for it."""
    return float(str(np.float32(value)))


def _confusions(data: Dataset, members: Int[np.ndarray, " m"]) -> list[Findings]:
    names = data.classes.names
    pairs, counts = np.unique(
        data.labels[members] * np.int64(len(names)) + data.predictions[members], return_counts=True
    )
    return [
        {
            "label": names[pairs[i] // len(names)],
            "prediction": names[pairs[i] % len(names)],
            "size": int(counts[i]),
        }
        for i in np.argsort(-counts, kind="stable")[:CONFUSIONS]
    ]


def _describe_keywords(
    data: Dataset, slices: Slices, rank: int, members: Int[np.ndarray, " m"]
) -> list[Findings]:
    keywords, seen = slices.keywords, data.sees(data.logits[spread(members, 4096)]).mean(0)
    columns = (keywords.concept, keywords.predicted, keywords.actual, keywords.ecsa)
    return [
        {
            "concept": data.concept_names[concept],
            "predicted": bool(seen[concept] > 0.5 if data.head.kinds.groups else predicted > 0.5),
            "actual": bool(actual > 0.5) if actual >= 0 else None,
            "ecsa": _number(ecsa),
            "predicted_mean": _number(predicted),
            "actual_mean": _number(actual) if actual >= 0 else None,
            **_misreadings(data, members, concept),
        }
        for concept, predicted, actual, ecsa in zip(*(column[rank] for column in columns), strict=True)
        if concept >= 0
    ]


def _misreadings(data: Dataset, members: Int[np.ndarray, " m"], concept: int) -> Findings:
    """The shares of the annotated members that have the concept read wrongly."""
    if not (known := data.facts[members, concept] >= 0).any():
        return {"false_positives": None, "false_negatives": None}
    added, missed = (
        float(each[:, concept].mean()) for each in misreadings(data, spread(members[known], 4096))
    )
    return {"false_positives": added, "false_negatives": missed}


def _describe_cause(data: Dataset, diagnosis: Diagnosis) -> Findings:
    culprits = [
        {
            "concept": data.concept_names[culprit.concept],
            "kind": "false positive" if culprit.false_positive else "false negative",
            "misread": culprit.misread,
        }
        for culprit in diagnosis.culprits
    ]
    return {"cause": diagnosis.cause, **diagnosis._asdict(), "culprits": culprits}


def _describe_classes(data: Dataset, class_ectp: Float[np.ndarray, "classes k"]) -> list[Findings]:
    """The classes that have errors, most first, with their error-prone concepts."""
    count = len(data.classes.names)
    rows, errors = (np.bincount(each, minlength=count) for each in (data.labels, data.labels[data.is_error]))
    return [
        {
            "label": data.classes.names[label],
            "rows": int(rows[label]),
            "errors": int(errors[label]),
            "concepts": [
                {"concept": data.concept_names[concept], "ectp": _number(class_ectp[label, concept])}
                for concept in np.argsort(-class_ectp[label], kind="stable")[:CONCEPTS_PER_CLASS]
                if class_ectp[label, concept] > 0
            ],
        }
        for label in np.argsort(-errors, kind="stable")
        if errors[label]
    ]


def _describe_fit(data: Dataset, slices: Slices) -> Findings:
    selection = slices.selection
    losses = np.asarray(slices.diagnostics.losses.total) if data.is_error.any() else np.empty(0)
    return {
        "status": [flag.name for flag in Status(int(slices.status))],
        "concepts": [data.concept_names[concept] for concept in selection.concepts[selection.active]],
        "losses": [_number(loss) for loss in losses[np.isfinite(losses)]],
    }
