import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy.special import expit
from scipy.stats import norm

import cbslice_jax as cb
from cbslice_jax._core.support import blocks
from cbslice_jax._core.support.blocks import map_rows
from tests.fixtures.planted import brute_force_change

CONSUME = {"logits": lambda h: h, "probs": expit, "hard": lambda h: 1.0 * (h > 0)}
seeded = settings(max_examples=12, deadline=None, derandomize=True)


def draw(seed, scale, *shape):
    return np.random.default_rng(seed).uniform(-scale, scale, shape).astype(np.float32)


@pytest.mark.parametrize("inputs", CONSUME)
@pytest.mark.parametrize("outputs", [1, 20])
@seeded
@given(st.integers(0, 999), st.sampled_from([2, 200]), st.sampled_from([1, 30, 50]))
def test_linear_fast_paths_match_brute_force(inputs, outputs, seed, logit_scale, weight_scale):
    logits, weight = draw(seed, logit_scale, 6, 5), draw(seed + 1, weight_scale, 5, outputs)
    bias, off, on = draw(seed + 2, 1, outputs), draw(seed + 3, 6, 5) - 5, draw(seed + 4, 6, 5) + 5

    def class_logits(row):
        z = CONSUME[inputs](row) @ weight + bias
        return np.r_[0, z] if outputs == 1 else z

    found = cb.ectp(cb.LinearHead(weight, bias, inputs=inputs, off=off, on=on), logits)
    np.testing.assert_allclose(found, brute_force_change(class_logits, logits, off, on), rtol=2e-3, atol=2e-3)


@seeded
@given(st.integers(0, 999), st.sampled_from([3, 200]))
def test_ecsa_matches_brute_force(seed, scale):
    logits, means, variances = (
        draw(seed, scale, 6, 4),
        draw(seed + 1, scale, 3, 4),
        draw(seed + 2, 1, 3, 4) + 1.1,
    )
    variances *= scale
    log_weights = np.log(np.float32([0.5, 0.3, 0.2]))
    expected = brute_force_change(
        lambda row: log_weights + norm.logpdf(row, means, variances**0.5).sum(1), logits
    )
    found = cb.ecsa(cb.Mixture(log_weights, means, variances), logits)
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=2e-3)


def test_blocks_with_a_remainder_give_the_same_values_and_gradients():
    rows = draw(0, 1, 23, 3)

    def total(rows, block):
        return (blocks.map_rows(jnp.sin, rows, block=block) * jnp.arange(23)[:, None]).sum()

    for whole, parts in zip(*(jax.value_and_grad(total)(rows, block) for block in (23, 5)), strict=True):
        np.testing.assert_allclose(parts, whole, rtol=1e-5)
    counted = blocks.sum_blocks(lambda some, counts: counts @ some, rows, count=22, block=5)
    np.testing.assert_allclose(counted, rows[:22].sum(0), rtol=1e-5)


def test_a_callable_head_never_holds_rows_by_concepts_by_concepts():
    rows, concepts = 20_000, 100
    head = cb.Head(lambda values: jnp.tanh(values).reshape(4, -1).sum(1), inputs="logits")
    compiled = jax.jit(cb.ectp).lower(head, jax.ShapeDtypeStruct((rows, concepts), jnp.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * rows * concepts * concepts / 20


def test_context_reaches_the_head_row_by_row():
    logits, weights = draw(0, 3, 4, 3), draw(1, 2, 4, 3, 2)
    head = cb.Head(lambda values, context: values @ context["weight"], inputs="probs")
    expected = [
        brute_force_change(lambda h, w=w: expit(h) @ w, row[None])[0]
        for row, w in zip(logits, weights, strict=True)
    ]
    np.testing.assert_allclose(cb.ectp(head, logits, {"weight": weights}), expected, atol=1e-5)


def test_weights_in_a_closure_are_never_stale():
    logits, model = draw(0, 3, 4, 3), {}
    head = cb.Head(lambda values: values @ model["weight"], inputs="probs")
    for seed in (1, 2):
        model["weight"] = jnp.asarray(draw(seed, 2, 3, 2))
        expected = cb.ectp(cb.LinearHead(model["weight"], inputs="probs"), logits)
        np.testing.assert_allclose(cb.ectp(head, logits), expected, atol=1e-6)


def test_infinite_logits_count_as_certain():
    head = cb.LinearHead(draw(0, 2, 2, 3), inputs="probs")
    found = cb.ectp(head, np.float32([[np.inf, 0.3], [-np.inf, 0.3]]))
    np.testing.assert_allclose(found, cb.ectp(head, np.float32([[99, 0.3], [-99, 0.3]])), atol=1e-6)


def test_a_class_masked_with_minus_infinity_is_as_good_as_absent():
    logits, weight = draw(0, 3, 4, 3), draw(1, 2, 3, 4)
    masked = cb.LinearHead(weight, np.float32([0, 0, 0, -np.inf]), inputs="probs")
    expected = cb.ectp(cb.LinearHead(weight[:, :3], inputs="probs"), logits)
    np.testing.assert_allclose(cb.ectp(masked, logits), expected, atol=1e-6)


def test_scores_are_differentiable():
    with jax.enable_x64():
        logits, weight = np.float64(draw(0, 2, 4, 3)), np.float64(draw(1, 0.2, 3, 3))
        mixture = cb.Mixture(jnp.zeros(3), jnp.asarray(weight), jnp.full((3, 3), 30.0))

        def scores(logits, weight, mixture):
            members = cb.membership(mixture.posterior(logits))
            ranks = cb.informativeness(members, logits, jnp.array([0, 1, 1, 2]), 3)
            return cb.ectp(cb.LinearHead(weight, inputs="logits"), logits), cb.ecsa(mixture, logits), ranks

        check_grads(jax.jit(scores), (logits, weight, mixture), 1, modes=["rev"], eps=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cb.LinearHead(np.ones((3, 2)), inputs="prob"), "`inputs`"),
        (lambda: cb.ectp(cb.LinearHead(np.ones((2, 3)), inputs="hard"), np.ones((5, 3))), "transpose"),
        (
            lambda: cb.ectp(cb.LinearHead(np.ones((3, 2)), np.ones(3), inputs="hard"), np.ones((5, 3))),
            "`bias`",
        ),
        (lambda: cb.ectp(cb.Head(jnp.sum, inputs="hard", on=np.ones(2)), np.ones((5, 3))), "`on`"),
        (lambda: cb.ectp(cb.Head(jnp.diag, inputs="hard"), np.ones((5, 3))), "one row"),
        (lambda: cb.ectp(cb.Head(jnp.add, inputs="hard"), np.ones((5, 3)), np.ones((4, 3))), "`context`"),
        (lambda: cb.ectp(jnp.sum, np.ones((5, 3))), "wrap your model"),
        (
            lambda: cb.ecsa(cb.Mixture(np.ones(2), np.ones((2, 4)), np.ones((2, 4))), np.ones((5, 3))),
            "rows, 4",
        ),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("block", [1, 3, 4, 9])
def test_blocks_of_rows_change_neither_values_nor_gradients(block, x64):
    rows = np.linspace(-2, 2, 20).reshape(10, 2)

    def blocked(rows):
        return map_rows(lambda row: jnp.sin(row).prod(), rows, block=block)

    with jax.enable_x64(x64):
        values, gradient = jax.jit(lambda rows: (blocked(rows), jax.grad(lambda x: blocked(x).sum())(rows)))(
            rows
        )
    np.testing.assert_allclose(values, np.sin(rows).prod(1), atol=1e-6)
    np.testing.assert_allclose(gradient, np.cos(rows) * np.sin(rows[:, ::-1]), atol=1e-6)
