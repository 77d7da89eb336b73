import importlib
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import cbslice_jax as cb
from cbslice_jax import steps
from tests.fixtures.planted import HEAD, planted

KEY = jax.random.key(0)
*ROWS, GROUPS = planted()
BY_HAND = {
    cb.Config(): cb.Recipe(
        steps.SelectByECTP(), steps.FormFromBehaviour(), steps.ExplainByRepair(), steps.rank_by_gain
    ),
    cb.Config.paper(): cb.Recipe(
        steps.SelectByECTP(capacity=None, fill=False, max_errors=None),
        steps.FormAsPublished(),
        steps.ExplainByECSA(),
        steps.rank_by_informativeness,
    ),
}


@pytest.mark.parametrize("config", BY_HAND, ids=["default", "paper"])
def test_a_recipe_by_hand_gives_the_same_slices_sharded_too(config):
    assert config.recipe() == BY_HAND[config]
    rows, mask = cb.shard_rows(
        jax.make_mesh((8,), ("rows",), devices=jax.devices("cpu")), planted(rows=512)[:3]
    )
    sharded = jax.jit(cb.discover)(KEY, HEAD, *rows, mask=mask, config=BY_HAND[config])
    single = cb.discover(KEY, HEAD, *planted(rows=512)[:3], config=config)
    np.testing.assert_array_equal(sharded.assignment, single.assignment)
    np.testing.assert_array_equal(sharded.keywords.concept, single.keywords.concept)


def first_two(data):
    return steps.Selection(jnp.arange(2), jnp.ones(2, bool), jnp.zeros((data.num_classes, 6)))


def by_sign(key, data, selection):
    """Two slices, around the errors' mean where the first concept is seen and where it is not."""
    errors = data.errors()
    logits = selection.of(errors.rows.logits)
    weights = jnp.stack([logits[:, 0] > 0, logits[:, 0] <= 0]) * errors.shares
    means = weights @ logits / weights.sum(1, keepdims=True)
    return steps.Fit(cb.Mixture(jnp.zeros(2), means, jnp.ones_like(means)))


OWN = cb.Config().recipe()._replace(select=first_two, form=by_sign, rank=lambda _, members, __: -members.size)


def test_own_steps_know_nothing_of_masks_or_devices():
    logits, concepts, labels = (each[:1001] for each in ROWS)
    rows, mask = cb.shard_rows(
        jax.make_mesh((8,), ("rows",), devices=jax.devices("cpu")), (logits, concepts, labels)
    )
    slices = jax.device_get(jax.jit(cb.discover)(KEY, HEAD, *rows, mask=mask, config=OWN))
    errors = logits[slices.predictions[:1001] != labels, :2]
    centres = np.stack([errors[errors[:, 0] > 0].mean(0), errors[errors[:, 0] <= 0].mean(0)])
    nearest = ((errors[:, None] - centres) ** 2).sum(-1).argmin(1)
    assert slices.size.tolist() == sorted(np.bincount(nearest))


def test_an_optimiser_is_not_silently_dropped():
    with pytest.raises(ValueError, match="optimizer"):
        cb.discover(KEY, HEAD, *ROWS, config=OWN, optimizer=optax.sgd(0.1))


def test_only_the_latest_programs_are_kept(monkeypatch):
    """A process that kept one for every shape would run out of memory maps, and crash."""
    module, traced = importlib.import_module("cbslice_jax._core.discover"), []
    monkeypatch.setattr(module, "_run", lambda rows: traced.append(len(rows)) or rows)
    first = weakref.ref(module._program("any signature"))
    for rows in [*range(1, module.KEPT_PROGRAMS + 2), 2, 1]:
        module._compiled_run(np.zeros(rows))
    assert traced == [*range(1, module.KEPT_PROGRAMS + 2), 1]
    assert first() is None
    module._program.cache_clear()


def test_a_few_rows_fewer_need_no_new_program():
    traces = []
    recipe = OWN._replace(select=lambda data: traces.append(data) or first_two(data))
    whole, fewer = (
        cb.discover(KEY, HEAD, *(each[:rows] for each in ROWS), config=recipe) for rows in (1024, 1019)
    )
    assert (whole.assignment.shape, fewer.assignment.shape) == ((1024,), (1019,))
    assert len(traces) == 1
    assert (
        repr(whole).splitlines()[0]
        == f"Slices(2 with {whole.size.sum()} of {whole.size.sum()} errors, status OK)"
    )
    assert len(repr(whole).splitlines()) == 3
