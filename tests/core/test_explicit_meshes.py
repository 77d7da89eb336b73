"""`jax.make_mesh` gives Explicit axes, which restrict what can be done to an array even on one device."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import cbslice_jax as cb
from tests.fixtures.planted import HEAD, planted

KEY = jax.random.key(0)
SGD = optax.sgd(1e-3)
MIXTURE = cb.Mixture(np.zeros(2, "f"), np.eye(2, 6, dtype="f"), np.full((2, 6), 9, "f"))
ROWS = tuple(np.asarray(each) for each in planted(rows=2048)[:3])


def mesh_of(devices):
    return jax.make_mesh((devices,), ("rows",), devices=jax.devices("cpu")[:devices])


def assert_close(found, expected):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.fixture(scope="module")
def slices():
    return cb.discover(KEY, HEAD, *ROWS)


def test_discover_on_a_mesh_of_one_device(slices):
    rows, mask = cb.shard_rows(mesh_of(1), ROWS)
    np.testing.assert_array_equal(cb.discover(KEY, HEAD, *rows, mask=mask).assignment, slices.assignment)
    assert jax.jit(cb.discover).eval_shape(KEY, HEAD, *rows, mask=mask).assignment.shape == mask.shape


@pytest.mark.parametrize("devices", [1, 8])
def test_results_on_a_mesh_take_plain_rows(slices, devices):
    def on_plain_rows(slices):
        logits = np.resize(ROWS[0], (40_001, 6))  # More than one block, and no multiple of the devices.
        return cb.assign(slices.slicer, logits), cb.track(slices, 0 * ROWS[2], *ROWS[1:])

    everywhere = NamedSharding(mesh_of(devices), PartitionSpec())
    assert_close(on_plain_rows(jax.device_put(slices, everywhere)), on_plain_rows(slices))


@jax.jit
def every_formula(logits, concepts, labels):
    members, ecsa = cb.membership(MIXTURE.posterior(logits)), cb.ecsa(MIXTURE, logits)
    assignment = members.argmax(1)
    heads = {"true": cb.AuxiliaryHead(jnp.eye(2, 6), jnp.zeros(6))}
    return (
        cb.class_logits(HEAD, logits),
        cb.ectp(HEAD, logits),
        cb.em(MIXTURE, logits, steps=1),
        cb.loss(MIXTURE, heads, logits, {"true": concepts}),
        cb.keywords(members, ecsa, logits, concepts, count=2),
        cb.informativeness(members, logits, labels, 4),
        cb.precision_at_k(assignment, logits[:, 0], labels, 2),
        cb.f1_at_k(assignment, labels, 2),
        cb.refit_head(HEAD, logits, labels, steps=2, optimizer=SGD),
    )


@pytest.mark.parametrize("devices", [1, 8])
def test_the_formulas_take_sharded_rows(devices):
    plain = [each[:64] for each in ROWS]
    rows, _ = cb.shard_rows(mesh_of(devices), plain)
    with jax.numpy_rank_promotion("allow"):
        assert_close(every_formula(*rows), every_formula(*plain))


def test_encode_takes_sharded_rows():
    inputs, _ = cb.shard_rows(mesh_of(8), ROWS[0][:128])
    np.testing.assert_array_equal(cb.encode(jnp.negative, inputs, progress=False), -ROWS[0][:128])
