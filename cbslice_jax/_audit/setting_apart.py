"""The metadata that sets a slice's members apart from other rows."""

import math
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from cbslice_jax._inputs.metadata.terms import Test

SET_APART = 3


def set_apart(
    tests: list[Test],
    table: Int[np.ndarray, "n tests"],
    is_member: Bool[np.ndarray, " n"],
    subjects: np.ndarray,
) -> list[dict[str, Any]]:
    """A few tests, one a column, that most members meet, twice as often as others and beyond chance."""
    found: dict[str, dict[str, Any]] = {}
    parts = table[is_member], table[:: 1 + len(table) // 2**15][~is_member[:: 1 + len(table) // 2**15]]
    own, others = (np.stack([(p == 0).sum(0), (p == 1).sum(0)]) / (p >= 0).sum(0).clip(1) for p in parts)
    margins = np.where((own >= 0.6) & (own >= 2 * others), own - others, 0)
    for holds, index in zip(
        *np.unravel_index(np.argsort(-margins.ravel(), kind="stable"), own.shape), strict=True
    ):
        if margins[holds, index] == 0 or len(found) == SET_APART:
            break
        test, known = tests[index], table[:, index] >= 0
        if test["column"] in found:
            continue
        log_p = log_fisher(is_member[known], table[known, index] == holds, subjects[known])
        if log_p + np.log(2 * len(tests)) < np.log(0.001):
            shares = {"share": float(own[holds, index]), "others": float(others[holds, index])}
            found[test["column"]] = {
                "column": test["column"],
                "text": test["holds" if holds else "fails"],
                **shares,
            }
    return list(found.values())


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
    counted = (rows > 0).reshape(-1, 2).sum(0).tolist()
    failed = (errors / rows.clip(1)).reshape(-1, 2).sum(0)
    outside, hits = math.ceil(failed[0] - 1e-9), math.floor(failed[1] + 1e-9)
    return max(log_p, log_hypergeometric_tail(hits, counted[1], outside + hits, sum(counted)))


def log_comb(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def log_hypergeometric_tail(errors: int, rows: int, all_errors: int, all_rows: int) -> float:
    """Log of the chance that `rows` rows drawn at random hold `errors` errors or more (Fisher's test)."""
    correct = all_rows - all_errors
    first = log_comb(all_errors, errors) + log_comb(correct, rows - errors) - log_comb(all_rows, rows)
    count = np.arange(errors, min(rows, all_errors), dtype=float)
    ratios = (all_errors - count) * (rows - count) / ((count + 1) * (correct - rows + count + 1))
    return first + float(np.logaddexp.reduce(np.cumsum(np.log(ratios)), initial=0.0))
