import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from cbslice_jax.auditing.confirmation import (
    confirm,
    log_correction,
    log_hypergeometric_tail,
    wilson_interval,
)
from cbslice_jax.auditing.rules import Rule
from cbslice_jax.core.rules.rules import as_facts
from tests.fixtures.toys import ERRORS, audited, toys


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.integers(0, 300), min_size=4, max_size=4).filter(lambda cells: sum(cells[:2])))
def test_the_test_and_interval_match_scipy(cells):
    errors, right, other_errors, _ = cells
    tail = log_hypergeometric_tail(errors, errors + right, errors + other_errors, sum(cells))
    fisher = stats.fisher_exact(np.reshape(cells, (2, 2)), alternative="greater")
    assert math.exp(tail) == pytest.approx(fisher.pvalue, rel=1e-6)
    interval = stats.binomtest(errors, errors + right).proportion_ci(method="wilson")
    assert wilson_interval(errors, errors + right) == pytest.approx(interval, abs=1e-6)


def test_the_corrections_of_all_possible_rules_share_one_budget():
    shares = []
    for label, *values in itertools.product([None, 0, 1, 2], *[[None, False, True]] * 5):
        terms = tuple((concept, value) for concept, value in enumerate(values) if value is not None)
        shares.append(math.exp(-log_correction(Rule(label, terms), concepts=5, classes=3)))
    assert 0.8 < sum(shares) <= 1


def test_twenty_rows_that_always_fail_are_confirmed_among_many_concepts_and_classes():
    concepts, labels = np.zeros((5000, 312), np.float32), np.zeros(5000, int)
    concepts[:20, :3] = 1
    is_error = np.arange(5000) < 750
    rule = Rule(0, ((0, True), (1, True), (2, True)))
    found = confirm(rule, np.arange(20), concepts, labels, is_error, 200, np.arange(5000))
    assert (found.rows, found.errors, found.coverage, found.confirmed) == (20, 20, 1, True)
    assert not confirm(rule, np.arange(100), concepts, labels, is_error, 200, np.arange(5000)).confirmed


def test_a_slice_is_not_confirmed_by_the_errors_of_another():
    labels, is_error = np.arange(2000) // 1000, np.arange(2000) < 200
    main, rest = (
        confirm(Rule(0, ()), members, np.zeros((2000, 1)), labels, is_error, 2, np.arange(2000))
        for members in np.split(np.arange(200), [190])
    )
    assert main.p_value == rest.p_value < 1e-6
    assert (main.confirmed, rest.confirmed) == (True, False)


def test_an_unknown_annotation_meets_no_term():
    facts, labels = as_facts(np.array([[0.9], [0.1], [np.nan]])), np.zeros(3, int)
    assert Rule(None, ((0, True),)).matches(facts, labels).tolist() == [True, False, False]
    assert Rule(None, ((0, False),)).matches(facts, labels).tolist() == [False, True, False]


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
