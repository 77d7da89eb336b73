"""Decides what each slice is: a failing rule, a pattern in the logits, or scattered errors."""

import functools
from itertools import compress
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from cbslice_jax.auditing.confirmation import SIGNIFICANCE, Confirmation, confirm
from cbslice_jax.auditing.dataset import Dataset
from cbslice_jax.auditing.forward import spread
from cbslice_jax.auditing.patterns import Residuals, pattern_test
from cbslice_jax.auditing.rules import Rule
from cbslice_jax.core.slices import Slices

MIN_COVERAGE = 0.5
MIN_SHARE_OF_RULE = 1 / 3
MIN_UNCONFIRMED = 5


class Judgement(NamedTuple):
    """A slice by its rank in `Slices`. Without a `rule` it is a pattern."""

    index: int  # type: ignore[assignment]
    members: Int[np.ndarray, " m"]
    p_value: float
    rule: Rule | None = None
    counts: Confirmation | None = None

    @property
    def confirmed(self) -> bool:
        return self.p_value <= SIGNIFICANCE


def judge(data: Dataset, slices: Slices, *, drop_scattered: bool, confirmed_first: bool) -> list[Judgement]:
    """The slices in their final order. One with no evidence at all, by either test, is scattered errors."""
    errors = np.flatnonzero(data.is_error)
    assignment, selection = np.asarray(slices.assignment), slices.selection
    residuals = functools.cache(lambda: Residuals.of(data, np.asarray(selection.concepts[selection.active])))

    def by_rule(index: int, rule: Rule, set_aside: np.ndarray | None = None) -> Judgement:
        counts = confirm(rule, data.facts, data.labels, data.is_error, data.subjects, data.sizes, set_aside)
        return Judgement(index, errors[assignment[errors] == index], counts.p_value, rule, counts)

    candidates = [
        by_rule(index, Rule.at(slices.rules, index)) for index in np.flatnonzero(slices.active).tolist()
    ]
    descriptive = [_describes(found, assignment, data) for found in candidates]
    # A large failure raises the rate that others must beat, so they get a second test without its rows.
    # That needs a first confirmation, so a model without any failure is no likelier to get one.
    explained = [f.counts.matches for f in compress(candidates, descriptive) if f.counts and f.confirmed]
    set_aside = functools.reduce(np.logical_or, explained) if explained else None
    judgements = []
    for found, describes in zip(candidates, descriptive, strict=True):
        index, members = found[:2]
        if describes and explained and not found.confirmed:
            found = by_rule(index, Rule.at(slices.rules, index), set_aside)
        if data.tests and not (describes and found.confirmed):
            by_test = by_rule(index, _closest_test(data, members))
            if by_test.confirmed and _describes(by_test, assignment, data):
                found, describes = by_test, True
        has_sign = False
        if not (describes and found.confirmed):
            p_value, has_sign = pattern_test(residuals(), members, data)
            found = found if describes and found.p_value <= p_value else Judgement(index, members, p_value)
        is_worth_showing = (found.p_value < 1 or has_sign) and len(members) >= MIN_UNCONFIRMED
        if found.confirmed or is_worth_showing or not drop_scattered:
            judgements.append(found)
    return sorted(judgements, key=lambda found: confirmed_first and not found.confirmed)


def _closest_test(data: Dataset, members: Int[np.ndarray, " m"]) -> Rule:
    """The one metadata test that members meet most often, beyond other rows."""
    width, rows = data.logits.shape[1], spread(np.arange(len(data.labels)), 2**15)
    own, usual = ([(data.facts[each, width:] == side).mean(0) for side in (0, 1)] for each in (members, rows))
    holds, test = np.unravel_index(np.subtract(own, usual).argmax(), (2, len(data.tests)))
    return Rule(None, ((width + int(test), bool(holds)),))


def misses_a_test(data: Dataset, judgements: list[Judgement], first: int) -> bool:
    """Whether a test from the `first` fact on clearly fails, beyond what confirmed slices account for."""
    is_open = np.ones(len(data.labels), bool)
    for found in judgements:
        is_open[found.members] = not found.confirmed
    facts, is_error = data.facts[is_open, first:], data.is_error[is_open]
    rows, errors = (np.stack([(each == 0).sum(0), (each == 1).sum(0)]) for each in (facts, facts[is_error]))
    excess = (errors - rows * is_error.mean()) / np.sqrt(rows * (1 - rows / len(facts)) + 1)
    holds, fact = np.unravel_index(excess.argmax(), excess.shape)
    rule = Rule(None, ((first + int(fact), bool(holds)),))
    known = data.facts[is_open], data.labels[is_open], is_error, data.subjects[is_open]
    return confirm(rule, *known, data.sizes).p_value <= SIGNIFICANCE


def _describes(found: Judgement, assignment: Int[np.ndarray, " n"], data: Dataset) -> bool:
    """Whether the rule covers the slice, fails on its account, and is more this slice's than any other's."""
    assert found.counts is not None
    matches, rows, errors = found.counts[:3]
    held = np.bincount(assignment[matches & (assignment >= 0)], minlength=found.index + 1)
    own = held[found.index]
    # A broad rule may owe its excess to other slices' errors, so it must also stand out without them.
    stands_out = own > data.is_error.mean() * (own + rows - errors)
    is_main = held.argmax() == found.index and own >= MIN_SHARE_OF_RULE * errors
    return bool(own >= MIN_COVERAGE * len(found.members) and stands_out and is_main)
