from typing import NamedTuple

import numpy as np
import pytest


class Task(NamedTuple):
    inputs: np.ndarray
    concepts: np.ndarray
    labels: np.ndarray


@pytest.fixture(scope="package")
def task():
    """Four noisy features, one per concept. The label counts the first two concepts."""
    rng = np.random.default_rng(0)
    concepts = rng.integers(0, 2, (500, 4)).astype(np.float32)
    inputs = (2 * concepts - 1 + 0.6 * rng.normal(size=concepts.shape)).astype(np.float32)
    return Task(inputs, concepts, concepts[:, :2].sum(axis=1).astype(int))
