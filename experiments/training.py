"""From a data set to a case: train a CBM, and run it on the validation rows."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal

import jax
import numpy as np
import optax
from flax import nnx

import cbslice_jax as cb
from cbslice_jax import models
from experiments.case import Case, Outputs
from experiments.data.dataset import Dataset

OPTIMIZERS = {"adam": optax.adam, "sgd": partial(optax.sgd, momentum=0.9)}


@cache  # One object per setting, so that models of one shape reuse a compiled step.
def optimizer(name: str, encoder_rate: float, head_rate: float) -> optax.GradientTransformation:
    """An optimiser with one learning rate for the encoder and another for the head."""
    parts = {"encoder": OPTIMIZERS[name](encoder_rate), "classifier": OPTIMIZERS[name](head_rate)}
    return optax.partition(parts, partial(jax.tree.map_with_path, lambda path, _: path[0].key))


@dataclass(frozen=True)
class Training:
    """How to train a CBM with a linear head."""

    scheme: Literal["sequential", "joint"]
    inputs: Literal["hard", "probs", "logits"]
    epochs: int = 15
    head_epochs: int | None = None
    optimizer: Literal["adam", "sgd"] = "adam"
    encoder_rate: float = 2e-3
    head_rate: float = 0.05
    batch_size: int = 64
    concept_weight: float = 1.0
    seed: int = 0


HARD, PROBS = (Training("sequential", inputs, head_epochs=30) for inputs in ("hard", "probs"))
# Logits are ten times as large as probabilities, so their heads take smaller steps.
LOGITS = Training("sequential", "logits", head_rate=0.002)
JOINT_LOGITS = Training("joint", "logits", epochs=25, head_rate=0.002)
JOINT_PROBS = Training("joint", "probs", epochs=25)
SCHEMES = {"sequential": HARD, "joint": JOINT_LOGITS}


def default_backbone(inputs: Any, rngs: nnx.Rngs) -> nnx.Module:
    """The paper's small CNN for pixels, and one hidden layer for features."""
    if inputs.ndim == 4:
        return models.SmallCNN(inputs.shape[1:], rngs=rngs)
    return models.MLP(inputs.shape[1], (128,), dropout=0.1, rngs=rngs)


def train_case(data: Dataset, training: Training, backbone: nnx.Module | None = None) -> Case:
    """Trains on the training rows. The case may have no group, if the model fails on none."""
    train, validation = data.keep(data.is_train), data.keep(~data.is_train)
    rngs = nnx.Rngs(training.seed)
    model = models.CBM(
        backbone or default_backbone(data.inputs, rngs),
        len(data.concept_names),
        len(data.class_names),
        inputs=training.inputs,
        rngs=rngs,
    )
    models.train(
        jax.random.key(training.seed),
        model,
        train.inputs,
        train.concepts,
        train.labels,
        scheme=training.scheme,
        epochs=training.epochs,
        head_epochs=training.head_epochs,
        optimizer=optimizer(training.optimizer, training.encoder_rate, training.head_rate),
        batch_size=training.batch_size,
        concept_weight=training.concept_weight,
        progress=False,
    )
    logits = models.encode(model.encoder, validation.inputs, progress=False)
    weight, bias = np.asarray(model.classifier.kernel[...]), np.asarray(model.classifier.bias[...])
    if len(data.class_names) == 2:  # the same head, as one logit
        weight, bias = np.diff(weight), np.diff(bias)
    class_logits = cb.class_logits(cb.LinearHead(weight, bias, inputs=training.inputs), logits)
    outputs = Outputs(
        concept_logits=logits,
        concepts=validation.concepts,
        labels=validation.labels.astype(np.int32),
        predictions=np.argmax(np.asarray(class_logits), axis=1).astype(np.int32),
        head_weight=weight,
        head_bias=bias,
        head_inputs=training.inputs,
        concept_names=np.array(data.concept_names),
        class_names=np.array(data.class_names),
    )
    return Case.from_planted(outputs, validation.groups)
