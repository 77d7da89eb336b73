"""Names what `discover` returns, as the plain data of slices.json."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from cbslice_jax._audit.combination import find_combination
from cbslice_jax._audit.misreading import Misreadings, swaps, undeclared_groups
from cbslice_jax._audit.phrases import telling_phrases
from cbslice_jax._audit.setting_apart import set_apart
from cbslice_jax._audit.words import telling_words
from cbslice_jax._core.data import Status
from cbslice_jax._core.evidence import corrections
from cbslice_jax._core.evidence.causes import Cause, Reason
from cbslice_jax._core.rules.rules import Rules
from cbslice_jax._core.slices import Slices
from cbslice_jax._inputs.arguments import Checked
from cbslice_jax._inputs.dataset import Dataset
from cbslice_jax._inputs.predicting import take_rows
from cbslice_jax._inputs.vocabulary import Vocabulary
from cbslice_jax._report.findings import (
    FORMAT_VERSION,
    CauseFindings,
    Entry,
    Findings,
    RuleFindings,
    SliceFindings,
    no_rule,
)
from cbslice_jax._report.record import Record

CONCEPTS_PER_CLASS = 5
CONFUSIONS = 3


def describe(checked: Checked, slices: Slices, record: Record, settings: Entry) -> Findings:
    """`slices` holds NumPy arrays."""
    data, training = checked.data, checked.training_concepts
    rows, errors = len(data.is_error), int(data.is_error.sum())
    vocabulary = Vocabulary(data.classes.names, data.concept_names, data.tests)
    can_correct = errors and data.is_annotated and (data.stand_in is None or data.stand_in.trusted)
    harms: list[Entry] = [
        {"name": name, "broken": _number(broken), "leakage": _number(leakage), "trusted": bool(trusted)}
        for name, broken, leakage, trusted in zip(corrections.NAMES, *slices.diagnostics.harm, strict=True)
        if can_correct
    ]
    return Findings(
        format_version=FORMAT_VERSION,
        name=checked.name,
        has_examples=checked.sources.images is not None or checked.sources.texts is not None,
        rows=rows,
        subjects=int(record.subjects.max()) + 1,
        errors=errors,
        accuracy=1 - errors / rows,
        error_rate=errors / rows,
        unassigned_errors=errors - int(slices.size.sum()),
        head_inputs=data.head.inputs if data.head.has_concepts else None,
        embedding_width=None if data.rows.embeddings is None else data.rows.embeddings.shape[1],
        threshold=checked.threshold,
        concept_groups=data.head.concept_groups and list(data.head.concept_groups),
        undeclared_groups=undeclared_groups(data),
        stand_in=None if data.stand_in is None else data.stand_in._asdict(),
        annotated=data.is_annotated,
        training_rows=None if training is None else len(training),
        leakage=harms[0]["leakage"] if harms else None,
        corrections=harms,
        annotation_noise=[round(float(each), 6) for each in slices.diagnostics.annotation_noise]
        if data.is_annotated
        else None,
        suspect_labels=np.flatnonzero(slices.suspect_labels).tolist(),
        slices=[
            _describe_slice(checked, vocabulary, slices, record, rank, words)
            for rank, words in enumerate(_words(checked, record))
        ],
        classes=_describe_classes(data, np.asarray(slices.selection.class_ectp)),
        diagnostics=_describe_fit(data, slices),
        concept_names=data.concept_names,
        class_names=data.classes.names,
        metadata_tests=data.tests,
        settings=settings,
    )


def _words(checked: Checked, record: Record) -> list[list[str]]:
    """Each slice's phrases, followed by the words of its texts."""
    phrases, texts, embeddings = checked.phrases, checked.sources.texts, checked.data.rows.embeddings
    none: list[list[str]] = [[] for _ in range(record.covered.shape[1])]
    named = none if phrases is None or embeddings is None else telling_phrases(embeddings, *phrases, record)
    said = none if texts is None else telling_words(texts, record)
    return [first + second for first, second in zip(named, said, strict=True)]


def _describe_slice(
    checked: Checked, vocabulary: Vocabulary, slices: Slices, record: Record, rank: int, words: list[str]
) -> SliceFindings:
    data, rule, label = checked.data, slices.rules.at(rank), int(slices.label[rank])
    members, width, has_rule = record.shown_errors(rank), len(data.concept_names), not rule.is_empty[0]
    covered, misread = record.covered[:, rank], Misreadings.of(data, slices.diagnostics.boundary, members)
    is_member = np.bincount(members, minlength=len(covered)) > 0
    combination = find_combination(
        rule, label, members, data.facts[:, :width], record.labels, checked.training_concepts
    )
    found: SliceFindings = {
        "rank": rank,
        "kind": "rule" if has_rule else "pattern",
        "size": int(slices.size[rank]),
        "informativeness": _number(slices.informativeness[rank]),
        "num_labels": len(np.unique(record.labels[members])),
        "label": vocabulary.classes[label],
        "prediction": vocabulary.classes[slices.prediction[rank]],
        "confusions": _confusions(data, members),
        "misreadings": swaps(data, misread),
        "keywords": _describe_keywords(data, slices, rank, misread),
        "metadata": set_apart(data.tests, data.facts[:, width:], is_member, record.subjects)
        if data.tests
        else [],
        "words": words,
        **(_describe_rule(vocabulary, rule, record, rank) if has_rule else no_rule()),
        "covered_rows": int(np.count_nonzero(covered)),
        "error_rate": float(data.is_error[covered].mean()) if has_rule else _number(slices.error_rate[rank]),
        "error_rate_interval": [_number(end) for end in slices.error_rate_interval[rank]],
        "usual_rate": _number(slices.usual_rate[rank]),
        "p_value": _number(slices.p_value[rank]),
        "confirmed": bool(slices.confirmed[rank]),
        **_describe_cause(data, slices, rank),
        "combination": combination and combination._asdict() | {"terms": vocabulary.spell(combination.terms)},
        "rests_on_stand_in": data.stand_in is not None,
    }
    if data.rows.assignment is not None:
        found["given"] = int(checked.given[data.rows.assignment[members[0]]])
    return found


def _describe_rule(vocabulary: Vocabulary, rule: Rules, record: Record, rank: int) -> RuleFindings:
    rows, size = np.flatnonzero(record.covered[:, rank]), np.count_nonzero(record.assignment == rank)
    errors, words = rows[record.is_error[rows]], vocabulary.describe(rule)
    holders = dict(zip(*np.unique(record.assignment[errors], return_counts=True), strict=True))
    return RuleFindings(
        rule=words["rule"],
        rule_label=words["rule_label"],
        rule_terms=words["rule_terms"],
        rule_rows=len(rows),
        rule_errors=len(errors),
        rule_errors_by_slice=[
            {"rank": int(holder), "errors": int(count)} for holder, count in holders.items()
        ],
        coverage=float(holders.get(rank, 0) / size) if size else 1.0,
    )


def _share(value: Any) -> float | None:
    return round(float(value), 6) if value >= 0 else None


def _number(value: Any) -> float:
    """A float32 as the shortest decimal that stands for it."""
    return float(str(np.float32(value)))


def _confusions(data: Dataset, members: Int[np.ndarray, " m"]) -> list[Entry]:
    names = data.classes.names
    pairs, counts = np.unique(
        data.rows.labels[members] * np.int64(len(names)) + data.rows.predictions[members], return_counts=True
    )
    return [
        {
            "label": names[pairs[i] // len(names)],
            "prediction": names[pairs[i] % len(names)],
            "size": int(counts[i]),
        }
        for i in np.argsort(-counts, kind="stable")[:CONFUSIONS]
    ]


def _describe_keywords(data: Dataset, slices: Slices, rank: int, misread: Misreadings) -> list[Entry]:
    def share(flags: np.ndarray, concept: int) -> float | None:
        """Of the members that have the concept annotated."""
        known = misread.is_known[:, concept]
        return float(flags[known, concept].mean()) if known.any() else None

    return [
        {
            "concept": data.concept_names[concept],
            "predicted": bool(
                (misread.seen[:, concept].mean() if data.head.kinds.groups else predicted) > 0.5
            ),
            "actual": bool(actual > 0.5) if actual >= 0 else None,
            "ecsa": _number(ecsa),
            "predicted_mean": _number(predicted),
            "actual_mean": _share(actual),
            "false_positives": share(misread.added, concept),
            "false_negatives": share(misread.missed, concept),
        }
        for concept, ecsa, predicted, actual in zip(*take_rows(slices.keywords, rank), strict=True)
        if concept >= 0 and data.head.has_concepts
    ]


def _describe_cause(data: Dataset, slices: Slices, rank: int) -> CauseFindings:
    found = take_rows(slices.diagnosis, rank)
    culprits = [
        {
            "concept": data.concept_names[concept],
            "kind": "false positive" if too_high else "false negative",
            "misread": _share(misread),
        }
        for concept, too_high, misread in zip(found.culprits, found.too_high, found.misread, strict=True)
        if concept >= 0
    ]
    return CauseFindings(
        cause=Cause(int(slices.cause[rank])).name.lower(),
        reason=Reason(found.reason).name.lower(),
        concepts_right=_share(found.concepts_right),
        correction=corrections.NAMES[found.correction] if found.correction >= 0 else None,
        repaired=_share(found.repaired),
        culprits=culprits,
        repaired_by_culprits=_share(found.repaired_by_culprits),
    )


def _describe_classes(data: Dataset, class_ectp: Float[np.ndarray, "classes k"]) -> list[Entry]:
    """The classes that have errors, most first, with their error-prone concepts."""
    count = len(data.classes.names)
    rows, errors = (
        np.bincount(each, minlength=count) for each in (data.rows.labels, data.rows.labels[data.is_error])
    )
    return [
        {
            "label": data.classes.names[label],
            "rows": int(rows[label]),
            "errors": int(errors[label]),
            "concepts": [
                {"concept": data.concept_names[concept], "ectp": _number(class_ectp[label, concept])}
                for concept in np.argsort(-class_ectp[label], kind="stable")[:CONCEPTS_PER_CLASS]
                if class_ectp[label, concept] > 0 and data.head.has_concepts
            ],
        }
        for label in np.argsort(-errors, kind="stable")
        if errors[label]
    ]


def _describe_fit(data: Dataset, slices: Slices) -> Entry:
    selection = slices.selection
    losses = np.asarray(slices.diagnostics.losses.total) if data.is_error.any() else np.empty(0)
    return {
        "status": [flag.name for flag in Status(int(slices.status))],
        "concepts": [
            data.concept_names[concept]
            for concept in selection.concepts[selection.active & data.head.has_concepts]
        ],
        "losses": [_number(loss) for loss in losses[np.isfinite(losses)]],
    }
