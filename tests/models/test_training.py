import jax
import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx
from scipy.special import expit, log_softmax

from cbslice_jax.models import CBM, MLP, encode, train

KEY = jax.random.key(0)
ADAM = optax.adam(0.02)
STILL = optax.sgd(0.0)


class Backbone(nnx.Module):
    """Has weights, batch statistics and a random stream: all that a checkpoint must restore."""

    out_features = 4

    def __init__(self, rngs):
        self.norm, self.dropout = nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.2, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.norm(x))


def stateful_model():
    rngs = nnx.Rngs(0)
    return CBM(Backbone(rngs), 4, 3, inputs="probs", rngs=rngs)


def linear_model(inputs="probs"):
    rngs = nnx.Rngs(0)
    return CBM(MLP(4, (), rngs=rngs), 4, 3, inputs=inputs, rngs=rngs)


def arrays(module):
    state = nnx.state(module, (nnx.Param, nnx.BatchStat))
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(state)])


class Reader:
    """Rows on demand, until it has been read `limit` times."""

    def __init__(self, array, limit=np.inf):
        self.array, self.limit, self.requests = array, limit, []

    def __len__(self):
        return len(self.array)

    def __getitem__(self, rows):
        if len(self.requests) >= self.limit:
            raise InterruptedError
        self.requests.append(rows)
        return self.array[rows]


@pytest.mark.parametrize(
    ("scheme", "inputs"),
    [("joint", "probs"), ("sequential", "probs"), ("independent", "probs"), ("independent", "logits")],
)
def test_losses_follow_their_formulas_and_skip_unknown_annotations(task, scheme, inputs):
    known = np.random.default_rng(0).random(task.concepts.shape) > 0.3
    concepts, model = np.where(known, task.concepts, np.nan), linear_model(inputs)
    options = {"scheme": scheme, "epochs": 1, "batch_size": 100, "optimizer": STILL, "concept_weight": 0.5}
    losses = train(KEY, model, task.inputs, concepts, task.labels, **options)

    logits = encode(model.encoder, task.inputs)
    concept_loss = -np.log(expit(np.where(task.concepts == 1, logits, -logits)))[known].sum() / 500
    seen, annotated = (
        (expit(logits), concepts) if inputs == "probs" else (logits, np.log(19) * (2 * concepts - 1))
    )
    if scheme == "independent":
        seen = np.where(known, annotated, seen)
    label_loss = -log_softmax(np.asarray(model.classifier(seen)), axis=1)[np.arange(500), task.labels].mean()
    expected = {"encoder": concept_loss, "classifier": label_loss}
    if scheme == "joint":
        expected = {"joint": label_loss + 0.5 * concept_loss}
    assert {stage: loss for stage, (loss,) in losses.items()} == pytest.approx(expected, rel=1e-4)
    assert np.isfinite(arrays(model)).all()


def test_sequential_encoder_does_not_depend_on_the_labels(task):
    first, second = stateful_model(), stateful_model()
    for model, labels in ((first, task.labels), (second, 2 - task.labels)):
        train(KEY, model, task.inputs, task.concepts, labels, scheme="sequential", epochs=2, optimizer=ADAM)
    np.testing.assert_array_equal(arrays(first.encoder), arrays(second.encoder))
    assert (arrays(first.classifier) != arrays(second.classifier)).any()
    assert first.encoder.backbone.dropout.deterministic


def test_frozen_backbone_keeps_its_weights_and_statistics(task):
    model = stateful_model()
    backbone, score = arrays(model.encoder.backbone), arrays(model.encoder.score)
    train(KEY, model, *task, epochs=1, freeze_backbone=True, optimizer=optax.adamw(0.02, weight_decay=0.1))
    np.testing.assert_array_equal(arrays(model.encoder.backbone), backbone)
    assert (arrays(model.encoder.score) != score).all()


def test_each_epoch_reads_every_row_in_a_new_order(task):
    reader = Reader(task.inputs)
    train(KEY, stateful_model(), reader, *task[1:], scheme="sequential", epochs=2, optimizer=ADAM)
    first, second = np.reshape(reader.requests[:32], (2, 16 * 32))
    assert set(first) == set(second) == set(range(500))
    assert (first != second).any()


def test_augmentation_reaches_the_encoder(task):
    model = linear_model()
    train(KEY, model, *task, epochs=5, optimizer=ADAM, augment=lambda key, x: -x)
    assert ((encode(model.encoder, -task.inputs) > 0) == task.concepts).mean() > 0.9


# An epoch is 16 reads. The classifier's stage reads the inputs once, to encode them.
@pytest.mark.parametrize("reads", [20, 40], ids=["inside a stage", "between stages"])
def test_interrupted_run_resumes_to_the_same_result(task, tmp_path, reads):
    def run(model, reader, **options):
        return train(KEY, model, reader, *task[1:], scheme="sequential", epochs=2, optimizer=ADAM, **options)

    whole, resumed, reloaded = stateful_model(), stateful_model(), stateful_model()
    losses = run(whole, task.inputs)
    with pytest.raises(InterruptedError):
        run(stateful_model(), Reader(task.inputs, reads), checkpoint_dir=tmp_path)
    remaining = Reader(task.inputs, 48 - reads // 16 * 16)
    assert run(resumed, remaining, checkpoint_dir=tmp_path) == losses
    assert run(reloaded, Reader(task.inputs, 0), checkpoint_dir=tmp_path) == losses
    np.testing.assert_array_equal(arrays(resumed), arrays(whole))
    np.testing.assert_array_equal(arrays(reloaded), arrays(whole))
    assert [path.name for path in tmp_path.iterdir()] == ["epoch-000004"]


def test_checkpoint_of_another_run_is_refused(task, tmp_path):
    arguments = {"key": KEY, **task._asdict(), "epochs": 1, "optimizer": ADAM, "checkpoint_dir": tmp_path}
    train(model=linear_model(), **arguments)
    changes = {
        "key": jax.random.key(1),
        "inputs": -task.inputs,
        "labels": 2 - task.labels,
        "optimizer": optax.adam(0.01),
    }
    with pytest.raises(ValueError, match=r"differs in: key, model, inputs, labels, optimizer, optimizer sch"):
        train(model=linear_model("hard"), **arguments | changes)


def test_a_changed_peak_rate_is_refused_and_any_path_will_do(task, tmp_path):
    def run(peak):
        optimizer = optax.adam(optax.warmup_cosine_decay_schedule(0, peak, 5, 16))
        folder = tmp_path / "runs[1]" / "a\\b"
        return train(KEY, linear_model(), *task, epochs=2, optimizer=optimizer, checkpoint_dir=folder)

    assert run(0.01) == run(0.01)
    with pytest.raises(ValueError, match="differs in: optimizer schedule"):
        run(0.02)


def test_an_optimiser_that_needs_the_loss(task, tmp_path):
    losses = train(
        KEY, linear_model(), *task, epochs=2, optimizer=optax.polyak_sgd(), checkpoint_dir=tmp_path
    )
    assert losses["joint"][1] < losses["joint"][0]


def test_series_are_aligned_with_the_inputs(task):
    shuffled = pd.Series(task.labels).sample(frac=1, random_state=0)
    expected = train(KEY, linear_model(), *task, epochs=1, optimizer=ADAM)
    frame = pd.DataFrame(task.inputs)
    assert train(KEY, linear_model(), frame, task.concepts, shuffled, epochs=1, optimizer=ADAM) == expected


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("inputs", list, "np.stack"),
        ("inputs", lambda x: x * np.nan, "Check inputs for NaN"),
        ("concepts", lambda c: c[:, :3], r"concepts must have shape \(500, 4\)"),
        ("concepts", lambda c: 2 * c - 1, r"concepts: row 0 is outside \[0, 1\]"),
        ("labels", lambda y: y[1:], r"labels must have shape \(500,\)"),
        ("labels", lambda y: y + 1, "is 3. Use class indices from 0 to 2"),
        ("labels", lambda y: np.array(["a", "b", "c"])[y], "Use class indices"),
        ("scheme", lambda _: "together", "scheme must be"),
        ("epochs", lambda _: 0, "epochs must be at least 1"),
    ],
)
def test_bad_input_is_refused(task, name, change, message):
    arguments = task._asdict() | {"scheme": "joint", "epochs": 1, "optimizer": ADAM}
    with pytest.raises(ValueError, match=message):
        train(KEY, linear_model(), **arguments | {name: change(arguments[name])})


def test_groups_are_trained_as_a_softmax_and_rows_count_by_their_weights():
    # One input, annotated as each of three values: the fit is their weighted shares.
    values, rngs = np.arange(60) % 3, nnx.Rngs(0)
    inputs, weights = np.ones((60, 1), np.float32), np.float32([1, 3, 0])[values]
    model = CBM(MLP(1, hidden=(), rngs=rngs), 3, 3, inputs="hard", concept_groups=[0, 0, 0], rngs=rngs)
    settings = {
        "scheme": "independent",
        "epochs": 150,
        "batch_size": 60,
        "optimizer": optax.adam(0.1),
        "progress": False,
    }
    train(jax.random.key(0), model, inputs, np.eye(3)[values], values, weights=weights, **settings)
    np.testing.assert_allclose(jax.nn.softmax(model.encoder(inputs[:1]))[0], [0.25, 0.75, 0], atol=0.02)
    assert model.head.concept_groups == (0, 0, 0)
    assert model(inputs[:1]).argmax() == 1
