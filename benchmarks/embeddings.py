"""An audit of a classifier's embeddings, beside Domino's mixture on the same rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy.special import softmax

import cbslice_jax as cb
from benchmarks.timing import Comparison, measure
from experiments.baselines import domino

SIZES, WIDTH, CLASSES, KINDS = (10_000, 100_000), 768, 10, 40
COMPONENTS, GAMMA = 25, 10


def classifier(rows: int) -> dict[str, Any]:
    """Each class has several kinds of row. A cause shifts 2% of the rows, and hides most of their class."""
    rng = np.random.default_rng(0)
    kinds, is_spoilt = rng.integers(KINDS, size=rows), rng.random(rows) < 0.02
    labels, centres = kinds % CLASSES, 0.15 * rng.standard_normal((KINDS + 1, WIDTH), np.float32)
    embeddings = centres[kinds] + rng.standard_normal((rows, WIDTH), np.float32)
    embeddings[is_spoilt] += 2 * centres[KINDS]
    scores = np.eye(CLASSES)[labels] * np.where(is_spoilt, 1, 3)[:, None] + rng.normal(size=(rows, CLASSES))
    return {"labels": labels, "probabilities": softmax(scores, axis=1), "embeddings": embeddings}


def embeddings() -> Iterator[Comparison]:
    for rows in SIZES:
        data = classifier(rows)
        arguments = data["embeddings"], np.eye(CLASSES)[data["labels"]], data["probabilities"]
        peer = measure(partial(domino.fit, *arguments, COMPONENTS, GAMMA, seed=0), repeats=0)
        own = measure(partial(cb.audit, jax.random.key(0), **data))
        assert own.result.to_dict()["slices"][0]["confirmed"]
        work = f"`audit`, embeddings of {rows:,} × {WIDTH}"
        yield Comparison(work, f"Domino, {COMPONENTS} components", peer.best, own.best, own.first)
