"""Tests a slice that only the logits describe.

Logits and label decide whether a row is wrong, so an error rate proves nothing here. But noise is as likely
to take a row one way from its expected logits as the opposite way, and a cause is not. The test starts
from one member's direction, repeatedly takes the rows that lie most along that axis without looking at
their side, and bets that they are on the member's. Under symmetric noise, however heavy-tailed or correlated,
these are fair coins, so by Ville's inequality the winnings reach w with a chance of at most 1 / w.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from cbslice_jax.auditing.dataset import Dataset
from cbslice_jax.auditing.forward import spread

TESTED_ROWS = 2**15
NEAREST_ROWS = 2048
STARTS = 3
BATCHES = (1, 1, 2, 2, 3, 3, 4, 4, 6, 8, 12, 16, 24, 32, 48)
STAKES = np.array([1.0, 0.9, 0.6])
SHRINKAGE = 0.02
SIGN_OF_A_PATTERN = 7.0
"""Winnings that take four bets in a row. Errors that fall short of it are scattered."""
SHARE_OF_BUDGET = 1 / 4
"""What `log_correction` sets aside for the empty rule, which is never confirmed."""


class Residuals(NamedTuple):
    """Whitened logits less those that label and annotations explain, for one row of each subject."""

    rows: Int[np.ndarray, " m"]
    values: Float[np.ndarray, "m d"]

    @classmethod
    def of(cls, data: Dataset, concepts: Int[np.ndarray, " d"]) -> Self:
        shuffled = np.random.default_rng(0).permutation(len(data.labels))[: 8 * TESTED_ROWS]
        rows = spread(shuffled[np.unique(data.subjects[shuffled], return_index=True)[1]], TESTED_ROWS)
        rows = rows[np.argsort(data.labels[rows], kind="stable")]
        values = data.head.kinds.standard(data.logits[rows])[:, concepts].astype(float)
        classes = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(data.labels[rows])) + 1)
        if data.concepts is not None:
            unusual = data.concepts[rows][:, concepts].astype(float)
            for own in classes:
                known = ~np.isnan(unusual[own])
                unusual[own] = np.nan_to_num(unusual[own] - np.nansum(unusual[own], 0) / known.sum(0).clip(1))
            values -= unusual * (unusual * values).sum(0) / ((unusual**2).sum(0) + 1e-9)
        for own in classes:
            values[own] -= np.median(values[own], axis=0)
        values /= np.sqrt((values**2).mean(0)) + 1e-9
        covariance = values.T @ values / len(values) + SHRINKAGE * np.eye(len(concepts))
        return cls(rows, (values @ np.linalg.inv(np.linalg.cholesky(covariance)).T).astype(np.float32))


def pattern_test(residuals: Residuals, members: Int[np.ndarray, " m"], data: Dataset) -> tuple[float, bool]:
    """The p-value, and whether there is any sign of a pattern.

    The p-value allows for every error that could have been the start, so it holds for any slice.
    """
    is_member, is_error = np.isin(residuals.rows, members), data.is_error[residuals.rows]
    if not is_member.any():
        return 1.0, False
    lengths = np.sqrt(np.einsum("rd,rd->r", residuals.values, residuals.values)) + 1e-9
    units = residuals.values[is_member] / lengths[is_member, None]
    starts = np.flatnonzero(is_member)[np.argsort(-units @ units.mean(0), kind="stable")[:STARTS]]
    winnings = max(_log_winnings(residuals.values, lengths, start, is_member, is_error) for start in starts)
    log_p = min(np.log(is_error.sum() / SHARE_OF_BUDGET) - winnings, 0)
    return float(np.exp(log_p)), bool(winnings > np.log(SIGN_OF_A_PATTERN))


def _log_winnings(
    values: Float[np.ndarray, "m d"],
    lengths: np.ndarray,
    start: int,
    is_member: np.ndarray,
    is_error: np.ndarray,
) -> float:
    """The most that the bets win while most of the errors that they won on are members."""
    direction = values[start] / lengths[start]
    nearness = (values @ direction) ** 2 / lengths
    nearness[start] = -1
    count = min(NEAREST_ROWS, len(values) - 1)
    rows = np.argpartition(-nearness, count)[:count]
    values, lengths, is_open = values[rows], lengths[rows], np.ones(len(rows), bool)
    drawn, sides = [], []
    for size in BATCHES:
        along = values @ direction
        batch = np.argsort(np.where(is_open, -(along**2) / lengths, 1))[: min(size, is_open.sum())]
        won = batch[along[batch] > 0]
        is_open[batch], direction = False, direction + (values[won] / lengths[won, None]).sum(0)
        drawn.append(rows[batch])
        sides.append(np.sign(along[batch]))
    order, side = np.concatenate(drawn), np.concatenate(sides)
    wealth = np.cumprod(1 + side[:, None] * STAKES, axis=0).mean(1)
    is_about_slice = 2 * np.cumsum(is_member[order] & (side > 0)) >= np.cumsum(is_error[order] & (side > 0))
    return float(np.log(wealth.max(where=is_about_slice, initial=1)))
