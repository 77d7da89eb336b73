import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import expit

import cbslice_jax as cb
from tests.fixtures.planted import HEAD, WEIGHT, brute_force_change, planted

KEY = jax.random.key(0)
LOGITS, CONCEPTS, LABELS, GROUPS = planted()
EVERY_ROW = np.ones(len(LABELS), bool)


@jax.jit
@chex.assert_max_traces(n=1)
def _discover(key, head, logits, concepts, labels, mask):
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        return cb.discover(key, head, logits, concepts, labels, mask=mask)


def discover(logits=LOGITS, concepts=CONCEPTS, labels=LABELS, mask=EVERY_ROW, head=HEAD):
    """Fails under a caller's strict settings, if new data trace it again, or if anything is not finite."""
    slices = jax.device_get(_discover(KEY, head, logits, concepts, labels, mask))
    chex.assert_tree_all_finite(slices)
    return slices


def f1(slices, labels=LABELS, groups=GROUPS):
    errors = np.asarray(slices.predictions) != labels
    return np.asarray(cb.f1_at_k(jnp.where(errors, slices.assignment, -1), np.where(errors, groups, -1), 2))


@pytest.mark.parametrize("seed", range(4))
def test_planted_groups_are_the_top_slices(seed):
    *data, groups = planted(seed)
    slices = discover(*data)
    assert slices.status == cb.Status.OK
    assert f1(slices, data[2], groups).min() > 0.9
    ranks = [np.bincount(slices.assignment[groups == group] + 1).argmax() - 1 for group in (0, 1)]
    assert max(ranks) <= 1
    assert {2, 3} <= set(slices.rules.concept[ranks[0]])
    assert slices.confirmed[ranks].all()
    assert (slices.cause[ranks] == cb.Cause.CONCEPTS).all()


def test_the_summary_agrees_with_the_assignment():
    slices = discover()
    predictions = (expit(LOGITS) @ WEIGHT + [2, 0, 0]).argmax(1)
    np.testing.assert_array_equal(slices.predictions, predictions)
    assert (slices.assignment[predictions == LABELS] == -1).all()
    np.testing.assert_array_equal(slices.size, np.bincount(slices.assignment + 1, minlength=65)[1:])
    np.testing.assert_array_equal(slices.active, np.arange(64) < slices.active.sum())
    for rank in np.flatnonzero(slices.size):
        assert slices.label[rank] == np.bincount(LABELS[slices.assignment == rank]).argmax()
        assert slices.prediction[rank] == np.bincount(predictions[slices.assignment == rank]).argmax()
    assignment, confidence = cb.assign(slices.slicer, LOGITS, predictions, CONCEPTS, LABELS)
    np.testing.assert_array_equal(assignment, slices.assignment)
    np.testing.assert_allclose(confidence, slices.confidence, atol=1e-3)


def test_keywords_are_ecsa_over_the_posterior_that_assigns():
    slices = discover()
    slicer, rank = (
        jax.tree.map(jnp.asarray, slices.slicer),
        np.bincount(slices.assignment[GROUPS == 1]).argmax(),
    )
    scores = jax.jit(lambda *row: slicer.scores(cb.steps.Rows(*row)))
    changes, weights = [], []
    for row in np.flatnonzero(slices.assignment == rank):
        fixed = CONCEPTS[row], LABELS[row], slices.predictions[row]
        changes += [
            brute_force_change(lambda h, fixed=fixed: np.float64(scores(h, *fixed)), LOGITS[row, None])[0]
        ]
        weights += [jax.nn.softmax(scores(LOGITS[row], *fixed)).max()]
    used = slices.keywords.concept[rank] >= 0
    expected = np.average(changes, 0, weights)[slices.keywords.concept[rank][used]]
    np.testing.assert_allclose(slices.keywords.ecsa[rank][used], expected, rtol=1e-2, atol=1e-4)


def test_keywords_are_the_culprit_and_the_rule_and_nothing_else():
    slices = discover()
    keywords = slices.keywords.concept[np.bincount(slices.assignment[GROUPS == 0] + 1).argmax() - 1]
    assert keywords.tolist() == [0, 2, 3, -1, -1]


def test_masked_rows_have_no_effect():
    mask = np.arange(len(LABELS)) < 900
    clean, dirty = (
        discover(mask=mask),
        discover(np.where(mask[:, None], LOGITS, np.nan), labels=np.where(mask, LABELS, 9), mask=mask),
    )
    chex.assert_trees_all_close(clean._replace(predictions=None), dirty._replace(predictions=None))
    assert (clean.assignment[900:] == -1).all()


def test_bad_values_are_flagged_and_left_out():
    logits, concepts, labels = LOGITS.copy(), CONCEPTS.copy(), LABELS.copy()
    logits[0, 0], concepts[1, 0], labels[2] = np.nan, -1, 3
    slices = discover(logits, concepts, labels)
    assert slices.status == cb.Status.NAN_LOGITS | cb.Status.BAD_CONCEPTS | cb.Status.BAD_LABELS
    assert (slices.assignment[:3] == -1).all()
    assert f1(slices).min() > 0.9
    broken = cb.LinearHead(WEIGHT * np.nan, HEAD.bias, inputs="probs")
    assert discover(head=broken).status == cb.Status.BAD_HEAD | cb.Status.NO_ERRORS


@pytest.mark.parametrize("errors", [0, 1, 2, 1024])
def test_any_number_of_errors(errors):
    predictions = discover().predictions
    slices = discover(labels=np.where(np.arange(1024) < errors, (predictions + 1) % 3, predictions))
    assert slices.status == (cb.Status.OK if errors else cb.Status.NO_ERRORS)
    assert slices.size.sum() <= slices.diagnostics.num_errors == errors


@pytest.mark.parametrize(
    "value",
    [10_000 + LOGITS[:, 5], 0, np.inf, 1e30 * LOGITS[:, 5]],
    ids=["offset", "constant", "infinite", "huge"],
)
def test_an_awkward_concept_does_no_harm(value):
    logits = LOGITS.copy()
    logits[:, 5] = value
    assert f1(discover(logits)).min() > 0.9


def test_without_annotations_the_logits_still_show_the_hidden_group():
    slices = discover(concepts=np.full_like(CONCEPTS, np.nan))
    assert f1(slices)[1] > 0.9
    assert (slices.keywords.actual[slices.active] == -1).all()


def test_vmap_over_keys_and_heads():
    keys, weights = jax.random.split(KEY).at[0].set(KEY), np.stack([WEIGHT, 0 * WEIGHT])
    heads = cb.LinearHead(weights, np.stack([HEAD.bias] * 2), inputs="probs")
    both = jax.vmap(cb.discover, (0, 0, None, None, None))(keys, heads, LOGITS, CONCEPTS, LABELS)
    np.testing.assert_array_equal(both.assignment[0], discover().assignment)
    np.testing.assert_array_equal(both.cause[0], discover().cause)
    assert both.diagnostics.num_errors[1] == (LABELS != 0).sum()


def test_x64_with_a_sample_a_filter_and_another_optimiser():
    config = cb.Config(max_errors=16, max_concepts=3, concepts_per_class=1, num_slices=4)
    with jax.enable_x64():
        slices = cb.discover(
            KEY,
            HEAD,
            np.float64(LOGITS),
            CONCEPTS,
            np.int64(LABELS),
            config=config,
            optimizer=optax.sgd(1e-4),
        )
        assert slices.mixture.means.dtype == jnp.float64
    assert {0, 1} <= set(slices.selection.concepts.tolist())
    assert slices.diagnostics.num_fitted == 16 < slices.diagnostics.num_errors
    assert slices.size.shape == (4,)
    assert f1(jax.device_get(slices)).min() > 0.85


def test_bfloat16_in_x64_mode_with_a_diverging_optimiser():
    with jax.enable_x64():
        slices = cb.discover(
            KEY,
            HEAD,
            LOGITS.astype(jnp.bfloat16),
            CONCEPTS > 0,
            LABELS.astype(np.uint8)[:, None],
            optimizer=optax.sgd(1e30),
        )
    assert slices.status == cb.Status.DIVERGED
    assert slices.confidence.dtype == jnp.float32
    assert f1(jax.device_get(slices)).min() > 0.9


def test_an_optimiser_sees_the_parameters_by_name():
    shapes = []
    spy = optax.stateless(lambda updates, _: shapes.append(updates.means.shape) or updates)
    jax.eval_shape(lambda: cb.discover(KEY, HEAD, LOGITS, CONCEPTS, LABELS, optimizer=spy))
    assert shapes[0][1] == 3 * 6 + 4 + 3


def test_the_published_procedure():
    slices = jax.device_get(
        cb.discover(
            KEY, HEAD, LOGITS, CONCEPTS, LABELS, config=cb.Config.paper(concepts_per_class=1, epochs=40)
        )
    )
    errors = slices.predictions != LABELS
    ectp = np.asarray(cb.ectp(HEAD, LOGITS))
    means = np.stack([ectp[errors & (label == LABELS)].mean(0) for label in range(3)])
    np.testing.assert_allclose(slices.selection.class_ectp, means, rtol=1e-4, atol=1e-6)
    selected, active = slices.selection.concepts, slices.selection.active
    assert set(selected[active]) == set(means.argmax(1))

    logits = LOGITS[errors][:, selected] * active[None]
    posterior = slices.mixture.posterior(logits)
    np.testing.assert_array_equal(slices.assignment[errors], posterior.argmax(1))
    informativeness = cb.informativeness(cb.membership(posterior), logits, slices.predictions[errors], 3)
    # The returned mixture leaves out the slices without members, which held a little of the posterior.
    np.testing.assert_allclose(slices.informativeness, informativeness, atol=0.03)
    assert (np.diff(slices.informativeness) <= 0).all()
    assert slices.diagnostics.losses.total[-1] < 0.6 * slices.diagnostics.losses.total[0]
    assert f1(slices)[1] > 0.8


def test_the_linear_ablation_learns_without_the_mixture_loss():
    config = cb.Config.paper(model="linear", auxiliary=("true",), concept_filter="none", epochs=30)
    losses = cb.discover(KEY, HEAD, LOGITS, CONCEPTS, LABELS, config=config).diagnostics.losses
    np.testing.assert_allclose(losses.total, 10 * losses.auxiliary["true"], rtol=1e-5)
    assert losses.total[-1] < 0.8 * losses.total[0]


def test_a_class_without_errors_adds_no_concept():
    scores = jnp.array([[0.0, 0.0, 0.0], [0.1, 0.2, 0.7]])
    assert cb.top_concepts(scores, 1).tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"concepts": CONCEPTS[:, :5]}, "`concepts`"),
        ({"labels": LABELS[1:]}, "`labels`"),
        ({"mask": EVERY_ROW[1:]}, "`mask`"),
        ({"concept_logits": LOGITS[0]}, "`concept_logits`"),
    ],
)
def test_shape_mistakes_raise_while_tracing(changes, message):
    arguments = {"concept_logits": LOGITS, "concepts": CONCEPTS, "labels": LABELS} | changes
    with pytest.raises(ValueError, match=message):
        jax.jit(cb.discover).trace(KEY, HEAD, **arguments)


@pytest.mark.parametrize(
    "changes",
    [{"max_slices": 0}, {"epochs": None}, {"rank_by": "size"}, {"auxiliary": ("y",)}, {"model": "linear"}],
)
def test_bad_settings_are_refused(changes):
    with pytest.raises(ValueError, match=next(iter(changes))):
        cb.Config(**changes)


def test_importing_is_light_and_changes_no_setting():
    script = """
import gc, os, sys, jax
before = dict(jax.config.values), dict(os.environ), gc.isenabled()
from cbslice_jax import audit, compare, discover, load, repair, steps
assert all(jax.config.values[name] == value for name, value in before[0].items())
assert (dict(os.environ), gc.isenabled()) == before[1:]
assert not {"flax", "orbax", "pandas", "matplotlib", "jinja2", "PIL"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_errors_that_rules_leave_do_not_outrank_them():
    """Once rules have claimed some classes' errors, "not those classes" looks like a rule for the rest."""
    rng = np.random.default_rng(0)
    labels = rng.integers(6, size=2000)
    concepts = np.column_stack([labels < 3, np.eye(6)[labels]]).astype(np.float32)
    is_wrong = rng.random(2000) < np.where(labels < 3, np.array([0.9, 0.5, 0.3, 0, 0, 0])[labels], 0.2)
    predictions = np.where(is_wrong, (labels + rng.integers(1, 6, 2000)) % 6, labels)
    logits = (6 * concepts - 3 + rng.normal(size=concepts.shape)).astype(np.float32)
    head = cb.LinearHead(np.eye(7, 6, -1, np.float32), inputs="logits")
    slices = cb.discover(KEY, head, logits, concepts, labels, predictions=predictions)
    assert (slices.evidence[:2] > 0).all()
