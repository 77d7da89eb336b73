import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, log_softmax, softmax

import cbslice_jax as cb
from tests.fixtures.planted import ON, brute_force_change

GROUPS = np.array([4, -1, 4, 0, 0, 4, -1])
seeded = settings(max_examples=5, deadline=None, derandomize=True)


def consumed(row, inputs):
    values = {"logits": row, "probs": expit(row), "hard": 1.0 * (row > 0)}[inputs].copy()
    for own in (GROUPS == 0, GROUPS == 4):
        values[own] = {"logits": row[own], "probs": softmax(row[own]), "hard": row[own] == row[own].max()}[
            inputs
        ]
    return values


def brute_force(distribution, logits):
    change = brute_force_change(distribution, logits)
    for row, concept in np.argwhere(np.broadcast_to(GROUPS >= 0, logits.shape)):
        own, before = GROUPS[concept] == GROUPS, np.float64(logits[row])
        after = log_softmax(distribution(np.where(np.arange(7) == concept, ON, np.where(own, -ON, before))))
        divergence = np.exp(after) @ (after - np.maximum(log_softmax(distribution(before)), np.log(1e-6)))
        change[row, concept] = consumed(before, "probs")[concept] * max(divergence, 0)
    return change


@pytest.mark.parametrize("inputs", ["logits", "probs", "hard"])
@pytest.mark.parametrize("kind", ["linear", "mlp", "callable"])
@seeded
@given(st.integers(0, 999))
def test_ectp_over_groups_matches_brute_force(inputs, kind, seed):
    rng = np.random.default_rng(seed)
    logits, first, second = (
        np.float32(rng.normal(0, scale, shape))
        for scale, shape in ((3, (4, 7)), (1, (7, 20)), (0.3, (20, 3)))
    )
    settings = {"inputs": inputs, "concept_groups": GROUPS}
    head = {
        "linear": lambda: cb.LinearHead(first, **settings),
        "mlp": lambda: cb.MLPHead(first, None, second, None, **settings),
        "callable": lambda: cb.Head(jax.tree_util.Partial(two_layers, first, second), **settings),
    }[kind]()

    def distribution(row):
        hidden = consumed(row, inputs) @ first
        return hidden if kind == "linear" else hidden.clip(0) @ second

    np.testing.assert_allclose(cb.ectp(head, logits), brute_force(distribution, logits), rtol=2e-3, atol=2e-4)


def two_layers(first, second, values):
    return jnp.maximum(values @ first, 0) @ second


def test_ecsa_over_groups_matches_brute_force():
    rng = np.random.default_rng(0)
    logits, means = np.float32(rng.normal(0, 3, (2, 3, 7)))
    mixture = cb.Mixture(np.zeros(3, np.float32), means, np.full((3, 7), 40, np.float32))
    expected = brute_force(lambda row: -((row - means) ** 2).sum(1) / 80, logits)
    np.testing.assert_allclose(
        cb.ecsa(mixture, logits, concept_groups=GROUPS), expected, rtol=2e-3, atol=1e-4
    )


@seeded
@given(st.integers(0, 999))
def test_ectp_of_scores_uses_percentiles_and_ignores_their_scale(seed):
    rng = np.random.default_rng(seed)
    scores, weight, scale, offset = (
        rng.normal(size=(50, 3)),
        rng.normal(size=(3, 4)),
        rng.uniform(0.01, 9, 3),
        rng.normal(size=3),
    )
    low, high = np.percentile(scores, [5, 95], axis=0)
    unit = (high - low) / (2 * np.log(19))
    logits = (scores - (low + high) / 2) / unit
    expected = brute_force_change(
        lambda row: (row * unit + (low + high) / 2) @ weight, logits, -np.log(19), np.log(19)
    )
    head = cb.LinearHead(weight / scale[:, None], -(offset / scale) @ weight, inputs="scores")
    np.testing.assert_allclose(
        cb.ectp(head, np.float32(scores * scale + offset)), expected, rtol=5e-3, atol=5e-4
    )


@pytest.mark.parametrize(
    ("groups", "message"),
    [([0, 0, 1], "one concept"), ([0, 0], "each of 3"), ([0.5, 0.5, -1], "group number")],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=message):
        cb.ectp(cb.LinearHead(np.ones((3, 2)), inputs="probs", concept_groups=groups), np.ones((2, 3)))
