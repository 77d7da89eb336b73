import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import cbslice_jax as cb
from cbslice_jax._audit.setting_apart import log_hypergeometric_tail
from cbslice_jax._core.evidence.confirm import wilson
from cbslice_jax._core.evidence.rule_test import PATTERNS_SHARE, Sizes, log_factor, log_fisher
from cbslice_jax._core.rules.rules import as_facts
from tests.fixtures.toys import ERRORS, audited, toys


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.integers(0, 300), min_size=4, max_size=4).filter(lambda cells: sum(cells[:2])))
def test_the_test_and_interval_match_scipy(cells):
    errors, right, other_errors, _ = cells
    tail = log_hypergeometric_tail(errors, errors + right, errors + other_errors, sum(cells))
    fisher = stats.fisher_exact(np.reshape(cells, (2, 2)), alternative="greater")
    assert math.exp(tail) == pytest.approx(fisher.pvalue, rel=1e-6)
    counts = np.float32([errors, errors + right, errors + other_errors, sum(cells)])
    is_excess = errors * sum(cells) > (errors + right) * (errors + other_errors)
    assert jax.jit(log_fisher)(*counts) == pytest.approx(tail if is_excess else 0, rel=1e-4, abs=1e-3)
    interval = stats.binomtest(errors, errors + right).proportion_ci(method="wilson")
    assert jax.jit(wilson)(counts[:1] / counts[1], counts[1:2])[0].tolist() == pytest.approx(
        interval, abs=1e-5
    )


def test_the_test_keeps_its_precision_at_ten_million_rows():
    exact = stats.hypergeom.logsf(101_999, 10**7, 10**6, 10**6)
    assert log_fisher(*jnp.float32([102_000, 1e6, 1e6, 1e7])) == pytest.approx(exact, abs=0.02)


def test_all_possible_rules_and_the_patterns_share_one_budget():
    shares = []
    for label, *values in itertools.product([None, 0, 1, 2], *[[None, False, True]] * 5):
        terms, tests = (sum(value is not None for value in some) for some in (values, values[3:]))
        if 0 < terms + (label is not None) <= 4:
            shares.append(math.exp(-log_factor(terms, tests, label is not None, Sizes(3, 2, 3))))
    assert 0.3 < sum(shares) <= 1 - PATTERNS_SHARE
    assert sum(1 / (2 * (t + 1) * (t + 2)) for t in [1, 2, 3, 4, 0, 1, 2, 3]) <= 1 - PATTERNS_SHARE


def test_twenty_rows_that_always_fail_are_confirmed_among_many_concepts_and_classes():
    log_p = log_fisher(*jnp.float32([20, 20, 750, 5000])) + log_factor(3, 0, True, Sizes(312, 0, 200))
    assert log_p < math.log(0.05)


def test_given_slices_are_judged_and_one_rule_is_one_finding():
    given = np.full(400, -1)
    given[:20], given[20:40], given[40:50] = 7, 3, 5
    found = {each["given"]: each for each in audited(assignment=given).to_dict()["slices"]}
    assert [found[number]["size"] for number in (7, 3, 5)] == [20, 20, 10]
    assert (found[3]["rule_rows"], found[3]["confirmed"], found[3]["kind"]) == (30, True, "rule")
    assert (found[5]["rule"], found[5]["kind"]) == (None, "pattern")
    assert found[7]["cause"] == "head"


def test_an_unknown_annotation_meets_no_term():
    facts, labels = as_facts(np.array([[0.9], [0.1], [np.nan]])), np.zeros(3, int)
    assert cb.Rules.one(-1, [(0, True)]).matches(facts, labels)[:, 0].tolist() == [True, False, False]
    assert cb.Rules.one(-1, [(0, False)]).matches(facts, labels)[:, 0].tolist() == [False, True, False]


def test_errors_at_random_are_rarely_confirmed():
    logits, concepts, labels = (toys()[key][ERRORS:] for key in ("concept_logits", "concepts", "labels"))
    runs, confirmed = 200, 0
    for rng in map(np.random.default_rng, range(runs)):
        broken = logits.copy()
        for row in rng.choice(len(labels), 30, replace=False):
            broken[row] = logits[rng.choice(np.flatnonzero(labels != labels[row]))]
        found = audited(concept_logits=broken, concepts=concepts, labels=labels, predictions=None).to_dict()
        assert found["errors"] == 30
        confirmed += any(each["confirmed"] for each in found["slices"])
    assert confirmed <= 0.05 * runs
