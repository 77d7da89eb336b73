"""Trains four seeds at once, and asks which failures recur in all of them and when each appears.

Training, discovery and tracking are one compiled program: `scan` over steps, inside `vmap` over seeds.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import cbslice_jax as cb

NAMES = ("beak", "water", "dark", "small")
SEEDS, STEPS = 4, 150
OPTIMIZER = optax.adam(0.05)
HEAD = cb.LinearHead(np.float32([[6], [0], [0], [0]]), np.float32([-3]), inputs="probs")


class Split(NamedTuple):
    features: Any
    concepts: Any
    labels: Any


def birds(seed: int, shortcut: float, rows: int = 2048) -> Split:
    """The label is `beak`, which is faint in the features. `water` is clear, and follows it this often."""
    rng = np.random.default_rng(seed)
    concepts = rng.random((rows, 4)) < 0.5
    concepts[:, 1] = concepts[:, 0] ^ (rng.random(rows) > shortcut)
    features = 2 * concepts - 1 + rng.normal(size=(rows, 4)) * [0.7, 0.2, 0.2, 0.2]
    return Split(np.float32(features), np.float32(concepts), np.int32(concepts[:, 0]))


def train_and_discover(key: jax.Array, training: Split, validation: Split) -> tuple[cb.Slices, cb.Counts]:
    """The last model's slices, and their rows and errors after every step."""
    start_key, batches_key, discover_key = jax.random.split(key, 3)

    def loss(weights: jax.Array, batch: jax.Array) -> jax.Array:
        logits = training.features[batch] @ weights
        return optax.sigmoid_binary_cross_entropy(logits, training.concepts[batch]).mean()

    def step(carry: tuple, batch: jax.Array) -> tuple[tuple, jax.Array]:
        weights, state = carry
        updates, state = OPTIMIZER.update(jax.grad(loss)(weights, batch), state)
        predictions = cb.class_logits(HEAD, validation.features @ weights).argmax(1)
        return (optax.apply_updates(weights, updates), state), predictions

    # Each encoder starts out reading every concept from its own feature, as a pretrained one might.
    start = jnp.eye(4) + 0.1 * jax.random.normal(start_key, (4, 4))
    batches = jax.random.randint(batches_key, (STEPS, 128), 0, len(training.labels))
    (weights, _), history = jax.lax.scan(step, (start, OPTIMIZER.init(start)), batches)
    slices = cb.discover(discover_key, HEAD, validation.features @ weights, *validation[1:])
    return slices, jax.vmap(cb.track, (None, 0, None, None))(slices, history, *validation[1:])


def recurring(slices: cb.Slices, counts: cb.Counts) -> list[dict[str, Any]]:
    """The first seed's confirmed rules that every seed confirms, in other words if need be."""
    covered, found = np.float32(slices.covered), []
    for rank in np.flatnonzero(slices.confirmed[0] & ~slices.rules.is_empty[0]):
        shared = covered[0, :, rank] @ covered
        jaccard = shared / (covered[0, :, rank].sum() + covered.sum(1) - shared) * slices.confirmed
        if jaccard.max(1).min() < 0.8:
            continue
        twins = np.arange(SEEDS), jaccard.argmax(1)
        errors = counts.errors[twins[0], :, twins[1]]
        rule = jax.tree.map(lambda each: each[0], slices.rules).at(rank)
        words = [f"label is {rule.label[0]}"] if rule.label[0] >= 0 else []
        words += [NAMES[concept] if holds else f"not {NAMES[concept]}" for concept, holds in rule.terms()]
        found.append(
            {
                "rule": " and ".join(words),
                "causes": {cb.Cause(cause).name for cause in slices.cause[twins]},
                # A failure has appeared once it is halfway from its first errors to its last.
                "appears": (2 * errors >= errors[:, :1] + errors[:, -1:]).argmax(1).tolist(),
            }
        )
    return found


def main() -> list[dict[str, Any]]:
    keys = jax.random.split(jax.random.key(0), SEEDS)
    run = jax.jit(jax.vmap(train_and_discover, (0, None, None)))
    found = recurring(*jax.device_get(run(keys, birds(0, shortcut=0.97), birds(1, shortcut=0.8))))
    for each in found:
        print(f"{each['rule']}: caused by {', '.join(each['causes'])}, from steps {each['appears']}")
    return found


if __name__ == "__main__":
    main()
