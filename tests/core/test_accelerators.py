"""The branches that only an accelerator takes, run on the CPU against the CPU's own."""

from unittest import mock

import jax
import numpy as np
import pytest

import cbslice_jax as cb
from cbslice_jax._core.support.blocks import sums_by
from tests.fixtures.planted import HEAD, planted


@pytest.mark.parametrize("config", [cb.Config(), cb.Config.paper(epochs=3)], ids=["default", "paper"])
def test_an_accelerators_branches_give_the_same_findings(config, monkeypatch):
    # A recipe that is equal to no other, so that no program is shared with other tests.
    def run():
        recipe = config.recipe()
        recipe = recipe._replace(rank=lambda *arguments: config.recipe().rank(*arguments))
        return jax.device_get(cb.discover(jax.random.key(0), HEAD, *planted(rows=500)[:3], config=recipe))

    on_cpu = run()
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr(jax.numpy, "argsort", argsort := mock.Mock(wraps=jax.numpy.argsort))
    elsewhere = run()
    assert argsort.call_count > 2, "an accelerator sorts where a CPU scatters"
    for name in ("assignment", "size", "cause", "confirmed", "covered"):
        np.testing.assert_array_equal(getattr(elsewhere, name), getattr(on_cpu, name))
    np.testing.assert_allclose(elsewhere.p_value, on_cpu.p_value, rtol=1e-3, atol=1e-30)


@pytest.mark.parametrize(
    "values", [np.ones(700, np.int32), np.linspace(-9, 9, 2100, dtype="f4").reshape(-1, 3)]
)
def test_an_accelerator_sums_many_groups_without_a_scatter(values, monkeypatch):
    index = np.random.default_rng(0).choice([-1, 0, 7, 8, 2999, 3000, *range(100, 140)], len(values))
    expected, is_inside = np.zeros((3000, *values.shape[1:])), (index >= 0) & (index < 3000)
    np.add.at(expected, index[is_inside], values[is_inside])

    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    summed = jax.jit(lambda index, values: sums_by(index, values, 3000))
    assert "scatter" not in summed.lower(index, values).as_text()
    np.testing.assert_allclose(summed(index, values), expected, atol=1e-4)
