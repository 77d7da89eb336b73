import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from cbslice_jax.auditing.confirmation import (
    Sizes,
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
        shares.append(math.exp(-log_correction(Rule(label, terms), Sizes(3, 2, 3))))
    assert 0.5 < sum(shares) <= 1


def test_twenty_rows_that_always_fail_are_confirmed_among_many_concepts_and_classes():
    concepts, labels = np.zeros((5000, 312), np.float32), np.zeros(5000, int)
    concepts[:20, :3] = 1
    is_error = np.arange(5000) < 750
    rule = Rule(0, ((0, True), (1, True), (2, True)))
    found = confirm(rule, as_facts(concepts), labels, is_error, np.arange(5000), Sizes(312, 0, 200))
    assert (found.rows, found.errors) == (20, 20)
    assert found.p_value < 0.05


def test_given_slices_are_judged_and_one_rule_is_one_finding():
    given = np.full(400, -1)
    given[:20], given[20:40], given[40:50] = 7, 3, 5
    found = {each["given"]: each for each in audited(assignment=given).to_dict()["slices"]}
    assert [found[number]["size"] for number in (7, 3, 5)] == [20, 20, 10]
    assert (found[3]["rule_rows"], found[3]["confirmed"], found[3]["kind"]) == (30, True, "rule")
    assert (found[5]["rule"], found[5]["error_rate"], found[5]["kind"]) == (None, None, "pattern")
    assert found[7]["cause"] == "head"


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
