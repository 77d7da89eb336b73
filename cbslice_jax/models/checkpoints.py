"""Orbax checkpoints of a training run: one folder per finished epoch, of which the newest is kept."""

import shutil
from os import PathLike
from pathlib import Path
from typing import Any
from zlib import crc32

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import PRNGKeyArray, PyTree, Scalar

from cbslice_jax.models.cbm import ConceptModel
from cbslice_jax.models.losses import Batch
from cbslice_jax.models.stages import Stage, TrainState


class Checkpoints:
    """The checkpoints of one run, which `settings` tells apart from any other."""

    def __init__(self, directory: str | PathLike[str], settings: dict[str, Any]) -> None:
        from orbax.checkpoint import v1  # Late, because importing Orbax configures logging.

        self.orbax, self.directory, self.settings = v1, Path(directory).resolve(), settings

    def saved(self) -> list[Path]:
        """The checkpoints, oldest first. Orbax gives a folder its name only once it is complete."""
        return sorted(self.directory.glob("epoch-" + "[0-9]" * 6))

    def losses(self) -> dict[str, list[float]]:
        """The losses of the finished epochs. Refuses the checkpoint of another run."""
        if not (saved := self.saved()):
            return {}
        metadata: Any = self.orbax.metadata(saved[-1]).custom_metadata or {}
        if changed := [name for name, value in self.settings.items() if metadata.get(name) != value]:
            raise ValueError(
                f"checkpoint_dir {self.directory} holds a run that differs in: {', '.join(changed)}. "
                "Repeat that run's arguments to resume it, or choose another folder."
            )
        return metadata["losses"]

    def load(self, like: TrainState) -> TrainState:
        """The newest state, in the structure of `like`."""
        targets, structure = jax.tree.flatten(like)
        leaves = [
            jax.random.wrap_key_data(saved, impl=jax.random.key_impl(target)) if _is_key(target) else saved
            for saved, target in zip(self.orbax.load(self.saved()[-1]), targets, strict=True)
        ]
        return jax.device_put(jax.tree.unflatten(structure, leaves))

    def save(self, epoch: int, state: TrainState, losses: dict[str, list[float]]) -> None:
        """Saves the state after an epoch, then deletes the older checkpoints."""
        older = self.saved()
        # NumPy leaves load on any number of devices.
        leaves = [np.asarray(jax.random.key_data(x) if _is_key(x) else x) for x in jax.tree.leaves(state)]
        metadata = self.settings | {"losses": losses}
        self.orbax.save(self.directory / f"epoch-{epoch:06d}", leaves, custom_metadata=metadata)
        for path in older:
            shutil.rmtree(path)


def describe_run(
    key: PRNGKeyArray, model: ConceptModel, data: Batch, plan: dict[Stage, range], batch_size: int
) -> dict[str, Any]:
    """What a resumed run must share with the saved one, as JSON, by the name of `train`'s argument."""
    first = next(iter(plan))
    # A lazy reader may augment at random, so only an array's first rows can be compared.
    sample = np.asarray(data.inputs[:8]).tobytes() if hasattr(data.inputs, "dtype") else b""
    return {
        "key": np.asarray(jax.random.key_data(key)).tolist(),
        "model": [model.inputs, _layout(nnx.state(model))],
        "inputs": crc32(sample),
        "concepts": crc32(data.concepts.tobytes()),
        "labels": crc32(data.labels.tobytes()),
        "scheme": [first.name, first.intervention_rate],
        "epochs": [len(span) for span in plan.values()],
        "batch_size": batch_size,
        "optimizer": [_describe_optimizer(stage.optimizer, nnx.state(model, stage.trains)) for stage in plan],
        "concept_weight": first.concept_weight,
        "freeze_backbone": first.freeze_backbone,
        "augment": first.augment is not None,
    }


def _describe_optimizer(optimizer: optax.GradientTransformation, params: nnx.State) -> str:
    """An optimiser hides its settings in closures, but the size of its first step reflects most of them."""

    def first_step() -> tuple[Scalar, optax.OptState]:
        ones = jax.tree.map(jnp.ones_like, params)
        updates, state = optimizer.update(ones, optimizer.init(ones), ones)
        return optax.tree.norm(updates), state

    size, state = jax.jit(first_step)()
    return f"{size:.3g} {_layout(state)}"


def _layout(tree: PyTree) -> int:
    return crc32(str([leaf.shape for leaf in jax.tree.leaves(tree)]).encode())


def _is_key(array: jax.Array) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
