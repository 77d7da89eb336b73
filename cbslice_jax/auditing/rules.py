"""Rules on the host: one at a time, with their names."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from cbslice_jax.auditing.compiling import quick_jit
from cbslice_jax.auditing.forward import pad_rows, padded_size
from cbslice_jax.core.rules.rules import Rules
from cbslice_jax.core.rules.search import Conditions, pack
from cbslice_jax.core.rules.seeds import find_seeds
from cbslice_jax.core.support.sharding import Devices

MOST_SOUGHT = 32


class Rule(NamedTuple):
    """A conjunction: the label, if any, and (fact, holds) terms."""

    label: int | None
    terms: tuple[tuple[int, bool], ...]

    @classmethod
    def at(cls, rules: Rules, index: int) -> Self:
        terms = zip(rules.concept[index].tolist(), rules.value[index].tolist(), strict=True)
        used = sorted({term for term in terms if term[0] >= 0}, key=lambda term: (not term[1], term[0]))
        return cls(int(rules.label[index]) if rules.label[index] >= 0 else None, tuple(used))

    def matches(
        self, facts: Int[np.ndarray, "n facts"], labels: Int[np.ndarray, " n"]
    ) -> Bool[np.ndarray, " n"]:
        fields: Any = -1 if self.label is None else self.label, *np.array(self.terms, int).reshape(-1, 2).T
        return np.asarray(Rules(*fields).matches(facts[:, None], labels))[:, 0]  # type: ignore[arg-type]


class Vocabulary(NamedTuple):
    """The names of the classes, and of each fact where it holds and where it does not."""

    classes: list[str]
    holds: list[str]
    fails: list[str]

    @classmethod
    def of(cls, findings: dict[str, Any]) -> Self:
        concepts, tests = findings["concept_names"], findings.get("metadata_tests", [])
        return cls(
            findings["class_names"],
            concepts + [test["holds"] for test in tests],
            [f"not {name}" for name in concepts] + [test["fails"] for test in tests],
        )

    def spell(self, terms: tuple[tuple[int, bool], ...]) -> list[str]:
        return [(self.holds if holds else self.fails)[fact] for fact, holds in terms]

    def describe(self, rule: Rule) -> dict[str, Any]:
        """A rule's fields in slices.json."""
        label, texts = None if rule.label is None else self.classes[rule.label], self.spell(rule.terms)
        return {
            "rule": " and ".join(([] if label is None else [f"label is {label}"]) + texts),
            "rule_label": label,
            "rule_terms": [
                {"concept": self.holds[fact], "present": holds, "text": text}
                for (fact, holds), text in zip(rule.terms, texts, strict=True)
            ],
        }

    def read(self, found: dict[str, Any]) -> Rule | None:
        """The rule of a slice in slices.json, if it has one."""
        if found["rule"] is None:
            return None
        label = None if found["rule_label"] is None else self.classes.index(found["rule_label"])
        return Rule(label, tuple((self.holds.index(t["concept"]), t["present"]) for t in found["rule_terms"]))


def frequent_rules(
    facts: Int[np.ndarray, "n facts"],
    labels: Int[np.ndarray, " n"],
    targets: Bool[np.ndarray, " n"],
    classes: int,
) -> list[Rule]:
    """Rules whose rows are targets more often than the others, by the search that `discover` runs."""
    size = padded_size(len(labels))
    rows = *pad_rows((facts, labels, targets), size), np.arange(size) < len(labels)
    rules = jax.device_get(quick_jit(_frequent_rules, True, "classes")(*rows, classes=classes))
    return [Rule.at(rules, index) for index in np.flatnonzero(~rules.is_empty).tolist()]


def _frequent_rules(facts: Array, labels: Array, targets: Array, mask: Array, classes: int) -> Rules:
    from cbslice_jax.core.rows import Rows, Sample, positions
    from cbslice_jax.core.support.blocks import take

    concepts = jax.numpy.where(facts < 0, np.nan, facts)
    rows = Rows(concepts, concepts, labels, labels)
    sample = Sample(take(rows, positions(targets & mask)), None, (targets & mask).sum())
    conditions = Conditions.of(rows, classes, Devices())
    return find_seeds(
        conditions, pack(targets & mask), pack(mask), sample, classes, capacity=MOST_SOUGHT, limit=MOST_SOUGHT
    ).rules
