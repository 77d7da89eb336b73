"""The contents of slices.json. docs/report.md says what each field means."""

from typing import Any, Literal, NotRequired, TypedDict

FORMAT_VERSION = 3

Entry = dict[str, Any]
"""A small nested object, such as a keyword or a confusion."""


class RuleFindings(TypedDict):
    """A slice's rule and its counts. They are empty for a pattern."""

    rule: str | None
    rule_label: str | None
    rule_terms: list[Entry]
    rule_rows: int | None
    rule_errors: int | None
    rule_errors_by_slice: list[Entry] | None
    coverage: float | None


class CauseFindings(TypedDict):
    """A slice's cause and the evidence for it. A share is `None` where it could not be measured."""

    cause: str
    reason: str
    concepts_right: float | None
    correction: str | None
    repaired: float | None
    culprits: list[Entry]
    repaired_by_culprits: float | None


class SliceFindings(RuleFindings, CauseFindings):
    """One slice. A pattern that was saved before format 3 has no region, and so no rows or rates."""

    rank: int
    kind: Literal["rule", "pattern"]
    size: int
    informativeness: float
    num_labels: int
    label: str
    prediction: str
    confusions: list[Entry]
    misreadings: list[Entry]
    keywords: list[Entry]
    metadata: list[Entry]
    words: list[str]
    covered_rows: int | None
    error_rate: float | None
    error_rate_interval: list[float] | None
    usual_rate: float | None
    p_value: float
    confirmed: bool
    combination: Entry | None
    rests_on_stand_in: bool
    given: NotRequired[int]


class Findings(TypedDict):
    """All that an audit found."""

    format_version: int
    name: str | None
    has_examples: bool
    rows: int
    subjects: int
    errors: int
    accuracy: float
    error_rate: float
    unassigned_errors: int
    head_inputs: str | None
    embedding_width: int | None
    threshold: float | None
    concept_groups: list[int] | None
    undeclared_groups: list[list[str]]
    stand_in: Entry | None
    annotated: bool
    training_rows: int | None
    leakage: float | None
    corrections: list[Entry]
    annotation_noise: list[float] | None
    suspect_labels: list[int]
    slices: list[SliceFindings]
    classes: list[Entry]
    diagnostics: Entry
    concept_names: list[str]
    class_names: list[str]
    metadata_tests: list[Entry]
    settings: Entry


def no_rule() -> RuleFindings:
    return RuleFindings(
        rule=None,
        rule_label=None,
        rule_terms=[],
        rule_rows=None,
        rule_errors=None,
        rule_errors_by_slice=None,
        coverage=None,
    )
