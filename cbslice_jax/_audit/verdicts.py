"""Compares two models on the same rows, slice by slice.

If the models are equally good, a row on which they differ is as likely to be fixed as broken. Every test
here is the sign test of `sign_test`, with a factor for how its slice was chosen.
"""

import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from cbslice_jax._audit.accounting import by_class, changes_of, counts
from cbslice_jax._audit.pairing import shared_subjects
from cbslice_jax._audit.setting_apart import log_comb
from cbslice_jax._audit.sign_test import log_p_of_gain
from cbslice_jax._core.evidence.rule_test import SIGNIFICANCE, Sizes, log_factor
from cbslice_jax._core.rules.finding import find_rules
from cbslice_jax._core.rules.rules import Rules
from cbslice_jax._core.support.padding import pad_rows, padded_size
from cbslice_jax._inputs.vocabulary import Vocabulary
from cbslice_jax._report.changes import Changes
from cbslice_jax._report.findings import Entry
from cbslice_jax._report.storage.saved import Contents
from cbslice_jax._report.titles import titles

Rows = Bool[np.ndarray, " n"]

# The shares of the 5% that go to each kind of test, in each of the two directions.
OVERALL, BLIND_RULES, ANY_RULE, PATTERNS = 1 / 8, 1 / 8, 1 / 16, 1 / 8
DESCRIPTION = (
    "rule",
    "kind",
    "confirmed",
    "confusions",
    "misreadings",
    "keywords",
    "metadata",
    "words",
    "size",
    "num_labels",
    "label",
)
SAME_ROWS = 0.8
BETTER, WORSE = 1, -1
FEWEST_SUBJECTS = math.ceil(-math.log2(SIGNIFICANCE * OVERALL))
"""With fewer, not even a loss in every subject is beyond chance."""
LARGE_LOSS = 0.05
"""The gate never passes a model that loses this much accuracy, however few the rows."""


class _Changes(NamedTuple):
    """+1 for a row that was fixed, −1 for one that was broken, and 0 for the others."""

    change: Int[np.ndarray, " n"]
    subjects: Int[np.ndarray, " n"]

    def log_p(self, rows: Rows, direction: int) -> float:
        changed = np.flatnonzero(rows & (self.change != 0))
        net = np.bincount(np.unique(self.subjects[changed], return_inverse=True)[1], self.change[changed])
        return log_p_of_gain(net.astype(int) * direction)

    def overlap(self, first: Rows, second: Rows) -> float:
        changed = self.change != 0
        return np.count_nonzero(first & second & changed) / max(
            int(np.count_nonzero((first | second) & changed)), 1
        )


def _verdict(log_p: dict[int, float]) -> Entry:
    direction = min(log_p, key=log_p.__getitem__)
    p_value = math.exp(min(log_p[direction], 0))
    return {
        "verdict": "unclear" if p_value > SIGNIFICANCE else "better" if direction == BETTER else "worse",
        "p_value": p_value,
    }


def _is_undecided(changes: _Changes, slices: list[Rows]) -> bool:
    """Whether there is a loss that the subjects are too few to confirm, and that must not pass."""
    by_rows, loss = changes._replace(subjects=np.arange(len(changes.change))), -changes.change.mean()

    def rows_show_a_loss(rows: Rows, tests: int = 1) -> bool:
        return by_rows.log_p(rows, WORSE) <= math.log(SIGNIFICANCE * OVERALL / tests)

    if changes.subjects.max() + 1 < FEWEST_SUBJECTS:
        return bool(loss > 0) or any(rows_show_a_loss(rows, len(slices)) for rows in slices)
    return bool(loss >= LARGE_LOSS) or rows_show_a_loss(np.ones(len(changes.change), bool))


def _rules_for(audited: Contents, targets: Rows) -> dict[str, Rules]:
    """The rules whose rows are often targets, by their text."""
    if not targets.any():
        return {}
    vocabulary, size = Vocabulary.of(audited.findings), padded_size(len(targets))
    found = find_rules(
        *pad_rows((audited.record.known_facts, audited.record.labels, targets), size),
        num_classes=len(vocabulary.classes),
        num_concepts=len(vocabulary.concepts),
        mask=np.arange(size) < len(targets),
    )
    found = jax.device_get(found)
    rules = [found.at(index) for index in np.flatnonzero(~found.is_empty).tolist()]
    return {vocabulary.describe(rule)["rule"]: rule for rule in rules}


def compare_outcomes(
    before: Contents, predictions: Int[np.ndarray, " n"], is_error: Rows, after: Contents | None
) -> tuple[Entry, Changes]:
    """The contents of comparison.json, and its rows. `predictions` are in `before`'s class numbers."""
    was_error, labels, sizes = (
        before.record.is_error,
        before.record.labels,
        Vocabulary.of(before.findings).sizes,
    )
    subjects = shared_subjects(before.record, after.record) if after else before.record.subjects
    changes = _Changes(was_error.astype(np.int8) - is_error, subjects)
    fixed, broken = changes.change > 0, changes.change < 0

    # Rules that are found without knowing which model erred need a factor only for their number.
    blind = _rules_for(before, fixed | broken)
    blind_rows = [before.record.meets(rule) for rule in blind.values()]

    def test_rule(rule: Rules, rows: Rows, sizes: Sizes) -> Entry:
        twins = [each for each in blind_rows if changes.overlap(each, rows) >= SAME_ROWS]
        tests = sum(fact >= sizes.concepts for fact, _ in rule.terms())
        options = [
            (rows, log_factor(len(rule.terms()), tests, bool(rule.label[0] >= 0), sizes) - math.log(ANY_RULE))
        ]
        options += [(each, math.log(len(blind) / BLIND_RULES)) for each in twins]
        return _verdict(
            {way: min(changes.log_p(some, way) + cost for some, cost in options) for way in (BETTER, WORSE)}
        )

    def test_pattern(members: Rows, way: int) -> Entry:
        """A region follows one model's errors, so these are set against the other's in the same classes."""
        rivals, cost, log_ps = changes.change == -way, math.log(3 / PATTERNS), []
        wrong_as = np.where(fixed | (was_error & (way == BETTER)), before.record.predictions, predictions)
        for classes in (None, labels, wrong_as):
            if classes is not None:
                own = np.unique(classes[members])
                rivals, cost = (
                    rivals & np.isin(classes, own),
                    cost + log_comb(sizes.classes + 1, len(own)) + math.log(sizes.classes),
                )
            log_ps.append(changes.log_p(members | rivals, way) + cost)
        return _verdict({way: min(log_ps)})

    def entry(rows: Rows, described: Entry, tested: Entry) -> Entry:
        return described | counts(rows, was_error, is_error) | tested

    def entries(audited: Contents, way: int) -> list[tuple[Rows, Entry]]:
        own, listed = Vocabulary.of(audited.findings), []
        for found, title in zip(audited.findings["slices"], titles(audited.findings["slices"]), strict=True):
            rule = own.read(found)
            rows = audited.record.covered[:, found["rank"]]
            tested = (
                test_pattern(rows & audited.record.is_error, way)
                if rule is None
                else test_rule(rule, rows, own.sizes)
            )
            described = {"rank": found["rank"], "new": way == WORSE, "title": title}
            described |= {name: found.get(name) for name in DESCRIPTION}
            listed.append((rows, entry(rows, described, tested)))
        return listed

    slices, candidates = entries(before, BETTER), entries(after, WORSE) if after else []
    for text, rule in (blind | _rules_for(before, broken)).items():
        rows, described = (
            before.record.meets(rule),
            {"rank": None, "new": True, "title": text, "rule": text, "kind": "rule"},
        )
        candidates.append((rows, entry(rows, described, test_rule(rule, rows, sizes))))
    named = np.any(
        [np.zeros_like(broken), *(rows for rows, found in slices if found["verdict"] == "worse")], axis=0
    )
    for rows, found in sorted(candidates, key=lambda each: (each[1]["kind"] != "rule", each[1]["p_value"])):
        if found["verdict"] == "worse" and 2 * np.count_nonzero(rows & broken & ~named) > found["broken"]:
            slices, named = [*slices, (rows, found)], named | rows

    everywhere = np.ones_like(broken)
    overall = _verdict({way: changes.log_p(everywhere, way) - math.log(OVERALL) for way in (BETTER, WORSE)})
    rules = [rows for rows, found in slices + candidates if found["kind"] == "rule"]
    has_loss = any(found["verdict"] == "worse" for found in [overall, *(found for _, found in slices)])
    others = ~np.any([np.zeros_like(broken), *(rows for rows, _ in slices)], axis=0)
    findings = {
        "name_before": before.findings["name"],
        "name_after": after and after.findings["name"],
        "rows": len(labels),
        "subjects": int(subjects.max()) + 1,
        "accuracy_before": float(1 - was_error.mean()),
        "accuracy_after": float(1 - is_error.mean()),
        "fixed": int(fixed.sum()),
        "broken": int(broken.sum()),
        **overall,
        "undecided": not has_loss and _is_undecided(changes, rules),
        "slices": [found for _, found in slices],
        "others": counts(others, was_error, is_error),
        "classes": by_class(before, is_error),
    }
    names = ["new" if found["new"] else str(found["rank"]) for _, found in slices]
    groups = [*(rows for rows, _ in slices), others]
    return findings, changes_of(before, after, predictions, groups, [*names, "-1"])
