"""Pads rows on the host to a few sizes, so that compiled programs are reused."""

import math

import jax
import numpy as np

# Beyond the last size, the work outweighs compilation and a padded copy would cost memory.
PADDED_SIZES = (512, 2048, 4096, 8192, 16384, 32768, 65536, 131072)
ALIGNMENT = 64


def padded_size(rows: int) -> int:
    return next((size for size in PADDED_SIZES if size >= rows), rows)


def pad_rows[T](tree: T, rows: int) -> T:
    """Repeats the last row up to `rows`."""

    def pad(leaf: np.ndarray) -> np.ndarray:
        if len(leaf) == rows:
            return leaf
        leaf = np.asarray(leaf)
        padded = _aligned((rows, *leaf.shape[1:]), leaf.dtype)
        padded[: len(leaf)], padded[len(leaf) :] = leaf, leaf[-1]
        return padded

    return jax.tree.map(pad, tree)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that XLA can use on a CPU without copying it."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % ALIGNMENT)
