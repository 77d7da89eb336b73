"""Reads a table's metadata columns."""

from pathlib import Path
from typing import Any

import numpy as np

from cbslice_jax.io.cells import Column


def metadata_values(path: Path, batches: list[Column]) -> Any:
    """One column of the table at `path`, as `audit` takes it."""
    return np.array([entry for batch in batches for entry in batch.entries()], object)
