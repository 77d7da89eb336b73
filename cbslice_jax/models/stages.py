"""One stage of training: which parameters it updates, its loss, and its epochs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import optax
from flax import nnx
from jaxtyping import PRNGKeyArray, Scalar

from cbslice_jax._core.support import optimisers
from cbslice_jax.models.cbm import ConceptModel
from cbslice_jax.models.losses import Batch, concept_loss, label_loss

Augment = Callable[[PRNGKeyArray, Any], Any]


class TrainState(NamedTuple):
    """Everything that a step changes. `rest` holds batch statistics, dropout keys and fixed weights."""

    params: nnx.State
    rest: nnx.State
    optimizer: optax.OptState

    def write_to(self, model: ConceptModel) -> None:
        nnx.update(model, optimisers.fitted(self.params, self.optimizer), self.rest)


@dataclass(frozen=True)
class Stage:
    """The optimisation of a model's `encoder`, its `classifier`, or both. It is static under `jit`."""

    name: Literal["joint", "encoder", "classifier"]
    optimizer: optax.GradientTransformation
    intervention_rate: float
    concept_weight: float = 1.0
    freeze_backbone: bool = False
    augment: Augment | None = None

    def trains(self, path: tuple[Any, ...], variable: Any) -> bool:
        """An NNX filter for the parameters that this stage updates."""
        frozen = self.freeze_backbone and path[:2] == ("encoder", "backbone")
        return isinstance(variable, nnx.Param) and self.name in ("joint", path[0]) and not frozen

    def start(self, model: ConceptModel) -> tuple[nnx.GraphDef, TrainState]:
        """Puts the model in training mode, and splits it into its structure and its state."""
        model.train()
        if self.freeze_backbone:
            model.encoder.backbone.eval()
        graph, state = nnx.split(model)
        params, rest = nnx.split_state(state, self.trains, ...)[:2]
        return graph, TrainState(params, rest, optimisers.init(self.optimizer, params))

    def loss(self, key: PRNGKeyArray, model: ConceptModel, batch: Batch) -> Scalar:
        """The stage's objective. The classifier's own stage takes rows that are already encoded."""
        if self.name == "classifier":
            return label_loss(key, model, batch, self.intervention_rate)
        augment_key, intervention_key = jax.random.split(key)
        encoded = model.encode(self.augment(augment_key, batch.inputs) if self.augment else batch.inputs)
        concepts = concept_loss(encoded[0], batch, model.kinds)
        if self.name == "encoder":
            return concepts
        labels = label_loss(intervention_key, model, batch._replace(inputs=encoded), self.intervention_rate)
        return labels + self.concept_weight * concepts


def run_epoch(
    key: PRNGKeyArray,
    stage: Stage,
    graph: nnx.GraphDef,
    state: TrainState,
    data: Batch,
    batch_size: int,
    on_step: Callable[[], Any],
) -> tuple[TrainState, float]:
    """One shuffled pass over the data: the new state and the mean loss."""
    rows = len(data.labels)
    order = np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(rows)
    losses = []
    # The last batch wraps around: one shape compiles once, and batch norm never sees padding.
    for chosen in np.resize(order, (ceil(rows / batch_size), min(batch_size, rows))):
        key, state, loss = _step(key, stage, graph, state, data.take(chosen))
        losses.append(loss)
        on_step()
    if not np.isfinite(mean := float(np.mean(jax.device_get(losses)))):
        raise ValueError(
            f"The loss became {mean}. Check inputs for NaN or infinity, or lower the learning rate."
        )
    return state, mean


@partial(jax.jit, static_argnames=("stage", "graph"))
def _step(
    key: PRNGKeyArray, stage: Stage, graph: nnx.GraphDef, state: TrainState, batch: Batch
) -> tuple[PRNGKeyArray, TrainState, Scalar]:
    key, loss_key = jax.random.split(key)

    def objective(params: nnx.State) -> tuple[Scalar, nnx.State]:
        model = nnx.merge(graph, params, state.rest, copy=True)
        loss = stage.loss(loss_key, model, batch)
        return loss, nnx.state(model, nnx.Not(stage.trains))

    (loss, rest), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
    updates, optimizer_state = optimisers.update(
        stage.optimizer, grads, state.optimizer, state.params, loss, lambda at: objective(at)[0]
    )
    return key, TrainState(optax.apply_updates(state.params, updates), rest, optimizer_state), loss
