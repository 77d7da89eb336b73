"""Running an encoder over a data set, one batch at a time."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree
from tqdm.auto import tqdm

from cbslice_jax.core import callables


def encode(
    encoder: Callable[..., Any],
    data: Any,
    *,
    variables: PyTree | None = None,
    input_key: str | None = None,
    batch_size: int = 64,
    progress: bool = True,
) -> Any:
    """Runs an encoder over a data set, jitted and in inference mode, keeping its outputs and not the inputs.

    Args:
        encoder: Maps a batch of inputs to concept logits, or to `(logits, context)`: a function, an NNX
            module or a bound method of one, or a Linen module.
        data: An array of inputs (NumPy, memory-mapped, JAX or CPU PyTorch), or any iterable of batches.
            A batch is an array, a tuple or list `(inputs, *others)`, or a dict.
        variables: The variables of a Linen encoder.
        input_key: Which entry of a dict batch holds the inputs.
        batch_size: The rows per call, when `data` is an array. An iterable's batches keep their size.
        progress: Whether to show a progress bar on stderr.

    Returns:
        NumPy arrays over all rows, in the order that `data` gave them. For arrays, the encoder's output.
        For tuple batches, `(output, *others)`. For dict batches, the other entries with `"concept_logits"`,
        and `"context"` if the encoder returns one.

    Example:
        >>> loader = [(np.ones((2, 3)), np.array([0, 1])), (np.ones((1, 3)), np.array([1]))]
        >>> logits, labels = encode(lambda x: 2 * x, loader, progress=False)
        >>> logits.shape, labels
        ((3, 3), array([0, 1, 1]))
    """
    encoder = callables.as_pytree(encoder, variables)
    results, size = [], 0
    for batch in tqdm(_batches(data, batch_size), desc="Encoding", unit="batch", disable=not progress):
        inputs, assemble = _take_inputs(batch, input_key)
        rows = len(jax.tree.leaves(inputs)[0])
        if rows == 0:
            continue
        size = max(size, rows)
        inputs = _pad(inputs, size)
        if not results:
            encoder = callables.snapshot(encoder, inputs)
        results.append(assemble(_unpad(_apply(encoder, inputs), size, rows)))
    if not results:
        raise ValueError("data holds no rows. A generator can be read only once: make a new one.")
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


@jax.jit
def _apply(encoder: Callable[[PyTree], PyTree], inputs: PyTree) -> PyTree:
    return encoder(inputs)


def _batches(data: Any, batch_size: int) -> Iterable[Any]:
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}.")
    if isinstance(data, Mapping | str) or not (hasattr(data, "shape") or isinstance(data, Iterable)):
        raise ValueError(f"data must be an array or an iterable of batches, got {type(data).__name__}.")
    return _Slices(data, batch_size) if hasattr(data, "shape") else data


class _Slices:
    """An array's batches, each read only when it is reached."""

    def __init__(self, array: Any, size: int) -> None:
        self.array, self.starts = array, range(0, len(array), size)

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Any:
        return (self.array[start : start + self.starts.step] for start in self.starts)


def _take_inputs(batch: Any, input_key: str | None) -> tuple[PyTree, Callable[[PyTree], PyTree]]:
    """A batch's inputs, and a function that puts the encoder's output in their place."""
    if isinstance(batch, Mapping):
        if input_key not in batch:
            raise ValueError(f"input_key must name the entry that holds the inputs, one of {list(batch)}.")
        named = {name: _to_numpy(value) for name, value in batch.items()}
        return named.pop(input_key), lambda output: named | _name_output(output)
    if isinstance(batch, tuple | list):
        inputs, *others = map(_to_numpy, batch)
        return inputs, lambda output: (output, *others)
    return _to_numpy(batch), lambda output: output


def _name_output(output: PyTree) -> dict[str, PyTree]:
    parts = output if isinstance(output, tuple) else (output,)
    return dict(zip(("concept_logits", "context"), parts, strict=False))


def _to_numpy(entry: Any) -> PyTree:
    """Copies an entry, since a loader may reuse its buffers. A list of names or numbers is one array."""
    if isinstance(entry, Mapping):
        return {name: _to_numpy(value) for name, value in entry.items()}
    if isinstance(entry, tuple | list) and entry and np.ndim(entry[0]) > 0 and hasattr(entry[0], "shape"):
        return tuple(map(_to_numpy, entry))
    return np.asarray(entry.detach() if hasattr(entry, "detach") else entry).copy()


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
    return jax.tree.map(lambda output: np.asarray(output)[:rows], outputs)
