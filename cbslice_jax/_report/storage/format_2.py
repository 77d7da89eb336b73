"""Reads reports of format 2, whose rules were known by their text, and whose patterns had no regions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from cbslice_jax._core.heads.kinds import Kinds
from cbslice_jax._core.mixture.density import Mixture
from cbslice_jax._core.patterns.reference import split
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.rules.rules import MAX_CONDITIONS, NOT_GIVEN, Rules
from cbslice_jax._core.select import Selection
from cbslice_jax._core.slicer import Verdict, gaussian_scores
from cbslice_jax._core.support.blocks import take
from cbslice_jax._core.support.numerics import IMPOSSIBLE
from cbslice_jax._inputs.metadata.terms import Test
from cbslice_jax._report.findings import Entry
from cbslice_jax._report.storage.keys import unpack_facts


class SecondSlicer(NamedTuple):
    """The slices of format 2: components over a signature's main axes, each perhaps tied to a rule."""

    selection: Selection
    kinds: Kinds
    mixture: Mixture
    reach: Array
    rules: Rules
    arrays: dict[str, Any]

    @property
    def projection(self) -> None:
        return None

    def _get(self, part: str, fields: str) -> list[Any]:
        return [self.arrays[f"{part}-{field}"] for field in fields.split()]

    def covers(self, row: Rows) -> Bool[Array, " slices"]:
        return self.rules.matches(row.facts, row.labels) & ~self.rules.is_empty

    def verdict(self, row: Rows) -> Verdict:
        narrowed = self.selection.narrow(row, self.kinds)
        scores, distances = gaussian_scores(self.mixture, narrowed.logits, self.selection.active.sum())
        if "slice-component" not in self.arrays:
            return Verdict.of(scores, distances, len(scores))
        rules, component = (
            Rules(*self._get("component", "rule_label rule_facts rule_values")),
            self.arrays["slice-component"],
        )
        is_open = rules.matches(row.facts, row.labels, if_unknown=True)[component]
        plain = Verdict.of(jnp.where(is_open, scores, IMPOSSIBLE), distances, len(scores))

        mixture, features = (
            Mixture(*self._get("component", "log_weights means variances")),
            self._features(narrowed),
        )
        by_label, by_prediction = self._get("component", "by_label by_prediction")
        odds = take(by_label, row.labels) + take(by_prediction, row.predictions)
        scores, distances = gaussian_scores(mixture, features, len(features))
        scores += jnp.where(rules.matches(row.facts, row.labels), odds, IMPOSSIBLE)
        fitted = Verdict.of(scores, distances, len(scores))
        is_own = (component == fitted.slice) & (component >= 0)
        fitted = fitted._replace(slice=jnp.where(is_own.any(), is_own.argmax().astype(jnp.int32), -1))

        is_blank = jnp.isnan(row.concepts).all() & self.arrays["needs-annotations"]
        is_blank |= jnp.all(row.metadata == NOT_GIVEN) & (rules.concept >= len(row.concepts)).any()
        is_complete = (row.labels >= 0) & (row.predictions >= 0) & ~is_blank
        return jax.tree.map(lambda full, partial: jnp.where(is_complete, full, partial), fitted, plain)

    def _features(self, row: Rows) -> Array:
        fields = "logits concepts slope origin whitener reluctance"
        logits, concepts, slope, origin, whitener, reluctance = self._get("reference", fields)
        expected = take(logits, row.labels) + slope * jnp.nan_to_num(
            row.concepts - take(concepts, row.labels)
        )
        vectors = row.logits - expected, expected - origin, take(logits, row.predictions) - origin
        residual, own, other = (each @ whitener for each in vectors)
        _, blend, signature = split(residual, own, other, 1 + reluctance)
        axes, centre, scale, metric = self._get("view", "axes blend_centre blend_scale metric")
        signature = signature @ axes
        signature *= ((signature**2).mean() + 1e-12) ** -0.25
        return jnp.concatenate([signature, (blend - centre) * scale]) @ metric


def rules_of(findings: Mapping[str, Any], capacity: int) -> Rules:
    """The rules of upgraded findings, which the older slicers do not hold by slice."""
    label, concept = np.full(capacity, -1, np.int32), np.full((capacity, MAX_CONDITIONS), -1, np.int32)
    value = np.zeros_like(concept, bool)
    for rank, found in enumerate(findings["slices"]):
        if found["rule_label"] is not None:
            label[rank] = findings["class_names"].index(found["rule_label"])
        for place, term in enumerate(found["rule_terms"]):
            concept[rank, place], value[rank, place] = term["fact"], term["present"]
    return Rules(label, concept, value)  # type: ignore[arg-type]


def upgrade(findings: Entry, metadata: Entry, arrays: Entry) -> tuple[Entry, Entry, Entry]:
    """The same report in format 3. A pattern has no region, so it covers its members."""
    findings, labels = upgrade_findings(findings), arrays["outcome-labels"]
    examples = [example for group in metadata["exhibits"]["examples"] for example in group]
    findings |= {"name": None, "has_examples": any("image" in each or each["text"] for each in examples)}
    ranks = np.arange(len(findings["slices"]))
    covered, rules = arrays["outcome-assignment"][:, None] == ranks, rules_of(findings, len(ranks))
    if "row-facts" in arrays:
        facts = unpack_facts(arrays["row-facts"], len(findings["concept_names"] + findings["metadata_tests"]))
        covered = np.where(rules.is_empty, covered, rules.matches(facts, labels))
    if not metadata.get("ids") and metadata["error_ids"]:  # Format 1 kept only the errors' ids.
        ids = np.full(len(labels), "", object)
        ids[labels != arrays["outcome-predictions"]] = metadata["error_ids"]
        metadata = metadata | {"ids": ids.tolist()}
    subjects = arrays.get("row-subjects", np.arange(len(labels), dtype=np.int32))
    added = {
        "row-covered": np.packbits(covered, axis=1),
        "row-subjects": subjects,
        "row-named_subjects": subjects,
    }
    return findings, {"ids": None} | metadata, arrays | added


def upgrade_findings(findings: Entry) -> Entry:
    """The findings with a fact's number in each term, and a kind in each metadata test."""
    tests = findings["metadata_tests"]
    facts = findings["concept_names"] + [test["holds"] for test in tests]
    slices = [
        found
        | {"covered_rows": found.get("rule_rows"), "usual_rate": None, "words": []}
        | {"rule_terms": [term | {"fact": facts.index(term["concept"])} for term in found["rule_terms"]]}
        for found in findings["slices"]
    ]
    corrections = [each | {"leakage": each["broken"]} for each in findings.get("corrections", ())]
    return findings | {
        "embedding_width": None,
        "threshold": None,
        "annotation_noise": None,
        "suspect_labels": [],
        "corrections": corrections,
        "format_version": 3,
        "slices": slices,
        "metadata_tests": [_with_kind(test) for test in tests],
    }


def _with_kind(test: Test) -> Test:
    if test["relation"] == "after":
        return test | {"kind": "date", "unit": "D", "zone": None}
    if isinstance(test["value"], str):
        # These categories were counted without regard to letter case.
        return test | {"kind": "category", "match": "any case"}
    return test | {"kind": "number"}
