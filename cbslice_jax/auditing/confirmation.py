"""Counts a slice's rule over all rows, and tests it in a way that allows for having searched for it."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from cbslice_jax.auditing.rules import Rule

SIGNIFICANCE = 0.05
Z_95 = 1.959964


class Sizes(NamedTuple):
    """How many concepts, metadata tests and classes rules can choose from."""

    concepts: int
    tests: int
    classes: int


class Confirmation(NamedTuple):
    matches: Bool[np.ndarray, " n"]
    rows: int
    errors: int
    interval: tuple[float, float]
    p_value: float


def confirm(
    rule: Rule,
    facts: Int[np.ndarray, "n facts"],
    labels: Int[np.ndarray, " n"],
    is_error: Bool[np.ndarray, " n"],
    subjects: Int[np.ndarray, " n"],
    sizes: Sizes,
    set_aside: Bool[np.ndarray, " n"] | None = None,
) -> Confirmation:
    """Compares the rule's rows with the others, less those that are `set_aside`."""
    matches = rule.matches(facts, labels)
    rows, errors = int(np.count_nonzero(matches)), int(np.count_nonzero(is_error & matches))
    kept = slice(None) if set_aside is None else matches | ~set_aside
    log_p = log_fisher(matches[kept], is_error[kept], subjects[kept]) + log_correction(rule, sizes)
    share = np.count_nonzero(np.bincount(subjects[matches])) / max(rows, 1)
    interval = wilson_interval(float(share * errors), float(share * rows))
    return Confirmation(matches, rows, errors, interval, math.exp(min(log_p, 0.0)))


def log_fisher(
    inside: Bool[np.ndarray, " n"], is_error: Bool[np.ndarray, " n"], subjects: Int[np.ndarray, " n"]
) -> float:
    """Log of Fisher's one-sided p for "rows inside fail more often", counting rows and counting subjects.

    On each side, a subject counts once, and fails by the share of its rows there that do.
    """
    hits, size, all_errors = (int(np.count_nonzero(each)) for each in (is_error & inside, inside, is_error))
    log_p = log_hypergeometric_tail(hits, size, all_errors, len(inside))
    if (subjects[1:] > subjects[:-1]).all():  # Each row is its own.
        return log_p
    rows, errors = (np.bincount(2 * subjects + inside, w, 2 * subjects.max() + 2) for w in (None, is_error))
    counted, failed = (rows > 0).reshape(-1, 2).sum(0), (errors / rows.clip(1)).reshape(-1, 2).sum(0)
    failed = math.ceil(failed[0] - 1e-9), math.floor(failed[1] + 1e-9)
    return max(log_p, log_hypergeometric_tail(failed[1], counted[1], sum(failed), counted.sum()))


def log_correction(rule: Rule, sizes: Sizes) -> float:
    """Log of the rule's weighted Bonferroni factor.

    Its inverse sums to at most 1 over every rule that could be written: a half for rules with a label
    and a half for those without, of which 1 / ((t + 1)(t + 2)) is shared by the rules with t terms.
    Where there is metadata, 1 / 2^(m + 1) of that goes to those with m metadata terms. So the correction
    holds however the rule was chosen, and for any number of slices.
    """
    terms, tests = len(rule.terms), sum(fact >= sizes.concepts for fact, _ in rule.terms)
    alike = math.comb(sizes.concepts, min(terms - tests, sizes.concepts)) * 2**terms
    alike *= math.comb(sizes.tests, min(tests, sizes.tests)) * 2 ** (tests + 1) if sizes.tests else 1
    return math.log(2 * (terms + 1) * (terms + 2) * alike * (1 if rule.label is None else sizes.classes))


def log_comb(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def log_hypergeometric_tail(errors: int, rows: int, all_errors: int, all_rows: int) -> float:
    """Log of the chance that `rows` rows drawn at random hold `errors` errors or more (Fisher's test)."""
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
