"""A linear stand-in for a head that we do not have, fitted to its predictions."""

import functools
from typing import NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax.auditing.forward import head_values, pad_rows, padded_size, predict
from cbslice_jax.core.heads import Inputs, LinearHead
from cbslice_jax.core.support.numerics import full_precision

HELD_OUT_SHARE, MIN_HELD_OUT = 0.2, 10
# Bounds rows × concepts × classes, and so the time of one step.
FIT_BUDGET = 2 * 10**8
MIN_FIT_ROWS, MAX_FIT_ROWS = 4096, 16384
STEPS = 80
# Predictions are a function of the concepts, free of noise, so a weak prior fits them best.
RIDGE = 0.03
# A stand-in is trusted if it closes this share of the gap between guessing one class and being perfect.
MIN_SKILL = 0.7


class StandIn(NamedTuple):
    """`agreement` is measured on `held_out_rows` rows that were left out of a first fit."""

    inputs: str
    agreement: float
    held_out_rows: int
    trusted: bool


def fit_stand_in(
    logits: Float[np.ndarray, "n k"], predictions: Int[np.ndarray, " n"], classes: int, inputs: Inputs | None
) -> tuple[LinearHead, StandIn]:
    """Softmax regression on the kind of input given, or else on the kind that agrees best."""
    most = 2 ** int(np.log2(np.clip(FIT_BUDGET // (logits.shape[1] * classes), MIN_FIT_ROWS, MAX_FIT_ROWS)))
    rows = np.random.default_rng(0).permutation(len(logits))[:most]
    held_out, rest = np.split(rows, [int(HELD_OUT_SHARE * len(rows))])
    size = padded_size(len(rows))

    def fit(rows: Int[np.ndarray, " m"], kind: Inputs) -> LinearHead:
        values = head_values(logits[rows], kind).astype(float)
        centre = values.mean(axis=0)
        scale = (values - centre).std() or 1.0
        features = np.column_stack([(values - centre) / scale, np.ones(len(rows))]).astype(np.float32)
        padded = pad_rows((features, predictions[rows]), size)
        fitted = np.asarray(_softmax_regression(*padded, np.arange(size) < len(rows), max(classes, 2)))
        weight = fitted[:-1] / scale
        return LinearHead(
            weight.astype(np.float32), (fitted[-1] - centre @ weight).astype(np.float32), inputs=kind
        )

    def agreement(head: LinearHead, rows: Int[np.ndarray, " m"]) -> float:
        return float((predict(head, logits[rows]) == predictions[rows]).sum() / max(len(rows), 1))

    trials = [fit(rest, kind) for kind in ([inputs] if inputs else get_args(Inputs)[::-1])]
    best = max(trials, key=lambda head: (agreement(head, held_out), agreement(head, rest)))
    agreed, by_guessing = agreement(best, held_out), np.bincount(predictions).max() / len(predictions)
    trusted = len(held_out) >= MIN_HELD_OUT and bool(agreed - by_guessing > MIN_SKILL * (1 - by_guessing))
    return fit(rows, best.inputs), StandIn(best.inputs, agreed, len(held_out), trusted)


@functools.partial(jax.jit, static_argnames="classes")
@full_precision
def _softmax_regression(
    features: Float[Array, "m f"], targets: Int[Array, " m"], counted: Bool[Array, " m"], classes: int
) -> Float[Array, "f classes"]:
    def loss(weight: Float[Array, "f classes"]) -> Float[Array, ""]:
        losses = optax.softmax_cross_entropy_with_integer_labels(features @ weight, targets)
        return losses.sum(where=counted) + RIDGE / 2 * jnp.sum(weight**2)

    optimizer = optax.lbfgs(linesearch=optax.scale_by_backtracking_linesearch(20, increase_factor=10.0))

    def step(_: Int[Array, ""], carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        weight, state = carry
        value, grad = jax.value_and_grad(loss)(weight)
        updates, state = optimizer.update(grad, state, weight, value=value, grad=grad, value_fn=loss)
        return jnp.where(jnp.isfinite(updates).all(), weight + updates, weight), state

    start = jnp.zeros((features.shape[1], classes), features.dtype)
    return jax.lax.fori_loop(0, STEPS, step, (start, optimizer.init(start)))[0]
