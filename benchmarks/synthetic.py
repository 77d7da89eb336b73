"""A model's outputs at any size."""

from typing import Any

import numpy as np

import cbslice_jax as cb

CHUNK = 10_000


def outputs(rows: int, concepts: int, classes: int, seed: int = 0) -> dict[str, Any]:
    """Arguments for `audit`. A tenth of the rows fail, and 15% of the classes fail far more than the rest."""
    traits = np.float32(np.random.default_rng(0).random((classes, concepts)) < 0.25)
    rng = np.random.default_rng(seed + 1)
    labels = rng.integers(classes, size=rows)
    fails = rng.random(rows) < np.where(labels < 0.15 * classes, 0.383, 0.05)
    seen_as = np.where(fails, (labels + rng.integers(1, 4, size=rows)) % classes, labels)
    logits = np.empty((rows, concepts), np.float32)
    for start in range(0, rows, CHUNK):
        signs = 2 * traits[seen_as[start : start + CHUNK]] - 1
        logits[start : start + CHUNK] = 4 * signs + 1.5 * rng.standard_normal(signs.shape, np.float32)
    head = cb.LinearHead(2 * traits.T, -traits.sum(1), inputs="probs")
    return {"head": head, "concept_logits": logits, "concepts": traits[labels], "labels": labels}
