"""A direct call pads its rows. That must change nothing but the wait."""

import subprocess
import sys

import chex
import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import cbslice_jax as cb
from tests.core.test_steps import OWN
from tests.fixtures.planted import HEAD, planted

KEY = jax.random.key(0)
ROWS = planted(rows=512)[:3]
MESH = jax.make_mesh((8,), ("rows",), axis_types=(AxisType.Auto,), devices=jax.devices("cpu"))


def test_padding_changes_no_result():
    rows = planted()[:3]
    whole, padded = jax.jit(cb.discover)(KEY, HEAD, *rows), cb.discover(KEY, HEAD, *rows)
    np.testing.assert_array_equal(padded.cause, whole.cause)
    np.testing.assert_array_equal(cb.audit(KEY, HEAD, *rows).assignment, whole.assignment)
    np.testing.assert_array_equal(padded.covered, whole.covered)
    assert whole.active.sum() > 1
    np.testing.assert_array_equal(padded.assignment, whole.assignment)
    chex.assert_trees_all_equal(
        (padded.rules, padded.keywords.concept), (whole.rules, whole.keywords.concept)
    )
    np.testing.assert_allclose(padded.confidence, whole.confidence, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize(
    "place", [jax.devices("cpu")[3], NamedSharding(MESH, PartitionSpec())], ids=["one", "all"]
)
def test_a_head_may_live_on_other_devices(place):
    expected, head = cb.discover(KEY, HEAD, *ROWS, config=OWN), jax.device_put(HEAD, place)
    np.testing.assert_array_equal(cb.discover(KEY, head, *ROWS, config=OWN).assignment, expected.assignment)


def test_a_mesh_that_is_set_still_shards_the_rows():
    with jax.set_mesh(MESH):
        sharded = cb.discover(KEY, HEAD, *ROWS, config=OWN)
    assert sharded.assignment.sharding.shard_shape((512,)) == (64,)
    np.testing.assert_array_equal(sharded.assignment, cb.discover(KEY, HEAD, *ROWS, config=OWN).assignment)


def test_steps_see_values_where_jit_is_disabled():
    def stop(data):
        raise InterruptedError(int(data.num_errors))

    errors = (cb.class_logits(HEAD, ROWS[0]).argmax(1) != ROWS[2]).sum()
    with jax.disable_jit(), pytest.raises(InterruptedError, match=f"^{errors}$"):
        cb.discover(KEY, HEAD, *ROWS, config=OWN._replace(select=stop))


def test_names_are_imported_on_first_use():
    script = (
        "import sys, cbslice_jax as cb; cb.LinearHead; print('jinja2' in sys.modules, 'optax' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "False"]
    assert all(getattr(cb, name).__name__.endswith(name) for name in cb.__all__)
    assert set(cb.__all__) <= set(dir(cb))
