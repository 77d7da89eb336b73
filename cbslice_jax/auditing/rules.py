"""Rules on the host: one at a time, with their names."""

import dataclasses
import functools
import itertools
import re
from collections import defaultdict
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from cbslice_jax.auditing.programs import run_program
from cbslice_jax.auditing.terms import Quote, Test, quoted, quoted_if_needed, spell_test
from cbslice_jax.core.rules.failing import FailingRules
from cbslice_jax.core.rules.rules import Rules
from cbslice_jax.core.rules.search import Conditions, conditions_met
from cbslice_jax.core.support.blocks import choose
from cbslice_jax.core.support.numerics import full_precision
from cbslice_jax.core.support.padding import pad_rows, padded_size
from cbslice_jax.core.support.sharding import ONE_DEVICE
from cbslice_jax.names import fold, tidy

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
AND = re.compile(r"(?<=\s)and(?=\s)", re.IGNORECASE)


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
        columns: list[tuple[np.ndarray, int]] = [] if self.label is None else [(labels, self.label)]
        columns += [(facts[:, fact], holds) for fact, holds in self.terms]
        rows: Any = slice(None)
        for place, (column, value) in enumerate(columns):
            rows = rows[column[rows] == value] if place else np.flatnonzero(column == value)
        is_met = np.zeros(len(labels), bool)
        is_met[rows] = True
        return is_met


Term = tuple[int, bool]
Part = int | Term
"""A class for the label to be, or a term."""


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """The classes, and the facts that rules know by number: the concepts, and then the metadata tests."""

    classes: list[str]
    concepts: list[str]
    tests: list[Test]

    @classmethod
    def of(cls, findings: dict[str, Any]) -> Self:
        return cls(findings["class_names"], findings["concept_names"], findings["metadata_tests"])

    def spell(self, terms: tuple[Term, ...]) -> list[str]:
        return [self._words(term, quoted_if_needed) for term in terms]

    def describe(self, rule: Rule) -> dict[str, Any]:
        """A rule's fields in slices.json. Its text has no other reading."""
        parts: list[Part] = [*rule.terms] if rule.label is None else [rule.label, *rule.terms]
        text = " and ".join(self._words(part, quoted_if_needed) for part in parts)
        quote = quoted_if_needed if len(self._readings(text)) == 1 else quoted
        names = self.concepts + [test["holds"] for test in self.tests]
        return {
            "rule": " and ".join(self._words(part, quote) for part in parts),
            "rule_label": None if rule.label is None else self.classes[rule.label],
            "rule_terms": [
                {
                    "fact": fact,
                    "concept": names[fact],
                    "present": holds,
                    "text": self._words((fact, holds), quote),
                }
                for fact, holds in rule.terms
            ],
        }

    def read(self, found: dict[str, Any]) -> Rule | None:
        """The rule of a slice in slices.json, if it has one."""
        if found["rule"] is None:
            return None
        label = None if found["rule_label"] is None else self.classes.index(found["rule_label"])
        return Rule(label, tuple((term["fact"], term["present"]) for term in found["rule_terms"]))

    def parse(self, text: str) -> Rule:
        """A rule as the report spells it, such as "label is 3 and red and not round"."""
        readings = self._readings(text)
        if not readings:
            words = [word.strip() for word in AND.split(text)]
            unknown = next((word for word in words if not self._meanings_of(word)), text)
            raise ValueError(f"The rule names {unknown!r}, which is no concept, label or metadata test here.")
        if len(readings) > 1:
            first, second = (" and ".join(self._words(part, quoted) for part in each) for each in readings)
            raise ValueError(
                f"The rule {text!r} is ambiguous. Write {first!r} or {second!r}, or give a slice's rank."
            )
        parts = readings[0]
        if len(labels := {part for part in parts if isinstance(part, int)}) > 1:
            raise ValueError("The rule names two labels, so no row meets it.")
        return Rule(min(labels, default=None), tuple(part for part in parts if isinstance(part, tuple)))

    def _words(self, part: Part, quote: Quote) -> str:
        if not isinstance(part, tuple):
            return f"label is {quote(self.classes[part])}"
        fact, holds = part
        if fact >= len(self.concepts):
            return spell_test(self.tests[fact - len(self.concepts)], holds, quote)
        return quote(self.concepts[fact]) if holds else f"not {quote(self.concepts[fact])}"

    @functools.cached_property
    def _meanings(self) -> tuple[dict[str, set[Part]], dict[str, set[Part]]]:
        """What each text may mean: as it is written, and whatever its letter case."""
        facts = range(len(self.concepts) + len(self.tests))
        parts: list[Part] = [*range(len(self.classes)), *itertools.product(facts, (True, False))]
        spellings = [(self._words(p, quote), p) for p in parts for quote in (str, quoted_if_needed, quoted)]
        for fact, test in enumerate(self.tests, len(self.concepts)):
            for holds, saved in ((True, test["holds"]), (False, test["fails"])):
                value_in_quotes = self._words((fact, holds), quoted).removeprefix(quoted(test["column"]))
                spellings += [(saved, (fact, holds)), (test["column"] + value_in_quotes, (fact, holds))]
        exact: dict[str, set[Part]] = defaultdict(set)
        loose: dict[str, set[Part]] = defaultdict(set)
        for text, part in spellings:
            exact[text].add(part)
            loose[fold(text)].add(part)
        return exact, loose

    def _meanings_of(self, text: str) -> set[Part]:
        exact, loose = self._meanings
        return exact.get(tidy(text)) or loose.get(fold(text), set())

    def _readings(self, text: str) -> list[tuple[Part, ...]]:
        """Up to two ways to read a text. A name may hold "and" itself, so every split is tried."""
        joints = list(AND.finditer(text))
        starts = [0, *(joint.end() for joint in joints)]
        ends = [*(joint.start() for joint in joints), len(text)]
        # The readings of all that comes before each start.
        before: list[list[tuple[Part, ...]]] = [[()]]
        for end in ends:
            readings = [
                (*reading, part)
                for start, earlier in zip(starts, before, strict=False)
                for reading in earlier
                for part in sorted(self._meanings_of(text[start:end]), key=str)
            ]
            before.append(readings[:2])
        return before[-1]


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
    errors_meet = conditions_met(*sample, sizes[1]) & (size > np.arange(len(sample[1])))[:, None]
    return conditions.rules(FailingRules()(conditions, errors_meet))
