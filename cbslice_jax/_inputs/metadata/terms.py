"""A metadata test as data, and the words for the terms of a rule."""

import json
import re
from collections.abc import Callable
from typing import Any

from cbslice_jax._inputs.metadata.columns import number_text
from cbslice_jax._inputs.names import fold

RELATIONS = {
    "is": ("is", "is not"),
    "above": ("above", "at most"),
    "after": ("after", "up to"),
    "from": ("from", "before"),
    "missing": ("is missing", "is not missing"),
}
GRAMMAR = re.compile(r"(^| )and( |$)|^not |^label is |^missing$|^\"|\n")

Test = dict[str, Any]
"""A `column`, its `kind`, a `relation` and a `value`, with the words for where it `holds` and `fails`.

Dates and durations have a `unit`, and dates and times a `zone`. A category has a `match`: "exact" if the
audit held a look-alike such as 3.1 beside 3.10, "nearest" if not, or "any case" for one that stands for all
its spellings.
"""
Quote = Callable[[str], str]


def quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def quoted_if_needed(name: str) -> str:
    """In quotes if the name could pass for part of a rule's grammar."""
    return quoted(name) if GRAMMAR.search(fold(name)) else name


def make_test(column: str, kind: str, relation: str, value: Any, **details: Any) -> Test:
    test = {"column": column, "kind": kind, "relation": relation, "value": value, **details}
    return test | {"holds": spell_test(test, True), "fails": spell_test(test, False)}


def spell_test(test: Test, holds: bool, quote: Quote = quoted_if_needed) -> str:
    value = test["value"]
    words = [quote(test["column"]), RELATIONS[test["relation"]][0 if holds else 1]]
    if isinstance(value, str):
        words.append(quote(value) if test["kind"] == "category" else value)
    elif value is not None:
        words.append(number_text(value))
        if test["kind"] == "duration":
            words.append(test["unit"])
    return " ".join(words)
