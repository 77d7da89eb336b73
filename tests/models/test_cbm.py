from functools import partial

import jax
import numpy as np
import optax
import pytest
from flax import nnx
from scipy.special import expit, log_softmax, logit

import cbslice_jax as cb
from cbslice_jax.models import CBM, MLP, ConceptEmbeddingModel, encode, train

KEY = jax.random.key(0)
ADAM = optax.adam(0.02)
QUICK_COMPILE = {"xla_backend_optimization_level": 0}


def build(kind, **options):
    rngs = nnx.Rngs(0)
    backbone = MLP(4, (8,), rngs=rngs)
    if kind == "embeddings":
        return ConceptEmbeddingModel(backbone, 4, 3, embedding_size=2, rngs=rngs, **options)
    return CBM(backbone, 4, 3, inputs=kind, rngs=rngs, **options)


@pytest.mark.parametrize(
    ("kind", "hidden", "scheme"),
    [
        ("logits", 8, "sequential"),
        pytest.param("probs", None, "independent", marks=pytest.mark.slow),
        ("hard", None, "joint"),
        ("embeddings", None, "joint"),
    ],
)
def test_trained_model_goes_through_discover_under_jit(task, kind, hidden, scheme):
    model = build(kind, hidden=hidden)
    train(KEY, model, *task, scheme=scheme, epochs=15, optimizer=ADAM)
    wrong = encode(model, task.inputs).argmax(axis=1) != task.labels
    assert 0.02 < wrong.mean() < 0.15  # The noise alone costs about 9%.

    encoded = encode(model.encoder, task.inputs)
    logits, context = encoded if kind == "embeddings" else (encoded, None)

    @partial(jax.jit, compiler_options=QUICK_COMPILE)
    def find(head, logits, context):
        config = cb.Config.paper(num_slices=3, epochs=5)
        return cb.discover(KEY, head, logits, task.concepts, task.labels, context=context, config=config)

    sliced = np.asarray(find(model.head, logits, context).assignment) >= 0
    np.testing.assert_array_equal(sliced, wrong)


def test_embedding_model_ectp_matches_brute_force(task):
    model = build("embeddings")
    train(KEY, model, *task, epochs=15, optimizer=ADAM)
    logits, embeddings = encode(model.encoder, task.inputs[:20])
    weight, bias = (
        np.float64(p[...]) for p in (model.classifier.readout.kernel, model.classifier.readout.bias)
    )

    def log_classes(row, pairs):
        mixed = [
            p * positive + (1 - p) * negative
            for p, (positive, negative) in zip(expit(row), pairs, strict=True)
        ]
        return log_softmax(np.concatenate(mixed) @ weight + bias)

    expected = np.zeros(logits.shape)
    for row, concept in np.ndindex(logits.shape):
        before = np.maximum(log_classes(np.float64(logits[row]), embeddings[row]), np.log(1e-6))
        prob = expit(np.float64(logits[row, concept]))
        for chance, value in ((1 - prob, logit(1e-6)), (prob, logit(1 - 1e-6))):
            after = log_classes(np.where(np.arange(4) == concept, value, logits[row]), embeddings[row])
            expected[row, concept] += chance * max(np.exp(after) @ (after - before), 0)

    assert expected.max() > 0.1
    actual = cb.ectp(model.head, logits, context=embeddings)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)
    with pytest.raises(ValueError, match="context=embeddings"):
        cb.ectp(model.head, logits)


@pytest.mark.parametrize(("hidden", "fast"), [(None, cb.LinearHead), (8, cb.MLPHead)])
def test_classifiers_take_fast_paths_that_agree_with_the_general_one(task, hidden, fast):
    model = build("probs", hidden=hidden)
    assert isinstance(model.head.prepared(task.inputs, None), fast)
    general = cb.Head(lambda values: model.classifier(values), inputs="probs")
    np.testing.assert_allclose(cb.ectp(model.head, task.inputs), cb.ectp(general, task.inputs), atol=1e-5)


def test_hard_values_are_exact_and_pass_gradients():
    model, logits = build("hard"), np.float32([-2, -0.1, 0.1, 3])
    assert model.bottleneck(logits).tolist() == [0, 0, 1, 1]
    gradient = jax.grad(lambda h: model.bottleneck(h).sum())(logits)
    np.testing.assert_allclose(gradient, expit(logits) * expit(-logits), rtol=1e-5)


def test_bad_settings_are_refused():
    rngs = nnx.Rngs(0)
    with pytest.raises(ValueError, match="inputs must be"):
        build("probabilities")
    with pytest.raises(ValueError, match="intervention_rate"):
        build("embeddings", intervention_rate=25)
    with pytest.raises(ValueError, match="num_features"):
        CBM(nnx.Sequential(jax.nn.relu), 4, 3, inputs="hard", rngs=rngs)
    with pytest.raises(ValueError, match="2 for a binary task"):
        CBM(MLP(4, (), rngs=rngs), 4, 1, inputs="hard", rngs=rngs)
