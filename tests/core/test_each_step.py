"""Each step of the default, on its own input and against an answer worked out in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import cbslice_jax as cb
from cbslice_jax import steps
from cbslice_jax._core.evidence.rule_test import Sizes, log_factor
from cbslice_jax._core.support.numerics import full_precision
from cbslice_jax._core.support.sharding import ONE_DEVICE
from tests.fixtures.planted import HEAD, WEIGHT, brute_force_change, planted

LOGITS, CONCEPTS, LABELS, GROUPS = planted()
PREDICTIONS = (expit(LOGITS) @ WEIGHT + HEAD.bias).argmax(1)
IS_ERROR, RARE = PREDICTIONS != LABELS, GROUPS == 0


@pytest.fixture(scope="module")
def outputs():
    @jax.jit
    @full_precision
    def run(*arrays):
        recipe, rows = cb.Config().recipe(), steps.Rows.checked(*arrays, None, None)
        data = steps.Data.screened(ONE_DEVICE, HEAD, rows, None, jnp.ones(len(LABELS), bool), True)
        selection = recipe.select(data)
        fit = recipe.form(jax.random.key(0), data, selection)
        members = steps.Members.of(data, selection, fit.model)
        explanation = recipe.explain(data, members)
        tested = recipe.confirm(data, members, explanation)
        return {
            "selection": selection,
            "narrow": steps.SelectByECTP(capacity=2, per_class=1)(data),
            "fit": fit,
            "assignment": members.assignment,
            "explanation": explanation,
            "tested": tested,
            "gain": recipe.rank(data, members, explanation._replace(confirmation=tested)),
        }

    found = jax.device_get(run(LOGITS, CONCEPTS, LABELS))
    return found | {"rare": np.bincount(found["assignment"][RARE & IS_ERROR]).argmax()}


def test_select_averages_ectp_and_keeps_the_concepts_that_the_head_reads(outputs):
    change = brute_force_change(lambda logits: expit(logits) @ WEIGHT + HEAD.bias, LOGITS[IS_ERROR])
    means = [change[LABELS[IS_ERROR] == label].mean(0) for label in range(3)]
    np.testing.assert_allclose(outputs["selection"].class_ectp, means, rtol=1e-3, atol=1e-5)
    assert sorted(outputs["narrow"].concepts) == [0, 1]


def test_form_gives_the_rare_group_its_rule_and_lowers_the_loss(outputs):
    meets = outputs["fit"].model.rules.matches(np.int8(CONCEPTS), LABELS)
    np.testing.assert_array_equal(meets[:, outputs["rare"]], RARE)
    assert outputs["fit"].losses.total[-1] < outputs["fit"].losses.total[0]


def test_explain_blames_the_misread_concept_first(outputs):
    keywords = jax.tree.map(lambda each: each[outputs["rare"]], outputs["explanation"].keywords)
    assert (keywords.concept[0], keywords.actual[0]) == (0, 1)
    assert keywords.predicted[0] == pytest.approx(expit(LOGITS[RARE & IS_ERROR, 0]).mean(), abs=0.01)


def test_confirm_is_fishers_test_against_the_rows_outside_confirmed_rules(outputs):
    tested, rules, rank = outputs["tested"], outputs["explanation"].rules, outputs["rare"]
    others = ~(rules.matches(np.int8(CONCEPTS), LABELS) & tested.confirmed & ~rules.is_empty).any(1)
    table = [np.bincount(IS_ERROR[rows], minlength=2)[::-1] for rows in (RARE, others)]
    factor = log_factor(len(rules.terms(rank)), 0, rules.label[rank] >= 0, Sizes(6, 0, 3))
    expected = np.log(stats.fisher_exact(table, alternative="greater").pvalue) + factor
    assert tested.p_value[rank] == pytest.approx(np.exp(expected), rel=0.01, abs=1e-37)
    assert tested.usual_rate[rank] == pytest.approx(IS_ERROR[others].mean())


def test_rank_counts_a_rules_errors_beyond_the_usual_rate(outputs):
    rate, usual = IS_ERROR[RARE].mean(), outputs["tested"].usual_rate[outputs["rare"]]
    assert outputs["gain"][outputs["rare"]] == pytest.approx(
        (rate - usual) * RARE.sum() * rate**0.5, rel=1e-4
    )
