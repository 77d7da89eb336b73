"""Rules on the host: one at a time, with their names."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from cbslice_jax.auditing.programs import run_program
from cbslice_jax.core.rules.rules import Rules
from cbslice_jax.core.rules.search import Conditions
from cbslice_jax.core.rules.seeds import FailingRules
from cbslice_jax.core.support.blocks import choose
from cbslice_jax.core.support.numerics import full_precision
from cbslice_jax.core.support.padding import pad_rows, padded_size
from cbslice_jax.core.support.sharding import ONE_DEVICE
from cbslice_jax.names import fold

NO_RULE: dict[str, Any] = dict.fromkeys(
    (
        "rule",
        "rule_label",
        "rule_terms",
        "rule_rows",
        "rule_errors",
        "rule_errors_by_slice",
        "coverage",
        "error_rate",
        "error_rate_interval",
    )
)
SAMPLED_TARGETS = 4096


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
        # Each term reads only the rows that are left, which are soon few.
        columns = [(labels, self.label)] * (self.label is not None) + [
            (facts[:, f], v) for f, v in self.terms
        ]
        rows: Any = slice(None)
        for place, (column, value) in enumerate(columns):
            rows = rows[column[rows] == value] if place else np.flatnonzero(column == value)
        is_met = np.zeros(len(labels), bool)
        is_met[rows] = True
        return is_met


class Vocabulary(NamedTuple):
    """The names of the classes, and of each fact where it holds and where it does not."""

    classes: list[str]
    holds: list[str]
    fails: list[str]

    @classmethod
    def of(cls, findings: dict[str, Any]) -> Self:
        concepts, tests = findings["concept_names"], findings["metadata_tests"]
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

    def parse(self, text: str) -> Rule:
        """A rule as the report spells it, such as "label is 3 and red and not round"."""
        meanings: dict[str, Any] = {
            fold(f"label is {name}"): label for label, name in enumerate(self.classes)
        }
        for holds, names in ((False, self.fails), (True, self.holds)):
            meanings |= {fold(name): (fact, holds) for fact, name in enumerate(names)}
        words, parts = fold(text).split(" and "), list[Any]()
        while words:
            # A name may hold "and" itself, so the longest one wins.
            length = next((n for n in range(len(words), 0, -1) if " and ".join(words[:n]) in meanings), 0)
            if not length:
                raise ValueError(
                    f"The rule names {words[0]!r}, which is no concept, label or metadata test here."
                )
            parts, words = [*parts, meanings[" and ".join(words[:length])]], words[length:]
        if len(labels := {part for part in parts if isinstance(part, int)}) > 1:
            raise ValueError("The rule names two labels, so no row meets it.")
        return Rule(min(labels, default=None), tuple(part for part in parts if isinstance(part, tuple)))


def frequent_rules(
    facts: Int[np.ndarray, "n facts"],
    labels: Int[np.ndarray, " n"],
    targets: Bool[np.ndarray, " n"],
    concepts: int,
    classes: int,
) -> list[Rule]:
    """Rules whose rows are targets more often than the others, by the search that `discover` runs."""
    size = padded_size(len(labels))
    rows = *pad_rows((facts, labels, targets), size), np.arange(size) < len(labels)
    rules = jax.device_get(run_program({_frequent_rules: size > 8192}, *rows, sizes=(concepts, classes)))
    return [Rule.at(rules, index) for index in np.flatnonzero(~rules.is_empty).tolist()]


@full_precision
def _frequent_rules(
    facts: Array, labels: Array, targets: Array, mask: Array, sizes: tuple[int, int]
) -> Rules:
    chosen = choose(targets & mask)
    conditions = Conditions.of(facts, labels, *sizes, mask, chosen, ONE_DEVICE)
    sample, size = ONE_DEVICE.sample((facts, labels), chosen, min(len(mask), SAMPLED_TARGETS))
    return conditions.rules(FailingRules()(conditions, *sample, size > np.arange(len(sample[1]))))
