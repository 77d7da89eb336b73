"""Pads rows on the host to a few sizes, so that compiled programs are reused."""

import jax
import numpy as np

# Beyond the last size, the work outweighs compilation and a padded copy would cost memory.
PADDED_SIZES = (512, 2048, 4096, 8192, 16384, 32768, 65536, 131072)


def padded_size(rows: int) -> int:
    return next((size for size in PADDED_SIZES if size >= rows), rows)


def pad_rows[T](tree: T, rows: int) -> T:
    """Repeats the last row up to `rows`."""

    def pad(leaf: np.ndarray) -> np.ndarray:
        return leaf if len(leaf) == rows else np.asarray(leaf)[np.minimum(np.arange(rows), len(leaf) - 1)]

    return jax.tree.map(pad, tree)
