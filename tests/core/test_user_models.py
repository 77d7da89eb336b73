"""The model that is audited is the one that the user passed."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx
from jax import lax

import cbslice_jax as cb
from cbslice_jax._core.mixture.training import Parameters, Training
from cbslice_jax.models.cbm import ReluClassifier

KEY = jax.random.key(0)
ROWS = np.random.default_rng(0).normal(0, 3, (16, 4)).astype(np.float32)
LABELS = np.arange(16) % 3
jitted_class_logits = jax.jit(cb.class_logits)


def signed_product(values, weight, *args, **kwargs):
    return lax.dot_general(values, jnp.sign(weight), *args, **kwargs)


def layer_and_head(api, **options):
    if api == "nnx":
        layer = nnx.Linear(4, 3, rngs=nnx.Rngs(0), **options)
        return layer, cb.Head(layer, inputs="logits")
    layer = linen.Dense(3, **options)
    variables = {"params": {"kernel": ROWS[:4, :3] / 10, "bias": np.ones(3, np.float32)}}
    return layer.bind(variables), cb.Head(layer, variables, inputs="logits")


@pytest.mark.parametrize(
    ("api", "options"),
    [
        ("nnx", {"dot_general": signed_product}),
        ("nnx", {"dtype": jnp.bfloat16}),
        ("nnx", {"preferred_element_type": jnp.float16}),
        ("nnx", {"precision": "bfloat16"}),
        ("nnx", {"promote_dtype": lambda arrays, dtype: [jnp.round(each) for each in arrays]}),
        ("linen", {"dot_general": signed_product}),
        ("linen", {"dot_general_cls": lambda: signed_product}),
        ("linen", {"dtype": jnp.bfloat16}),
        ("linen", {"promote_dtype": lambda *arrays, dtype: [jnp.round(each) for each in arrays]}),
    ],
)
def test_a_layer_with_its_own_arithmetic_is_run(api, options):
    layer, head = layer_and_head(api, **options)
    assert isinstance(head.prepared(ROWS, None), cb.Head)
    # A compiled program may skip the last rounding to a narrow type.
    np.testing.assert_allclose(cb.class_logits(head, ROWS), np.float32(layer(ROWS)), rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("api", ["nnx", "linen"])
@pytest.mark.parametrize("options", [{}, {"use_bias": False}, {"dtype": "float32", "precision": "highest"}])
def test_a_plain_layer_takes_the_fast_path(api, options):
    layer, head = layer_and_head(api, **options)
    assert isinstance(head.prepared(ROWS, None), cb.LinearHead)
    np.testing.assert_allclose(cb.class_logits(head, ROWS), layer(ROWS), atol=1e-5)


def test_only_a_layer_with_the_default_product_is_refitted():
    _, rounding = layer_and_head("nnx", dtype=jnp.bfloat16)
    assert isinstance(cb.refit_head(rounding, ROWS, LABELS, steps=1, optimizer=optax.sgd(0.1)), cb.LinearHead)
    with pytest.raises(ValueError, match="can be refitted"):
        cb.refit_head(layer_and_head("nnx", dot_general=signed_product)[1], ROWS, LABELS)


def test_a_changed_relu_classifier_is_run():
    class Doubled(ReluClassifier):
        def __call__(self, concepts):
            return 2 * super().__call__(concepts)

    quantised = ReluClassifier(4, 5, 3, nnx.Rngs(0))
    quantised.output.dot_general = signed_product
    for model in (Doubled(4, 5, 3, nnx.Rngs(0)), quantised):
        found = cb.class_logits(cb.Head(model, inputs="logits"), ROWS)
        np.testing.assert_allclose(found, model(ROWS), atol=1e-5)


class Masked(linen.Module):
    mask: np.ndarray

    def __call__(self, values):
        return values * jnp.broadcast_to(self.mask, values.shape)


@dataclasses.dataclass
class MaskedFunction:
    mask: np.ndarray

    def __call__(self, values):
        return values * jnp.broadcast_to(self.mask, values.shape)


@pytest.mark.parametrize(("kind", "variables"), [(Masked, {}), (MaskedFunction, None)])
def test_models_that_differ_in_an_array_field(kind, variables):
    for mask in (np.ones(4, np.float32), np.arange(4, dtype=np.float32)):
        model = kind(mask)
        head = cb.Head(model, variables, inputs="logits")
        np.testing.assert_allclose(jitted_class_logits(head, ROWS), ROWS * mask)
        np.testing.assert_allclose(cb.class_logits(head, ROWS), ROWS * mask)
        np.testing.assert_allclose(cb.encode(model, ROWS, variables=variables, progress=False), ROWS * mask)


class Graph(nnx.Module, pytree=False):
    def __init__(self, scale):
        rngs = nnx.Rngs(0)
        self.layers = [nnx.Linear(4, 3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)]
        self.scale = np.full(3, scale, np.float32)

    def __call__(self, values):
        outputs = self.layers[1](self.layers[0](values))
        return outputs * jnp.broadcast_to(self.scale, outputs.shape)


@pytest.mark.parametrize("wrap", [lambda graph: graph, nnx.Sequential, lambda graph: graph.__call__])
def test_an_nnx_module_that_is_no_pytree_follows_its_weights(wrap):
    for scale in (1, 2):
        graph = Graph(scale)
        model = wrap(graph)
        head = cb.Head(model, inputs="logits")
        for _ in range(2):
            graph.layers[0].bias[...] += 1
            expected = scale * graph.layers[0](ROWS)
            np.testing.assert_allclose(cb.class_logits(head, ROWS), expected, atol=1e-5)
            np.testing.assert_allclose(jitted_class_logits(head, ROWS), expected, atol=1e-5)
            np.testing.assert_allclose(cb.encode(model, ROWS, progress=False), expected, atol=1e-5)
        assert not graph.layers[1].deterministic


# Synchronised at every step, lookahead is its inner optimiser with shorter steps.
HALVED = optax.lookahead(optax.sgd(0.02), sync_period=1, slow_step_size=0.5)


def test_refit_head_takes_lookahead_and_returns_the_slow_weights():
    head = cb.LinearHead(ROWS[:4, :3], inputs="logits")

    def refitted(optimizer, steps):
        return cb.refit_head(head, ROWS, LABELS, steps=steps, optimizer=optimizer).weight

    np.testing.assert_allclose(refitted(HALVED, 4), refitted(optax.sgd(0.01), 4), atol=1e-5)
    unsynchronised = optax.chain(optax.clip(1), optax.lookahead(optax.sgd(0.02), 5, 0.5))
    np.testing.assert_array_equal(refitted(unsynchronised, 4), head.weight)


def test_the_mixture_is_trained_with_lookahead():
    def objective(parameters, batch, counted):
        total = ((parameters.means - batch.mean(0, keepdims=True)) ** 2).sum()
        return cb.Losses(total, total, {})

    def means(optimizer):
        start = Parameters(jnp.zeros(2), jnp.zeros((2, 4)), jnp.zeros((2, 4)), {})
        training = Training(auxiliary=(), optimizer=optimizer)
        return training(KEY, start, objective, jnp.asarray(ROWS), jnp.int32(16), optimizer)[0].means

    np.testing.assert_allclose(means(HALVED), means(optax.sgd(0.01)), atol=1e-5)
