"""Brings the findings of format 2, which knew a rule's terms only by their text, to the current format."""

from cbslice_jax.auditing.findings import Findings
from cbslice_jax.auditing.terms import Test


def upgrade(findings: Findings) -> Findings:
    """The findings with a fact's number in each term, and a kind in each metadata test."""
    tests = findings["metadata_tests"]
    facts = findings["concept_names"] + [test["holds"] for test in tests]
    slices = [
        found
        | {"rule_terms": [term | {"fact": facts.index(term["concept"])} for term in found["rule_terms"]]}
        for found in findings["slices"]
    ]
    return findings | {"slices": slices, "metadata_tests": [_with_kind(test) for test in tests]}


def _with_kind(test: Test) -> Test:
    if test["relation"] == "after":
        return test | {"kind": "date", "unit": "D", "zone": None}
    if isinstance(test["value"], str):
        # These categories were counted without regard to letter case.
        return test | {"kind": "category", "match": "any case"}
    return test | {"kind": "number"}
