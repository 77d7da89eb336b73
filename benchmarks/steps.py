"""ECTP, ECSA and EM on random inputs."""

import warnings
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jaxtyping import Array, Float
from sklearn.mixture import GaussianMixture

import cbslice_jax as cb
from benchmarks import baseline
from benchmarks.timing import Comparison, measure
from cbslice_jax._core.heads.base import BaseHead

ROWS = 8192
BATCHES = (4, 16, 64, 256, 1024)
rng = np.random.default_rng(0)


def normal(scale: float, *shape: int) -> Float[np.ndarray, "..."]:
    return rng.normal(0, scale, shape).astype(np.float32)


def layer(
    inputs: int, outputs: int
) -> tuple[Float[np.ndarray, "inputs outputs"], Float[np.ndarray, " outputs"]]:
    return normal(inputs**-0.5, inputs, outputs), normal(1, outputs)


def compare_change(
    work: str, ours: Callable[[Array], Array], theirs: baseline.Scores, concepts: int
) -> Comparison:
    logits = normal(4, ROWS, concepts)
    tensor, array = torch.tensor(logits), jnp.asarray(logits)
    batch = min(
        BATCHES,
        key=lambda size: (
            measure(lambda: baseline.expected_change(theirs, tensor[:1024], size), repeats=1).best
        ),
    )
    peer, own = (
        measure(lambda: baseline.expected_change(theirs, tensor, batch), repeats=3),
        measure(lambda: ours(array), budget=5),
    )
    np.testing.assert_allclose(own.result, peer.result, rtol=1e-3, atol=1e-3)
    return Comparison(work, f"PyTorch, batch {batch}", peer.best, own.best, own.first)


def compare_ectp(work: str, head: BaseHead, network: baseline.Scores, concepts: int) -> Comparison:
    head = jax.device_put(head)
    return compare_change(
        work, lambda logits: cb.ectp(head, logits), baseline.make_head(network, head.inputs), concepts
    )


def ectp() -> Iterator[Comparison]:
    for inputs in ("logits", "hard"):
        for concepts in (112, 312):
            weights, work = layer(concepts, 200), f"ECTP, linear on {inputs}, {concepts} × 200"
            yield compare_ectp(
                work, cb.LinearHead(*weights, inputs=inputs), baseline.linear(*weights), concepts
            )
    weights = layer(116, 1)
    yield compare_ectp(
        "ECTP, one logit, 116 concepts",
        cb.LinearHead(*weights, inputs="logits"),
        baseline.linear(*weights),
        116,
    )

    hidden, output = layer(112, 256), layer(256, 200)
    first, second = baseline.linear(*hidden), baseline.linear(*output)
    heads = {
        "MLP head, 112 × 256 × 200": cb.MLPHead(*hidden, *output, inputs="probs"),
        "the same as any callable": (
            cb.Head(lambda x: jax.nn.relu(x @ hidden[0] + hidden[1]) @ output[0] + output[1], inputs="probs")
        ),
    }
    for name, (head) in heads.items():
        yield compare_ectp(f"ECTP, {name}", head, lambda values: second(first(values).relu()), 112)


def ecsa() -> Iterator[Comparison]:
    logits, means, variances = normal(1, 20), normal(2, 20, 32), 16 * np.exp(normal(0.3, 20, 32))
    mixture = cb.Mixture(jnp.log(jax.nn.softmax(logits) + 1e-4), jnp.asarray(means), jnp.asarray(variances))
    theirs = baseline.Mixture(*map(torch.tensor, (logits, means, variances)))
    yield compare_change("ECSA, 32 concepts, 20 slices", lambda rows: cb.ecsa(mixture, rows), theirs, 32)


def em() -> Iterator[Comparison]:
    rows = normal(1, 32, 32)[rng.integers(32, size=100_000)] + normal(1, 100_000, 32)
    weights, ones = np.full(32, 1 / 32, np.float32), np.ones((32, 32), np.float32)
    start, array = cb.Mixture(np.log(weights), rows[:32], ones), jnp.asarray(rows)
    theirs = GaussianMixture(
        32,
        covariance_type="diag",
        max_iter=20,
        tol=0,
        weights_init=weights,
        means_init=rows[:32],
        precisions_init=ones,
    )
    with warnings.catch_warnings(action="ignore"):
        peer = measure(lambda: theirs.fit(rows), repeats=3)
    own = measure(lambda: cb.em(start, array, steps=20))
    np.testing.assert_allclose(own.result.means, theirs.means_, atol=1e-2)
    yield Comparison(
        "EM, 20 iterations, 100,000 × 32, 32 components", "scikit-learn", peer.best, own.best, own.first
    )
