"""Counts a slice's rule over all rows, and tests it in a way that allows for having searched for it."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from cbslice_jax.auditing.rules import Rule

SIGNIFICANCE = 0.05
# A rule that misses most of a slice says nothing about that slice, however often it fails.
MIN_COVERAGE = 0.5
Z_95 = 1.959964


class Confirmation(NamedTuple):
    rows: int
    errors: int
    coverage: float
    error_rate: float
    interval: tuple[float, float]
    p_value: float
    confirmed: bool


def confirm(
    rule: Rule,
    members: Int[np.ndarray, " m"],
    facts: Int[np.ndarray, "n facts"],
    labels: Int[np.ndarray, " n"],
    is_error: Bool[np.ndarray, " n"],
    classes: int,
    subjects: Int[np.ndarray, " n"],
) -> Confirmation:
    matches = rule.matches(facts, labels)
    rows, errors = int(matches.sum()), int(is_error[matches].sum())
    log_p = log_fisher(matches, is_error, subjects)
    log_p += log_correction(rule, facts.shape[1], classes)
    p_value, coverage = math.exp(min(log_p, 0.0)), float(matches[members].mean())
    # A broad rule may owe its excess to other slices' errors, so it must also stand out without them.
    own = int(matches[members].sum())
    stands_out = own > is_error.mean() * (own + rows - errors)
    confirmed = bool(p_value <= SIGNIFICANCE and coverage >= MIN_COVERAGE and stands_out)
    share = len(np.unique(subjects[matches])) / max(rows, 1)
    interval = wilson_interval(share * errors, share * rows)
    return Confirmation(rows, errors, coverage, errors / max(rows, 1), interval, p_value, confirmed)


def log_fisher(
    inside: Bool[np.ndarray, " n"], is_error: Bool[np.ndarray, " n"], subjects: Int[np.ndarray, " n"]
) -> float:
    """Log of Fisher's one-sided p for "rows inside fail more often", counting rows and counting subjects.

    On each side, a subject counts once, and fails by the share of its rows there that do.
    """
    log_p = log_hypergeometric_tail(is_error[inside].sum(), inside.sum(), is_error.sum(), len(inside))
    if subjects.max() + 1 == len(subjects):
        return log_p
    rows, errors = (np.bincount(2 * subjects + inside, w, 2 * len(subjects)) for w in (None, is_error))
    counted, failed = (rows > 0).reshape(-1, 2).sum(0), (errors / rows.clip(1)).reshape(-1, 2).sum(0)
    failed = math.ceil(failed[0] - 1e-9), math.floor(failed[1] + 1e-9)
    return max(log_p, log_hypergeometric_tail(failed[1], counted[1], sum(failed), counted.sum()))


def log_correction(rule: Rule, concepts: int, classes: int) -> float:
    """Log of the rule's weighted Bonferroni factor.

    Its inverse sums to at most 1 over every rule that could be written: a half for rules with a label
    and a half for those without, of which 1 / ((t + 1)(t + 2)) is shared by the rules with t terms.
    So the correction holds however the rule was chosen, and for any number of slices.
    """
    terms = len(rule.terms)
    alike = math.comb(concepts, min(terms, concepts)) * 2**terms * (1 if rule.label is None else classes)
    return math.log(2 * (terms + 1) * (terms + 2) * alike)


def log_hypergeometric_tail(errors: int, rows: int, all_errors: int, all_rows: int) -> float:
    """Log of the chance that `rows` rows drawn at random hold `errors` errors or more (Fisher's test)."""

    def log_comb(n: int, k: int) -> float:
        return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

    correct = all_rows - all_errors
    first = log_comb(all_errors, errors) + log_comb(correct, rows - errors) - log_comb(all_rows, rows)
    count = np.arange(errors, min(rows, all_errors), dtype=float)
    ratios = (all_errors - count) * (rows - count) / ((count + 1) * (correct - rows + count + 1))
    return first + float(np.logaddexp.reduce(np.cumsum(np.log(ratios)), initial=0.0))


def wilson_interval(errors: float, rows: float) -> tuple[float, float]:
    if rows == 0:
        return 0.0, 1.0
    centre = (errors + Z_95**2 / 2) / (rows + Z_95**2)
    radius = Z_95 * math.sqrt(errors * (rows - errors) / rows + Z_95**2 / 4) / (rows + Z_95**2)
    return 0.0 if errors == 0 else centre - radius, 1.0 if errors == rows else centre + radius
