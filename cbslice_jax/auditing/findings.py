"""Gathers names, causes and confirmations into the plain data of slices.json."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from cbslice_jax.auditing.cause import Diagnosis, diagnose
from cbslice_jax.auditing.combination import find_combination
from cbslice_jax.auditing.confirmation import confirm
from cbslice_jax.auditing.corrections import Correction, find_corrections, misread
from cbslice_jax.auditing.dataset import Dataset
from cbslice_jax.auditing.rules import Rule, Vocabulary
from cbslice_jax.core.config import Config
from cbslice_jax.core.discover import Slices
from cbslice_jax.core.rules.rules import as_facts
from cbslice_jax.core.screening import Status

Findings = dict[str, Any]

FORMAT_VERSION = 2
CONCEPTS_PER_CLASS = 5
CONFUSIONS = 3


def gather_findings(
    data: Dataset, slices: Slices, config: Config, training_concepts: Float[np.ndarray, "t k"] | None
) -> Findings:
    """`slices` holds NumPy arrays, without padding rows."""
    errors = np.flatnonzero(data.is_error)
    assignment = np.asarray(slices.assignment)[errors]
    corrections = find_corrections(data) if len(errors) else []
    described = [
        _describe_slice(data, slices, rank, errors[assignment == rank], corrections, training_concepts)
        for rank in np.unique(assignment[assignment >= 0]).tolist()
    ]
    rows = len(data.labels)
    return {
        "format_version": FORMAT_VERSION,
        "settings": dataclasses.asdict(config) | {"auxiliary": list(config.auxiliary)},
        "rows": rows,
        "subjects": int(data.subjects.max()) + 1,
        "errors": len(errors),
        "accuracy": 1 - len(errors) / rows,
        "error_rate": len(errors) / rows,
        "unassigned_errors": int((assignment < 0).sum()),
        "head_inputs": data.head.inputs,
        "stand_in": None if data.stand_in is None else data.stand_in._asdict(),
        "annotated": data.concepts is not None,
        "training_rows": None if training_concepts is None else len(training_concepts),
        "leakage": corrections[0].broken if corrections else None,
        "corrections": [{"name": c.name, "broken": c.broken, "trusted": c.trusted} for c in corrections],
        "slices": described,
        "classes": _describe_classes(data, np.asarray(slices.selection.class_ectp)),
        "diagnostics": _describe_fit(data, slices),
        "concept_names": data.concept_names,
        "class_names": data.classes.names,
    }


def facts_of(data: Dataset) -> Int[np.ndarray, "n facts"]:
    return np.full(data.logits.shape, -1, np.int8) if data.concepts is None else as_facts(data.concepts)


def _number(value: Any) -> float:
    """A float32 as the shortest decimal that stands for it."""
    return float(str(np.float32(value)))


def _spell(terms: tuple[tuple[int, bool], ...], names: list[str]) -> list[str]:
    return [names[concept] if present else f"not {names[concept]}" for concept, present in terms]


def _describe_slice(
    data: Dataset,
    slices: Slices,
    rank: int,
    members: Int[np.ndarray, " m"],
    corrections: list[Correction],
    training_concepts: Float[np.ndarray, "t k"] | None,
) -> Findings:
    names = data.classes.names
    label, prediction = int(slices.label[rank]), int(slices.prediction[rank])
    rule = Rule.at(slices.rules, rank)
    combination = None
    if data.concepts is not None:
        found = find_combination(rule, label, members, facts_of(data), data.labels, training_concepts)
        if found is not None:
            combination = found._asdict() | {"terms": _spell(found.terms, data.concept_names)}
    return {
        "rank": rank,
        "size": len(members),
        "informativeness": _number(slices.informativeness[rank]),
        "label": names[label],
        "prediction": names[prediction],
        "confusions": _confusions(data, members),
        "keywords": _describe_keywords(data, slices, rank, members),
        **_describe_rule(data, rule, members),
        **_describe_cause(data, diagnose(data, corrections, members)),
        "combination": combination,
        "rests_on_stand_in": data.stand_in is not None,
    }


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
    keywords = slices.keywords
    columns = (keywords.concept, keywords.predicted, keywords.actual, keywords.ecsa)
    return [
        {
            "concept": data.concept_names[concept],
            "predicted": bool(predicted > 0.5),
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
    """The shares of the annotated members that have the concept on the wrong side of 0."""
    if data.concepts is None or np.isnan(actual := data.concepts[members, concept]).all():
        return {"false_positives": None, "false_negatives": None}
    seen, known = data.logits[members, concept] > 0, ~np.isnan(actual)
    wrong = misread(data.logits[members, concept], actual)
    return {
        "false_positives": float((wrong & seen)[known].mean()),
        "false_negatives": float((wrong & ~seen)[known].mean()),
    }


def _describe_rule(data: Dataset, rule: Rule, members: Int[np.ndarray, " m"]) -> Findings:
    names = data.classes.names
    result = confirm(rule, members, facts_of(data), data.labels, data.is_error, len(names), data.subjects)
    return {
        **Vocabulary.of({"concept_names": data.concept_names, "class_names": names}).describe(rule),
        "rule_rows": result.rows,
        "rule_errors": result.errors,
        "coverage": result.coverage,
        "error_rate": result.error_rate,
        "error_rate_interval": list(result.interval),
        "p_value": result.p_value,
        "confirmed": result.confirmed,
    }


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
