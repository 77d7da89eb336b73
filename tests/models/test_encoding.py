import functools
import subprocess
import sys

import jax
import numpy as np
import pytest
from flax import linen, nnx

import cbslice_jax as cb
from cbslice_jax.models import CBM, MLP

X = np.random.default_rng(0).normal(size=(10, 3)).astype(np.float32)
WEIGHT = np.arange(6, dtype=np.float32).reshape(3, 2) / 6
LABELS = np.arange(10)
SPLITS = [slice(0, 4), slice(4, 8), slice(8, 10)]


def project(x):
    return x @ WEIGHT


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


class NnxNetwork(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.norm, self.dropout = nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
        self.linear = nnx.Linear(3, 2, kernel_init=nnx.initializers.constant(WEIGHT), rngs=rngs)

    def __call__(self, x):
        return self.linear(self.dropout(self.norm(x)))


class LinenNetwork(linen.Module):
    @linen.compact
    def __call__(self, x, train=True):
        x = linen.Dropout(0.5, deterministic=not train)(linen.BatchNorm(use_running_average=not train)(x))
        return linen.Dense(2, kernel_init=linen.initializers.constant(WEIGHT))(x)


def user_model(kind):
    """A model, its variables, and a function that doubles its weights and returns the new variables."""
    if kind == "nnx":
        model = NnxNetwork()
        return model, None, lambda: model.linear.kernel.set_value(2 * model.linear.kernel[...])
    if kind == "linen":
        variables = LinenNetwork().init(jax.random.key(0), X, train=False)
        dense = {"Dense_0": jax.tree.map(lambda x: 2 * x, variables["params"]["Dense_0"])}
        return LinenNetwork(), variables, lambda: variables | {"params": variables["params"] | dense}
    closure = {"weight": WEIGHT}
    return lambda x: x @ closure["weight"], None, lambda: closure.update(weight=2 * WEIGHT)


@pytest.mark.parametrize("kind", ["nnx", "linen", "function"])
def test_encoder_runs_in_inference_mode_with_its_current_weights(kind):
    model, variables, double = user_model(kind)
    assert_close(cb.encode(model, X, variables=variables, batch_size=4), X @ WEIGHT)
    assert_close(cb.encode(model, X, variables=double(), batch_size=4), 2 * X @ WEIGHT)


@pytest.mark.parametrize("kind", ["nnx", "linen", "function"])
def test_head_runs_in_inference_mode_with_its_current_weights(kind):
    model, variables, double = user_model(kind)

    def check(variables, weight):
        actual = cb.ectp(cb.Head(model, variables=variables, inputs="probs"), X)
        assert_close(actual, cb.ectp(cb.LinearHead(weight, inputs="probs"), X))

    check(variables, WEIGHT)
    check(double(), 2 * WEIGHT)


class ScaledNorm(linen.BatchNorm):
    def __call__(self, x, factor=1.0):
        return factor * super().__call__(x)


class Awkward(linen.Module):
    train: bool = True

    @linen.compact
    def __call__(self, x):
        x = linen.Dropout(0.5, deterministic=False)(inputs=ScaledNorm(use_running_average=False)(x, 3.0))
        attention = linen.MultiHeadAttention(1, dropout_rate=0.5, deterministic=not self.train)
        return x + 0 * attention(x[:, None])[:, 0] + (100 if self.train else 0)


def test_linen_flags_are_set_wherever_they_are():
    variables = Awkward().init(jax.random.key(0), X)
    variables["batch_stats"] = linen.BatchNorm(True).init(jax.random.key(0), X)["batch_stats"]
    variables["batch_stats"] = {"ScaledNorm_0": variables["batch_stats"]}
    module = Awkward()
    assert_close(cb.encode(module, X, variables=variables), 3 * X)
    assert_close(cb.encode(lambda x: module.apply(variables, x), X), 3 * X)
    assert_close(cb.encode(jax.tree_util.Partial(module.apply, variables), X), 3 * X)
    assert module.train


@pytest.mark.parametrize("partial", [jax.tree_util.Partial, functools.partial])
def test_a_partial_of_an_nnx_module_runs_in_inference_mode(partial):
    model = NnxNetwork()
    assert_close(cb.encode(partial(NnxNetwork.__call__, model), X), X @ WEIGHT)
    assert_close(cb.encode(partial(lambda gain, net, x: gain * net(x), 2.0, model), X), 2 * X @ WEIGHT)


def test_a_lambda_around_a_training_module_says_what_to_do():
    model = NnxNetwork()
    with pytest.raises(ValueError, match="in training mode"):
        cb.encode(lambda x: model(x), X)
    model.eval()
    assert_close(cb.encode(lambda x: model(x), X), X @ WEIGHT)


def test_a_partitioned_dense_head():
    dense = linen.Dense(
        2, kernel_init=linen.with_partitioning(linen.initializers.constant(WEIGHT), (None, "m"))
    )
    head = cb.Head(dense, dense.init(jax.random.key(0), X), inputs="logits")
    assert_close(cb.class_logits(head, X), X @ WEIGHT)


def test_weights_behind_an_inner_jit_are_never_stale():
    weights = {}

    def model(x):
        return jax.jit(lambda x: x @ weights["now"])(x)

    for scale in (1, 5):
        weights["now"] = jax.numpy.asarray(scale * WEIGHT)
        assert_close(cb.encode(model, X), scale * X @ WEIGHT)
        assert_close(cb.class_logits(cb.Head(model, inputs="logits"), X), scale * X @ WEIGHT)


def test_encoding_leaves_the_model_as_it_was():
    model = NnxNetwork()
    cb.encode(model, X)
    assert not model.dropout.deterministic
    assert not model.norm.mean[...].any()


def test_short_last_batch_compiles_nothing_new():
    traced = []

    def record(weight, x):
        traced.append(x.shape)
        return x @ weight

    logits = cb.encode(jax.tree_util.Partial(record, WEIGHT), (X[rows] for rows in SPLITS))
    assert traced == [(4, 3)]
    assert_close(logits, X @ WEIGHT)


def test_batches_may_grow_be_empty_and_change_length():
    batches = [np.ones((2, 3)), np.ones((0, 3)), np.ones((3, 5)), np.ones((1, 3))]
    assert cb.encode(lambda x: x.sum(axis=1), batches).tolist() == [3, 3, 5, 5, 5, 3]


def test_tuple_batches_keep_their_other_entries():
    loader = [(X[rows], LABELS[rows], [f"{i}.png" for i in LABELS[rows]]) for rows in SPLITS]
    (logits, context), labels, names = cb.encode(lambda x: (project(x), -x), loader)
    assert_close(logits, X @ WEIGHT)
    assert_close(context, -X)
    assert labels.tolist() == list(range(10))
    assert names.tolist() == [f"{i}.png" for i in range(10)]


def test_dict_batches_come_back_as_arguments_for_audit():
    loader = [{"x": X[rows], "scale": X[rows, :1], "labels": LABELS[rows]} for rows in SPLITS]
    assert set(cb.encode(project, loader, input_key="x")) == {"concept_logits", "scale", "labels"}
    result = cb.encode(lambda b: (project(b["x"]), b["scale"]), loader, input_key=["x", "scale"])
    assert set(result) == {"concept_logits", "context", "labels"}
    assert_close(result["context"], X[:, :1])


def test_a_loader_may_reuse_its_buffers():
    def loader():
        inputs, labels = np.empty((5, 3), np.float32), np.empty(5, int)
        for start in (0, 5):
            inputs[:], labels[:] = X[start : start + 5], LABELS[start : start + 5]
            yield inputs, labels

    outputs, labels = cb.encode(lambda x: x, loader())
    assert_close(outputs, X)
    assert_close(labels, LABELS)


def test_progress_goes_to_stderr(capsys):
    cb.encode(project, X, batch_size=4)
    shown = capsys.readouterr()
    assert "3/3" in shown.err and not shown.out
    cb.encode(project, X, progress=False)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("encoder", "data", "message"),
    [
        (project, [], "no rows"),
        (project, {"x": X}, "array or an iterable of batches"),
        (project, (X, LABELS), "Pass the inputs alone"),
        (project, [{"image": X}], r"input_key.*\['image'\]"),
        (project, list(zip(X, LABELS, strict=True)), "single examples"),
        (project, [(["good", "bad"], [1, 0])], "Tokenise"),
        (lambda x: x.sum(axis=0), X, "one row per input"),
    ],
)
def test_bad_input_is_refused(encoder, data, message):
    with pytest.raises(ValueError, match=message):
        cb.encode(encoder, data)


def test_plain_functions_need_neither_flax_nor_orbax():
    code = (
        "import sys, numpy, cbslice_jax as cb; cb.encode(lambda x: x, numpy.ones((2, 2)));"
        "sys.exit('flax' in sys.modules or 'orbax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.slow
def test_pytorch_tensors_and_data_loader():
    torch = pytest.importorskip("torch")
    inputs = torch.tensor(X, requires_grad=True)
    assert_close(cb.encode(project, inputs, batch_size=4), X @ WEIGHT)
    dataset = torch.utils.data.TensorDataset(inputs, torch.tensor(LABELS))
    logits, labels = cb.encode(project, torch.utils.data.DataLoader(dataset, batch_size=4))
    assert_close(logits, X @ WEIGHT)
    assert_close(labels, LABELS)


def test_a_hidden_layer_comes_beside_the_logits():
    rngs, inputs = nnx.Rngs(0), np.random.default_rng(0).random((10, 4), np.float32)
    model = CBM(MLP(4, (6,), rngs=rngs), 3, 2, inputs="probs", rngs=rngs)
    rows = cb.encode(model.encoder.with_embeddings, [{"x": inputs, "labels": np.zeros(10)}], input_key="x")
    assert set(rows) == {"concept_logits", "embeddings", "labels"}
    np.testing.assert_allclose(rows["embeddings"], model.encoder.backbone(inputs), atol=1e-6)
    np.testing.assert_allclose(rows["concept_logits"], model.encoder(inputs), atol=1e-6)
