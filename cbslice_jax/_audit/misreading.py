"""Which concepts a model reads wrongly, and which it reads in their place."""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from cbslice_jax._core.evidence.corrections import misreadings, sees
from cbslice_jax._core.heads.kinds import Kinds
from cbslice_jax._inputs.dataset import Dataset
from cbslice_jax._inputs.predicting import spread

SAMPLED_ROWS = 4096
MIN_SHARE, MOST_SWAPS = 0.2, 3


class Misreadings(NamedTuple):
    """Some rows' concepts: those that the model sees, its false positives and its false negatives."""

    seen: Bool[np.ndarray, "m k"]
    added: Bool[np.ndarray, "m k"]
    missed: Bool[np.ndarray, "m k"]
    is_known: Bool[np.ndarray, "m k"]

    @classmethod
    def of(cls, data: Dataset, boundary: Any, members: Int[np.ndarray, " m"]) -> Self:
        rows, kinds = spread(members, SAMPLED_ROWS), data.head.kinds
        logits, concepts = data.rows.logits[rows], data.rows.concepts[rows]
        added, missed = misreadings(kinds, boundary, logits, concepts)
        return cls(sees(kinds, boundary, logits), added, missed, ~np.isnan(concepts))


def swaps(data: Dataset, misread: Misreadings) -> list[dict[str, Any]]:
    """The commonest "a is read as b" among the members, for concepts that exclude each other."""
    if not data.is_annotated:
        return []
    added, missed = misread.added.astype(np.float32), misread.missed.astype(np.float32)
    first, second = (np.flatnonzero(each.mean(0) >= MIN_SHARE) for each in (missed, added))
    shares = missed[:, first].T @ added[:, second] / len(added)
    if (groups := data.head.concept_groups) is not None:
        excludes = np.equal.outer(np.take(groups, first), np.take(groups, second)) & (
            np.take(groups, second) >= 0
        )
    else:
        present = (data.facts[spread(np.arange(len(data.rows.labels)), SAMPLED_ROWS)] == 1).astype(np.float32)
        # With many concepts, two that never meet need not be values of one attribute.
        excludes = (present[:, first].T @ present[:, second] == 0) & (missed.sum(1).mean() <= 2)
    shares, names = shares * excludes, data.concept_names
    pairs = zip(
        *np.unravel_index(np.argsort(-shares.ravel(), kind="stable")[:MOST_SWAPS], shares.shape), strict=True
    )
    return [
        {"concept": names[first[i]], "read_as": names[second[j]], "share": round(float(shares[i, j]), 6)}
        for i, j in pairs
        if shares[i, j] >= MIN_SHARE
    ]


def undeclared_groups(data: Dataset) -> list[list[str]]:
    """Runs of concepts that are annotated as one-hot, and whose outputs look like a softmax's."""
    if not data.is_annotated or data.head.inputs == "scores":
        return []
    rows = spread(np.arange(len(data.rows.labels)), SAMPLED_ROWS // 4)
    logits, concepts = data.rows.logits[rows], data.rows.concepts[rows]
    is_grouped, width = np.broadcast_to(data.head.kinds.is_grouped, logits.shape[1]), logits.shape[1]
    groups, start = [], 0
    while start < width - 1:
        totals = np.cumsum(concepts[:, start : start + 256], axis=1)
        is_one = ((np.abs(totals - 1) < 1e-3) | np.isnan(totals)).all(0) & (np.isfinite(totals).sum(0) >= 20)
        block = slice(start, start + is_one.argmax() + 1)
        start = block.stop
        if (
            is_one.argmax()
            and not is_grouped[block].any()
            and _is_softmax(logits[:, block], concepts[:, block])
        ):
            groups.append(data.concept_names[block])
    return groups


def _is_softmax(logits: Float[np.ndarray, "m size"], concepts: Float[np.ndarray, "m size"]) -> bool:
    """Whether these come from a softmax's probabilities, or are logits that only an argmax reads well."""
    known = ~np.isnan(concepts).any(1)
    logits, actual = logits[known], concepts[known] > 0.5
    excess, of_logs = (
        np.abs(each.sum(1) - 1) for each in (Kinds().probabilities(logits), np.exp(logits.clip(max=9)))
    )
    if logits.shape[1] > 2 and np.quantile(excess, 0.99) < 1e-3 and np.mean(np.abs(logits).min(1) < 3) > 0.02:
        return True
    by_argmax, by_sign = (
        np.mean(logits.argmax(1) == actual.argmax(1)),
        np.mean(((logits > 0) == actual).all(1)),
    )
    return bool(np.quantile(of_logs, 0.99) < 1e-3 or (np.median(excess) > 0.4 and by_argmax > by_sign + 0.2))
