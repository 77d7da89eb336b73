"""Exact tests on the host, for comparing models and for naming what sets a slice apart."""

import math

import numpy as np
from jaxtyping import Bool, Int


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


def log_comb(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def log_hypergeometric_tail(errors: int, rows: int, all_errors: int, all_rows: int) -> float:
    """Log of the chance that `rows` rows drawn at random hold `errors` errors or more (Fisher's test)."""
    correct = all_rows - all_errors
    first = log_comb(all_errors, errors) + log_comb(correct, rows - errors) - log_comb(all_rows, rows)
    count = np.arange(errors, min(rows, all_errors), dtype=float)
    ratios = (all_errors - count) * (rows - count) / ((count + 1) * (correct - rows + count + 1))
    return first + float(np.logaddexp.reduce(np.cumsum(np.log(ratios)), initial=0.0))
