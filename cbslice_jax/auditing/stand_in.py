"""A linear stand-in for a head that we do not have, fitted to its predictions."""

from typing import NamedTuple, get_args

import numpy as np
from jaxtyping import Float, Int

from cbslice_jax.auditing.forward import head_values, predict
from cbslice_jax.core.heads import Inputs, LinearHead

HELD_OUT_SHARE = 0.2
# Bounds rows × concepts × classes, and so the time of one step.
FIT_BUDGET = 3 * 10**8
MIN_FIT_ROWS, MAX_FIT_ROWS = 2_000, 20_000
STEPS = 80
# Predictions are a function of the concepts, free of noise, so a weak prior fits them best.
RIDGE = 0.03


class StandIn(NamedTuple):
    """`agreement` is measured on `held_out_rows` rows that were left out of a first fit."""

    inputs: str
    agreement: float
    held_out_rows: int


def fit_stand_in(
    logits: Float[np.ndarray, "n k"], predictions: Int[np.ndarray, " n"], classes: int, inputs: Inputs | None
) -> tuple[LinearHead, StandIn]:
    """Softmax regression on the kind of input given, or else on the kind that agrees best."""
    most = np.clip(FIT_BUDGET // (logits.shape[1] * classes), MIN_FIT_ROWS, MAX_FIT_ROWS)
    rows = np.random.default_rng(0).permutation(len(logits))[:most]
    held_out, rest = np.split(rows, [int(HELD_OUT_SHARE * len(rows))])

    def fit(rows: Int[np.ndarray, " m"], kind: Inputs) -> LinearHead:
        return _softmax_regression(logits[rows], predictions[rows], max(classes, 2), kind)

    def agreement(head: LinearHead, rows: Int[np.ndarray, " m"]) -> float:
        return float((predict(head, logits[rows]) == predictions[rows]).sum() / max(len(rows), 1))

    trials = [fit(rest, kind) for kind in ([inputs] if inputs else get_args(Inputs)[::-1])]
    best = max(trials, key=lambda head: (agreement(head, held_out), agreement(head, rest)))
    return fit(rows, best.inputs), StandIn(best.inputs, agreement(best, held_out), len(held_out))


def _softmax_regression(
    logits: Float[np.ndarray, "m k"], targets: Int[np.ndarray, " m"], classes: int, inputs: Inputs
) -> LinearHead:
    from scipy.optimize import minimize

    values = head_values(logits, inputs)
    centre = values.mean(axis=0, dtype=np.float64)
    scale = float((values - centre).std()) or 1.0
    features = np.column_stack([(values - centre) / scale, np.ones(len(values))]).astype(np.float32)
    rows = np.arange(len(targets))

    def loss_and_gradient(flat: Float[np.ndarray, " p"]) -> tuple[float, Float[np.ndarray, " p"]]:
        scores = features @ flat.reshape(-1, classes).astype(np.float32)
        scores -= scores.max(axis=1, keepdims=True)
        probs = np.exp(np.maximum(scores, -30))  # smaller ones would be slow denormal numbers
        totals = probs.sum(axis=1, keepdims=True)
        loss = np.sum(np.log(totals[:, 0]) - scores[rows, targets], dtype=np.float64)
        probs /= totals
        probs[rows, targets] -= 1
        return loss + RIDGE / 2 * flat @ flat, (features.T @ probs).ravel() + RIDGE * flat

    start = np.zeros(features.shape[1] * classes)
    fitted = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": STEPS}).x
    weight, bias = np.split(fitted.reshape(-1, classes), [-1])
    weight = weight / scale
    return LinearHead(
        weight.astype(np.float32), (bias[0] - centre @ weight).astype(np.float32), inputs=inputs
    )
