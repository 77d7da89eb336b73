"""Running an encoder over a data set, one batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree
from tqdm.auto import tqdm

from cbslice_jax._core.heads import callables

Others = tuple[PyTree, ...] | dict[str, PyTree] | None


def encode(
    encoder: Callable[..., Any],
    data: Any,
    *,
    variables: PyTree | None = None,
    input_key: str | Sequence[str] = (),
    batch_size: int = 64,
    progress: bool = True,
) -> Any:
    """Runs an encoder over a data set, jitted and in inference mode, keeping its outputs and not the inputs.

    Args:
        encoder: Maps a batch of inputs to concept logits, to `(logits, context)`, or to a dict such as
            `{"concept_logits": ..., "embeddings": ...}`. It is a function, an NNX
            module or a bound method of one, or a Linen module.
        data: An array of inputs (NumPy, memory-mapped, JAX or CPU PyTorch), or any iterable of batches.
            A batch is an array, a tuple or list `(inputs, *others)`, or a dict.
        variables: The variables of a Linen encoder.
        input_key: Which entry of a dict batch holds the inputs. With a list of names, the encoder gets
            a dict of those entries.
        batch_size: The rows per call, when `data` is an array. An iterable's batches keep their size.
        progress: Whether to show a progress bar on stderr.

    Returns:
        NumPy arrays over all rows, in the order that `data` gave them. For arrays, the encoder's output.
        For tuple batches, `(output, *others)`. For dict batches, the other entries with `"concept_logits"`,
        and `"context"` if the encoder returns one; or with the entries of its dict.
        Batches that are sharded over devices give JAX arrays that are sharded in the same way.

    Example:
        >>> loader = [(np.ones((2, 3)), np.array([0, 1])), (np.ones((1, 3)), np.array([1]))]
        >>> logits, labels = encode(lambda x: 2 * x, loader, progress=False)
        >>> logits.shape, labels
        ((3, 3), array([0, 1, 1]))
    """
    model = callables.as_pytree(encoder, variables)
    results, size = [], 0
    snapshots: dict[str, Callable[[PyTree], PyTree]] = {}
    for batch in tqdm(_batches(data, batch_size), desc="Encoding", unit="batch", disable=not progress):
        inputs, others = _split(batch, input_key)
        if not (rows := _count_rows(inputs, others)):
            continue
        size = rows if _is_sharded(inputs) else max(size, rows)
        inputs = _pad(inputs, size)
        if (shapes := str(jax.tree.map(jax.typeof, inputs))) not in snapshots:
            snapshots[shapes] = callables.snapshot(model, inputs)
        results.append((_unpad(_apply(snapshots[shapes], inputs), size, rows), others))
    if not results:
        raise ValueError("data holds no rows. A generator can be read only once: make a new one.")
    return _join(*jax.tree.map(_concatenate, *results))


@jax.jit
def _apply(encoder: Callable[[PyTree], PyTree], inputs: PyTree) -> PyTree:
    return encoder(inputs)


def _is_sharded(arrays: PyTree) -> bool:
    leaves = jax.tree.leaves(arrays)
    return any(isinstance(leaf, jax.Array) and not leaf.is_fully_replicated for leaf in leaves)


def _concatenate(*parts: Any) -> Any:
    """Sharded batches stay on their devices, which exchange rows to keep them in order."""
    if not _is_sharded(parts):
        return np.concatenate(parts)
    return jax.jit(jnp.concatenate, out_shardings=parts[0].sharding)(parts)


def _batches(data: Any, batch_size: int) -> Iterable[Any]:
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}.")
    if isinstance(data, jax.Array) and len(data.devices()) > 1:
        data = np.asarray(data)  # Rows that are sharded over Explicit axes cannot be sliced.
    if hasattr(data, "shape"):
        return _Slices(data, batch_size)
    if isinstance(data, Mapping | str) or not isinstance(data, Iterable):
        raise ValueError(f"data must be an array or an iterable of batches, got {type(data).__name__}.")
    if isinstance(data, tuple) and len({getattr(entry, "ndim", None) for entry in data}) > 1:
        raise ValueError("data looks like (inputs, concepts, labels). Pass the inputs alone, or batches.")
    return data


class _Slices:
    """An array's batches, each read only when it is reached."""

    def __init__(self, array: Any, size: int) -> None:
        self.array, self.starts = array, range(0, len(array), size)

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[Any]:
        return (self.array[start : start + self.starts.step] for start in self.starts)


def _split(batch: Any, input_key: str | Sequence[str]) -> tuple[PyTree, Others]:
    """A batch's inputs, and its other entries."""
    if isinstance(batch, tuple | list):
        return _to_numpy(batch[0]), tuple(map(_to_numpy, batch[1:]))
    if not isinstance(batch, Mapping):
        return _to_numpy(batch), None
    names = [input_key] if isinstance(input_key, str) else input_key
    if not names or not set(names) <= set(batch):
        raise ValueError(f"input_key must name the entry that holds the inputs, one of {list(batch)}.")
    others = _to_numpy(batch)
    inputs = {name: others.pop(name) for name in names}
    return inputs[input_key] if isinstance(input_key, str) else inputs, others


def _join(output: PyTree, others: Others) -> PyTree:
    """Puts the encoder's output where the batches had their inputs."""
    if others is None:
        return output
    if isinstance(others, tuple):
        return output, *others
    if isinstance(output, Mapping):
        return others | dict(output)
    parts = output if isinstance(output, tuple) else (output,)
    return others | dict(zip(("concept_logits", "context"), parts, strict=False))


def _to_numpy(entry: Any) -> PyTree:
    """Copies an entry, since a loader may reuse its buffers. A list of names or numbers is one array."""
    if isinstance(entry, Mapping):
        return {name: _to_numpy(value) for name, value in entry.items()}
    if isinstance(entry, tuple | list) and entry and getattr(entry[0], "ndim", 0) > 0:
        return tuple(map(_to_numpy, entry))
    if isinstance(entry, jax.Array) and _is_sharded(entry):
        return entry
    return np.asarray(entry.detach() if hasattr(entry, "detach") else entry).copy()


def _count_rows(inputs: PyTree, others: Others) -> int:
    if any(array.dtype.kind in "OSU" for array in jax.tree.leaves(inputs)):
        raise ValueError("data: the inputs must be numbers. Tokenise texts and load images in the loader.")
    shapes = [array.shape for array in jax.tree.leaves((inputs, others))]
    if () in shapes or len({shape[0] for shape in shapes}) != 1:
        raise ValueError(
            f"data must yield batches whose entries share a first axis, got shapes {shapes}. "
            "If it yields single examples, wrap it in a data loader."
        )
    return shapes[0][0]


def _pad(inputs: PyTree, size: int) -> PyTree:
    """Repeats the rows of a short batch up to `size`, so that it runs without recompiling."""
    return jax.tree.map(lambda x: x if len(x) == size else np.resize(x, (size, *x.shape[1:])), inputs)


def _unpad(outputs: PyTree, size: int, rows: int) -> PyTree:
    for output in jax.tree.leaves(outputs):
        if output.shape[:1] != (size,):
            raise ValueError(
                f"encoder must return one row per input, but gave shape {output.shape} for {size} inputs. "
                "Wrap a function of one example in jax.vmap."
            )
    return jax.tree.map(lambda output: output if _is_sharded(output) else np.array(output)[:rows], outputs)
