"""A linear stand-in for a head that we do not have, fitted to its predictions."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax._core.heads.base import Inputs
from cbslice_jax._core.heads.dense import LinearHead
from cbslice_jax._core.refit import fit_last_layer
from cbslice_jax._core.support.padding import pad_rows, padded_size
from cbslice_jax._inputs.predicting import predict

HELD_OUT_SHARE, MIN_HELD_OUT = 0.2, 10
# Bounds rows × concepts × classes, and so the time of one step.
FIT_BUDGET = 2 * 10**8
MIN_FIT_ROWS, MAX_FIT_ROWS = 4096, 16384
# Predictions are a function of the concepts, free of noise, so a weak prior fits them best.
RIDGE = 0.03
# A stand-in is trusted if it closes this share of the gap between guessing one class and being perfect.
MIN_SKILL = 0.7
MIN_PREDICTED = 5


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class StandInHead(LinearHead):
    """It speaks for the classes that it `knows`: those often predicted, if it is trusted at all."""

    knows: Any = None

    def speaks_for(self, label: Int[Array, ""]) -> Bool[Array, ""]:
        return jnp.take(self.knows, label, mode="clip")

    def plain(self) -> LinearHead:
        return LinearHead(self.weight, self.bias, inputs=self.inputs, concept_groups=self.concept_groups)


class StandIn(NamedTuple):
    """`agreement` is measured on `held_out_rows` rows that were left out of a first fit."""

    inputs: str
    agreement: float
    held_out_rows: int
    trusted: bool


def fit_stand_in(
    logits: Float[np.ndarray, "n k"],
    predictions: Int[np.ndarray, " n"],
    classes: int,
    inputs: Inputs | None,
    groups: Any,
) -> tuple[LinearHead, StandIn]:
    """Softmax regression on the kind of input given, or else on the kind that agrees best."""
    most = 2 ** int(np.log2(np.clip(FIT_BUDGET // (logits.shape[1] * classes), MIN_FIT_ROWS, MAX_FIT_ROWS)))
    rows = np.random.default_rng(0).permutation(len(logits))[:most]
    held_out, rest = np.split(rows, [int(HELD_OUT_SHARE * len(rows))])
    size = padded_size(len(rows))

    def fit(rows: Int[np.ndarray, " m"], kind: Inputs) -> LinearHead:
        # Every kind of input goes through one compiled program, as the values that it consumes.
        blank = LinearHead(
            np.zeros((logits.shape[1], max(classes, 2)), np.float32), inputs=kind, concept_groups=groups
        )
        plain = LinearHead(blank.weight, inputs="scores" if kind == "scores" else "logits")
        values = blank.consumed(logits[rows] if kind == "scores" else blank.kinds.standard(logits[rows]))
        padded = *pad_rows((values, predictions[rows]), size), np.arange(size) < len(rows)
        fitted = jax.device_get(fit_last_layer(plain, *padded, stiffness=RIDGE))
        # Fitted to centred groups, a head on logits must ignore their shifts too.
        weight = blank.kinds.standard(fitted.weight.T).T if kind == "logits" else fitted.weight
        return dataclasses.replace(blank, weight=weight, bias=fitted.bias)

    def agreement(head: LinearHead, rows: Int[np.ndarray, " m"]) -> float:
        return float((predict(head, logits[rows]) == predictions[rows]).sum() / max(len(rows), 1))

    kinds: list[Inputs] = [inputs] if inputs else ["hard", "probs", "logits"]
    trials = [fit(rest, kind) for kind in kinds]
    best = max(trials, key=lambda head: (agreement(head, held_out), agreement(head, rest)))
    agreed, by_guessing = agreement(best, held_out), np.bincount(predictions).max() / len(predictions)
    trusted = len(held_out) >= MIN_HELD_OUT and bool(agreed - by_guessing > MIN_SKILL * (1 - by_guessing))
    last, knows = fit(rows, best.inputs), np.bincount(predictions, minlength=max(classes, 2)) >= MIN_PREDICTED
    head = StandInHead(last.weight, last.bias, knows & trusted, inputs=last.inputs, concept_groups=groups)
    return head, StandIn(best.inputs, agreed, len(held_out), trusted)
