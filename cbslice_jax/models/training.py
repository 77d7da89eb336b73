"""Joint, sequential and independent training of a concept model."""

from math import ceil
from os import PathLike
from typing import Any, Literal, cast, get_args

import jax
import numpy as np
import optax
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray
from tqdm.auto import tqdm

from cbslice_jax._inputs.frames import align_rows, is_pandas
from cbslice_jax.models.cbm import ConceptModel
from cbslice_jax.models.checkpoints import Checkpoints, describe_run
from cbslice_jax.models.encoding import encode
from cbslice_jax.models.losses import Batch
from cbslice_jax.models.stages import Augment, Stage, run_epoch

Scheme = Literal["joint", "sequential", "independent"]

_ADAM = optax.adam(1e-3)  # One object, so that a second run reuses the compiled step.


def train(
    key: PRNGKeyArray,
    model: ConceptModel,
    inputs: Any,
    concepts: Float[ArrayLike, "rows concepts"],
    labels: Int[ArrayLike, " rows"],
    *,
    weights: Float[ArrayLike, " rows"] | None = None,
    scheme: Scheme = "joint",
    epochs: int = 20,
    batch_size: int = 32,
    optimizer: optax.GradientTransformation = _ADAM,
    head_epochs: int | None = None,
    head_optimizer: optax.GradientTransformation | None = None,
    concept_weight: float = 1.0,
    freeze_backbone: bool = False,
    augment: Augment | None = None,
    checkpoint_dir: str | PathLike[str] | None = None,
    progress: bool = True,
) -> dict[str, list[float]]:
    """Trains a `CBM` or `ConceptEmbeddingModel` in place, and leaves it in inference mode.

    Args:
        key: Decides the order of the rows, augmentation and random interventions.
        model: The model to train.
        inputs: An array, or anything with a length that returns a batch when indexed by an array of row
            numbers, such as a memory map or a lazy image reader.
        concepts: Annotations in [0, 1], NaN where unknown.
        labels: Class indices from 0.
        weights: How much each row counts in both losses, such as `Report.training_weights`. Only ratios
          matter.
        scheme: `"joint"` minimises the label loss plus `concept_weight` times the concept loss. The other
            two train the encoder on the concept loss and then the classifier: `"sequential"` on the
            encoder's predictions, `"independent"` on the annotations (or predictions, where unknown).
        epochs: Passes over the data.
        batch_size: Rows per step. An epoch's last batch is filled up with rows from its first.
        optimizer: Any optax optimiser. The default is Adam with rate 0.001.
        head_epochs: Passes for the classifier's own stage. Defaults to `epochs`.
        head_optimizer: The optimiser for the classifier's own stage. Defaults to `optimizer`.
        concept_weight: The weight of the concept loss in joint training.
        freeze_backbone: Whether to hold the backbone's weights and batch statistics fixed.
        augment: A jittable `(key, inputs) -> inputs`, applied to each batch that trains the encoder.
        checkpoint_dir: A folder, or an address such as `"gs://bucket/run"`, for a checkpoint after each
            epoch. Repeating an interrupted call resumes from it, and ends with the same weights as an
            uninterrupted one.
        progress: Whether to show progress bars on stderr.

    Returns:
        Each epoch's mean loss, by stage: `"joint"`, or `"encoder"` and `"classifier"`.
    """
    head_epochs = epochs if head_epochs is None else head_epochs
    _check_settings(scheme, epochs=epochs, head_epochs=head_epochs, batch_size=batch_size)
    data = _checked_data(
        model, **align_rows(inputs=inputs, concepts=concepts, labels=labels, weights=weights)
    )

    rate = 1.0 if scheme == "independent" else model.intervention_rate
    first: Any = "joint" if scheme == "joint" else "encoder"
    plan = {Stage(first, optimizer, rate, concept_weight, freeze_backbone, augment): range(epochs)}
    if scheme != "joint":
        plan[Stage("classifier", head_optimizer or optimizer, rate)] = range(epochs, epochs + head_epochs)

    checkpoints = None
    if checkpoint_dir is not None:
        checkpoints = Checkpoints(checkpoint_dir, describe_run(key, model, data, plan, batch_size))
    losses = checkpoints.losses() if checkpoints else {}
    finished = sum(map(len, losses.values()))
    steps = ceil(len(inputs) / batch_size)

    for stage, span in plan.items():
        if finished > span.stop:
            continue
        graph, state = stage.start(model)
        if checkpoints and finished > span.start:
            state = checkpoints.load(like=state)
            state.write_to(model)
        remaining = range(max(span.start, finished), span.stop)
        if stage.name == "classifier" and remaining:
            data = _encoded(model, data, steps, progress)
        with tqdm(
            desc=f"Training {stage.name}",
            total=len(span) * steps,
            initial=(len(span) - len(remaining)) * steps,
            unit="step",
            disable=not progress,
        ) as bar:
            for epoch in remaining:
                epoch_key = jax.random.fold_in(key, epoch)
                state, loss = run_epoch(epoch_key, stage, graph, state, data, batch_size, bar.update)
                state.write_to(model)
                losses.setdefault(stage.name, []).append(loss)
                bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
                if checkpoints:
                    checkpoints.save(epoch + 1, state, losses)
    model.eval()
    return losses


def _encoded(model: ConceptModel, data: Batch, steps: int, progress: bool) -> Batch:
    """The data with the encoder's outputs as inputs, computed once for all the classifier's epochs."""
    batches = (data.take(rows).inputs for rows in np.array_split(np.arange(len(data.labels)), steps))
    return data._replace(inputs=encode(model.encode, batches, progress=progress))


def _check_settings(scheme: str, **counts: int) -> None:
    if scheme not in get_args(Scheme):
        raise ValueError(f"scheme must be 'joint', 'sequential' or 'independent', got {scheme!r}.")
    for name, count in counts.items():
        if count < 1:
            raise ValueError(f"{name} must be at least 1, got {count}.")


def _checked_data(
    model: ConceptModel, inputs: Any, concepts: ArrayLike, labels: ArrayLike, weights: Any
) -> Batch:
    if isinstance(inputs, list | tuple | dict) or not len(inputs):
        raise ValueError("inputs must be one array with at least one row. Join separate rows with np.stack.")
    if is_pandas(concepts):
        concepts = cast(Any, concepts).to_numpy(np.float32, na_value=np.nan)
    inputs = inputs.to_numpy() if is_pandas(inputs) else inputs
    rows, annotations, classes = len(inputs), np.asarray(concepts, np.float32), np.asarray(labels)
    if annotations.shape != (rows, model.num_concepts):
        raise ValueError(
            f"concepts must have shape {(rows, model.num_concepts)}, a row per input and a column per "
            f"concept of the model, got {annotations.shape}."
        )
    if classes.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"labels must have shape {(rows,)}, one per input, got {classes.shape}.")
    if (bad := ((annotations < 0) | (annotations > 1)).any(axis=1)).any():
        raise ValueError(
            f"concepts: row {bad.argmax()} is outside [0, 1]. Use 0 for absent and NaN for unknown."
        )
    classes = classes.reshape(rows)
    if (bad := ~np.isin(classes, np.arange(model.num_classes))).any():
        raise ValueError(
            f"labels: row {bad.argmax()} is {classes[bad.argmax()]}. "
            f"Use class indices from 0 to {model.num_classes - 1}."
        )
    weights = np.ones(rows, np.float32) if weights is None else np.asarray(weights, np.float32)
    if weights.shape != (rows,) or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise ValueError(f"weights must be {rows} finite numbers, none negative and not all 0.")
    return Batch(inputs, annotations, classes.astype(np.int32), weights / weights.mean())
