"""Checks that a head reproduces the predictions that came with it."""

import dataclasses
from typing import get_args

import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from cbslice_jax._core.heads.base import BaseHead, Inputs, two_or_more
from cbslice_jax._core.heads.dense import LinearHead
from cbslice_jax._inputs.predicting import class_scores, spread, take_rows

# A few roundings in bfloat16, the coarsest type that models run in.
RELATIVE_ROUNDING = 2.0**-6
# A logit this close to 0 may have crossed it when it was rounded or stored as a probability.
THRESHOLD_ROUNDING = 0.021
MOST_ROUNDED_SHARE = 0.1
CHECKED_ROWS = 20_000


def check_agreement(
    head: BaseHead,
    logits: Float[np.ndarray, "n k"],
    context: PyTree,
    computed: Int[np.ndarray, " n"],
    given: Int[np.ndarray, " n"],
    saturated: Bool[np.ndarray, " n"],
) -> None:
    """Raises unless rounding explains every row where `computed` and `given` differ."""
    # A head on logits saw infinite ones at sizes that are lost.
    differing = np.flatnonzero((computed != given) & ~(saturated & (head.inputs == "logits")))
    if len(differing) == 0:
        return
    rows = spread(differing, CHECKED_ROWS)
    near_tie = _near_tie(head, logits[rows], take_rows(context, rows), given[rows])
    if near_tie.all() and len(differing) <= max(MOST_ROUNDED_SHARE * len(given), 5):
        return
    sample = spread(np.arange(len(given)), CHECKED_ROWS)
    cause = _likely_cause(head, logits[sample], take_rows(context, sample), computed[sample], given[sample])
    raise ValueError(
        f"The head does not reproduce predictions in {len(differing):,} of {len(given):,} rows, "
        f"such as row {rows[near_tie.argmin()]}. {cause}"
    )


def _near_tie(
    head: BaseHead, logits: Float[np.ndarray, "m k"], context: PyTree, given: Int[np.ndarray, " m"]
) -> Bool[np.ndarray, " m"]:
    scores = class_scores(head, logits, context)
    rows, best = np.arange(len(given)), scores.argmax(axis=1)
    scale = np.abs(scores).max(axis=1, where=np.isfinite(scores), initial=1.0)
    if isinstance(head, LinearHead):
        # Terms that cancel in a score still bring their rounding errors.
        weight = two_or_more(np.asarray(head.weight)).T
        terms = head.consumed(logits) * np.hypot(weight[best], weight[given])
        scale = np.maximum(np.maximum(*np.abs(scores[rows, [best, given]])), np.linalg.norm(terms, axis=1))
    near_tie = scores[rows, best] - scores[rows, given] <= RELATIVE_ROUNDING * scale
    if head.inputs == "hard":
        kinds = head.kinds
        is_close = (
            kinds.over_group("sum", (logits >= kinds.over_group("max", logits) - THRESHOLD_ROUNDING) * 1) > 1
        )
        near_tie |= np.where(kinds.is_grouped, is_close, np.abs(logits) <= THRESHOLD_ROUNDING).any(axis=1)
    return near_tie


def _likely_cause(
    head: BaseHead,
    logits: Float[np.ndarray, "m k"],
    context: PyTree,
    computed: Int[np.ndarray, " m"],
    given: Int[np.ndarray, " m"],
) -> str:
    others = [kind for kind in get_args(Inputs) if kind not in (head.inputs, "scores")]
    candidates = {f"inputs should be {kind!r}, not {head.inputs!r}": _taking(head, kind) for kind in others}
    if isinstance(head, LinearHead) and len(set(np.shape(head.weight))) == 1:
        transposed = dataclasses.replace(head, weight=np.asarray(head.weight).T)
        candidates["weight is transposed (it should be [concepts, classes]; PyTorch's is the reverse)"] = (
            transposed
        )
        candidates |= {
            f"weight is transposed and inputs should be {kind!r}": _taking(transposed, kind)
            for kind in others
        }
    misses = {
        cause: np.mean(class_scores(other, logits, context).argmax(axis=1) != given)
        for cause, other in candidates.items()
    }
    cause = min(misses, key=misses.__getitem__)
    if misses[cause] < np.mean(computed != given) / 4:
        return f"Likely cause: the head's {cause}, which reproduces {1 - misses[cause]:.1%} of them."
    return (
        "Check the head's inputs, any exclusive groups, its bias, whether its weight is transposed, "
        "the order of concepts, "
        "classes and rows, and that dropout was off when the predictions were made."
    )


def _taking(head: BaseHead, inputs: Inputs) -> BaseHead:
    return dataclasses.replace(head, inputs=inputs)
