"""The names of classes and facts, and rules in those words."""

import dataclasses
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Self

from cbslice_jax._core.evidence.rule_test import Sizes
from cbslice_jax._core.rules.rules import Rules
from cbslice_jax._inputs.metadata.terms import Quote, Test, quoted, quoted_if_needed, spell_test
from cbslice_jax._inputs.names import fold, tidy

AND = re.compile(r"(?<=\s)and(?=\s)", re.IGNORECASE)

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
    def of(cls, findings: Mapping[str, Any]) -> Self:
        return cls(findings["class_names"], findings["concept_names"], findings["metadata_tests"])

    @property
    def sizes(self) -> Sizes:
        return Sizes(len(self.concepts), len(self.tests), len(self.classes))

    def spell(self, terms: Iterable[Term]) -> list[str]:
        return [self._words(term, quoted_if_needed) for term in terms]

    def describe(self, rule: Rules) -> dict[str, Any]:
        """A single rule's fields in slices.json. Its text has no other reading."""
        label, terms = int(rule.label[0]), rule.terms()
        parts: list[Part] = [*terms] if label < 0 else [label, *terms]
        text = " and ".join(self._words(part, quoted_if_needed) for part in parts)
        quote = quoted_if_needed if len(self._readings(text)) == 1 else quoted
        names = self.concepts + [test["holds"] for test in self.tests]
        return {
            "rule": " and ".join(self._words(part, quote) for part in parts),
            "rule_label": None if label < 0 else self.classes[label],
            "rule_terms": [
                {
                    "fact": fact,
                    "concept": names[fact],
                    "present": holds,
                    "text": self._words((fact, holds), quote),
                }
                for fact, holds in terms
            ],
        }

    def read(self, found: Mapping[str, Any]) -> Rules | None:
        """The rule of a slice in slices.json, if it has one."""
        if found["rule"] is None:
            return None
        label = -1 if found["rule_label"] is None else self.classes.index(found["rule_label"])
        return Rules.one(label, ((term["fact"], term["present"]) for term in found["rule_terms"]))

    def parse(self, text: str) -> Rules:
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
        return Rules.one(min(labels, default=-1), (part for part in parts if isinstance(part, tuple)))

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
