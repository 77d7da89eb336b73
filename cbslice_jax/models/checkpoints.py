"""Orbax checkpoints of a training run: one folder per finished epoch, of which the newest is kept."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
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

from cbslice_jax._core.support import optimisers
from cbslice_jax.models.cbm import ConceptModel
from cbslice_jax.models.losses import Batch
from cbslice_jax.models.stages import Stage, TrainState

BUCKET_PREFIXES = ("gs://", "s3://")
PATTERN_CHARACTERS = frozenset("[*?\\")
COMMIT_FILE = "commit_success.txt"


class Checkpoints:
    """The checkpoints of one run, which `settings` tells apart from any other."""

    def __init__(self, directory: str | PathLike[str], settings: dict[str, Any]) -> None:
        from orbax.checkpoint import v1  # Late, because importing Orbax configures logging.

        self.orbax, self.settings = v1, settings
        self.is_remote = _is_remote(os.fspath(directory))
        self.directory = v1.path.Path(directory if self.is_remote else Path(directory).resolve())
        self.directory.mkdir(parents=True, exist_ok=True)
        self.newest = max(self._finished(), default=None)

    def _finished(self) -> list[str]:
        """The names of the complete checkpoints."""
        if not self.directory.exists():  # A bucket has no empty folders.
            return []
        epochs = [path for path in self.directory.iterdir() if re.fullmatch("epoch-[0-9]{6}", path.name)]
        # On a disk, Orbax names a folder once it is complete. In a bucket it writes a last file instead.
        return [path.name for path in epochs if not self.is_remote or (path / COMMIT_FILE).exists()]

    @contextlib.contextmanager
    def _folder(self) -> Iterator[Path]:
        """Orbax reads a path as a pattern, so one with brackets or a backslash is reached through a link."""
        if PATTERN_CHARACTERS.isdisjoint(self.directory.as_posix()):
            yield self.directory
            return
        with tempfile.TemporaryDirectory() as scratch:
            (link := Path(scratch, "checkpoints")).symlink_to(self.directory, target_is_directory=True)
            yield link

    def losses(self) -> dict[str, list[float]]:
        """The losses of the finished epochs. Refuses the checkpoint of another run."""
        if self.newest is None:
            return {}
        with self._folder() as folder:
            metadata: Any = self.orbax.metadata(folder / self.newest).custom_metadata or {}
        # The first release did not record the schedule.
        metadata.setdefault("optimizer schedule", self.settings["optimizer schedule"])
        if changed := [name for name, value in self.settings.items() if metadata.get(name) != value]:
            raise ValueError(
                f"checkpoint_dir {self.directory} holds a run that differs in: {', '.join(changed)}. "
                "Repeat that run's arguments to resume it, or choose another folder."
            )
        return metadata["losses"]

    def load(self, like: TrainState) -> TrainState:
        """The newest state, in the structure of `like`."""
        assert self.newest is not None
        targets, structure = jax.tree.flatten(like)
        with self._folder() as folder:
            stored = self.orbax.load(folder / self.newest)
        leaves = [
            jax.random.wrap_key_data(saved, impl=jax.random.key_impl(target)) if _is_key(target) else saved
            for saved, target in zip(stored, targets, strict=True)
        ]
        return jax.device_put(jax.tree.unflatten(structure, leaves))

    def save(self, epoch: int, state: TrainState, losses: dict[str, list[float]]) -> None:
        """Saves the state after an epoch, then deletes this run's previous checkpoint."""
        previous, self.newest = self.newest, f"epoch-{epoch:06d}"
        # NumPy leaves load on any number of devices.
        leaves = [np.asarray(jax.random.key_data(x) if _is_key(x) else x) for x in jax.tree.leaves(state)]
        metadata = self.settings | {"losses": losses}
        with self._folder() as folder:
            # In a bucket, an interrupted save leaves an unfinished folder of this name.
            self.orbax.save(folder / self.newest, leaves, custom_metadata=metadata, overwrite=self.is_remote)
            if previous is not None:
                self.orbax.delete(folder / previous)


def _is_remote(directory: str) -> bool:
    """Whether the directory is in a bucket. Refuses an address that would become a local folder."""
    if directory.startswith(BUCKET_PREFIXES):
        if not PATTERN_CHARACTERS.isdisjoint(directory):
            raise ValueError(f"checkpoint_dir {directory} is in a bucket, so it cannot hold [, *, ? or \\.")
        return True
    # A scheme has two letters or more, which a Windows drive has not.
    if re.match("[A-Za-z][A-Za-z0-9+.-]+:/", directory):
        raise ValueError(
            f"checkpoint_dir {directory} is neither a folder nor an address that starts with "
            f"{' or '.join(BUCKET_PREFIXES)}. Give an address as a string: pathlib.Path drops a slash."
        )
    return False


def describe_run(
    key: PRNGKeyArray, model: ConceptModel, data: Batch, plan: dict[Stage, range], batch_size: int
) -> dict[str, Any]:
    """What a resumed run must share with the saved one, as JSON, by the name of `train`'s argument."""
    first, steps = next(iter(plan)), -(-len(data.labels) // batch_size)
    # A lazy reader may augment at random, so only an array's first rows can be compared.
    sample = np.asarray(data.inputs[:8]).tobytes() if hasattr(data.inputs, "dtype") else b""
    return {
        "key": np.asarray(jax.random.key_data(key)).tolist(),
        "model": [model.inputs, _layout(nnx.state(model))],
        "inputs": crc32(sample),
        "concepts": crc32(data.concepts.tobytes()),
        "labels": crc32(data.labels.tobytes()),
        "weights": None if (data.weights == 1).all() else crc32(data.weights.tobytes()),
        "concept_groups": model.concept_groups and list(model.concept_groups),
        "scheme": [first.name, first.intervention_rate],
        "epochs": [len(span) for span in plan.values()],
        "batch_size": batch_size,
        "optimizer": [_describe_optimizer(stage.optimizer, nnx.state(model, stage.trains)) for stage in plan],
        "optimizer schedule": [
            _describe_schedule(stage.optimizer, nnx.state(model, stage.trains), len(span) * steps)
            for stage, span in plan.items()
        ],
        "concept_weight": first.concept_weight,
        "freeze_backbone": first.freeze_backbone,
        "augment": first.augment is not None,
    }


def _describe_optimizer(optimizer: optax.GradientTransformation, params: nnx.State) -> str:
    """An optimiser hides its settings in closures, but the size of its first step reflects most of them."""

    def first_step() -> tuple[Scalar, optax.OptState]:
        ones = jax.tree.map(jnp.ones_like, params)
        return _probe(optimizer, ones, optimisers.init(optimizer, ones))[::-1]

    size, state = jax.jit(first_step)()
    return f"{size:.3g} {_layout(state)}"


def _describe_schedule(optimizer: optax.GradientTransformation, params: nnx.State, steps: int) -> list[str]:
    """How far the optimiser moves a miniature of the parameters in each quarter of the run."""
    ones = jax.tree.map(lambda leaf: jnp.ones(np.minimum(leaf.shape, 2).astype(int), leaf.dtype), params)
    _, sizes = jax.lax.scan(
        lambda state, _: _probe(optimizer, ones, state), optimisers.init(optimizer, ones), length=steps
    )
    return [f"{quarter.sum():.3g}" for quarter in np.array_split(np.asarray(sizes, float), 4)]


def _probe(
    optimizer: optax.GradientTransformation, ones: nnx.State, state: optax.OptState
) -> tuple[optax.OptState, Scalar]:
    """One step on the sum of the parameters, and its length."""
    updates, state = optimisers.update(optimizer, ones, state, ones, optax.tree.sum(ones), optax.tree.sum)
    return state, optax.tree.norm(updates)


def _layout(tree: PyTree) -> int:
    return crc32(str([leaf.shape for leaf in jax.tree.leaves(tree)]).encode())


def _is_key(array: jax.Array) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
