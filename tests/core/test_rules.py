import itertools
import math
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2_contingency

import cbslice_jax as cb
from cbslice_jax._core.rules.rules import as_facts
from cbslice_jax._core.rules.search import Conditions, contrast
from cbslice_jax._core.support.blocks import choose
from cbslice_jax._core.support.numerics import full_precision
from cbslice_jax._core.support.sharding import Devices

ROWS, CONCEPTS = 1200, 24
seeded = settings(max_examples=15, deadline=None, derandomize=True)


def rows_of_rules(concepts, is_error):
    facts, labels = as_facts(concepts), np.zeros(ROWS, np.int32)
    rules = jax.device_get(cb.find_rules(facts, labels, is_error, num_classes=2))
    return list(rules.matches(facts, labels).T[~rules.is_empty])


def test_contrast_is_half_the_g_statistic():
    for hits, size in itertools.product((8, 20), (20, 50)):
        table = [[hits, size - hits], [60 - hits, 940 - size + hits]]
        g = chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
        np.testing.assert_allclose(contrast(*jnp.float32([hits, size, 60, 1000])), g / 2, rtol=1e-4)
    assert contrast(*jnp.float32([1, 100, 60, 1000])) == 0


def test_contrast_keeps_its_precision_at_a_hundred_million_rows():
    table = np.array([[5_004_096, 44_995_904], [4_995_904, 45_004_096]])
    g = chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
    np.testing.assert_allclose(contrast(*jnp.float32([table[0, 0], 5e7, 1e7, 1e8])), g / 2, atol=0.02)


def test_the_search_keeps_to_its_memory_on_an_accelerator(monkeypatch):
    monkeypatch.setattr("cbslice_jax._core.support.blocks.on_cpu", lambda: False)

    @full_precision
    def search(bits):
        conditions = Conditions(bits, bits[1], jnp.arange(32 * bits.shape[1]), 112, 112, Devices())
        return conditions.search(
            bits[1:2], jnp.arange(32), lambda rule: rule.evidence, bits[0], jnp.zeros(4, int)
        )

    text = jax.jit(search).lower(jax.ShapeDtypeStruct((425, 10**5), jnp.uint32)).as_text()
    shapes = re.findall(r"tensor<([\dx]+)xui32>", text)
    assert max(4 * math.prod(map(int, shape.split("x"))) for shape in shapes) <= 2**28


@seeded
@given(st.integers(0, 999))
def test_a_failing_conjunction_is_found_and_unknowns_match_nothing(seed):
    rng = np.random.default_rng(seed)
    concepts = np.where(rng.random((ROWS, CONCEPTS)) < 0.1, np.nan, rng.random((ROWS, CONCEPTS)) < 0.4)
    group = (concepts[:, rng.choice(CONCEPTS, 3, replace=False)] == [1, 1, 0]).all(1)
    np.testing.assert_array_equal(rows_of_rules(concepts, group | (rng.random(ROWS) < 0.05))[0], group)


def test_two_failing_species_are_not_lumped_together():
    rng = np.random.default_rng(0)
    traits, species = np.float32(rng.random((30, CONCEPTS)) < 0.3), np.arange(ROWS) % 30
    traits[:, :2] = 0
    traits[[0, 1, 2], 0] = traits[[0, 1, 3], 1] = 1
    is_error = rng.random(ROWS) < np.where(species < 2, 0.8, 0.02)
    first, second, *_ = rows_of_rules(traits[species], is_error)
    assert {frozenset(species[first]), frozenset(species[second])} == {frozenset([0]), frozenset([1])}


def test_a_rule_that_was_found_within_one_class_names_it():
    rng = np.random.default_rng(0)
    facts, labels = as_facts(np.float32(rng.random((ROWS, CONCEPTS)) < 0.25)), np.int32(np.arange(ROWS) % 2)
    is_error = rng.random(ROWS) < np.select([labels == 1, facts[:, 3] == 1], [0.7, 0.3], 0.02)
    rules = jax.device_get(cb.find_rules(facts, labels, is_error, num_classes=2))
    assert [(rules.label[i], rules.terms(i)) for i in range(3)] == [(1, []), (0, [(3, True)]), (-1, [])]


def test_random_errors_seldom_get_a_seed():
    rng = np.random.default_rng(0)
    found = [
        rows_of_rules(np.float32(rng.random((ROWS, CONCEPTS)) < 0.4), rng.random(ROWS) < 0.1)
        for _ in range(30)
    ]
    assert sum(map(bool, found)) <= 3


@seeded
@given(st.integers(0, 300))
def test_the_sample_holds_distinct_errors_from_the_whole_range(num_errors):
    rng = np.random.default_rng(num_errors)
    is_error, index = rng.permutation(300) < num_errors, np.arange(300)
    sample, size = jax.jit(Devices().sample, static_argnums=2)(index, choose(is_error), 50)
    drawn = np.asarray(sample)[:size]
    assert len(set(drawn)) == min(num_errors, 50)
    assert is_error[drawn].all()
    assert np.diff(np.r_[0, np.cumsum(is_error)[drawn], num_errors]).max() <= 2 * -(-num_errors // 50)


@jax.jit
@full_precision
def counted(facts, labels, usable, is_error, numbers):
    conditions = Conditions.of(facts, labels, 3, 2, usable, choose(is_error & usable), Devices())
    return conditions.judge(numbers, conditions.errors)[:2], conditions.rules(numbers)


@seeded
@given(st.integers(0, 999), st.sampled_from([0, 0.03, 0.5, 1]))
def test_bitsets_count_what_brute_force_counts(seed, error_rate):
    rng = np.random.default_rng(seed)
    facts, labels = rng.integers(-1, 2, (1100, 3), np.int8), rng.integers(2, size=1100)
    usable, is_error = rng.random(1100) < 0.9, rng.random(1100) < error_rate
    numbers = np.column_stack([rng.integers(7, size=(20, 3)), rng.choice([0, 7, 8], 20)])
    (hits, size), rules = jax.device_get(counted(facts, labels, usable, is_error, numbers))
    meets = rules.matches(facts, labels) & usable[:, None]
    np.testing.assert_array_equal([hits, size], [meets[is_error].sum(0), meets.sum(0)])
    on_host = [rules.at(index).matches(facts, labels)[:, 0] for index in range(len(numbers))]
    np.testing.assert_array_equal(np.transpose(on_host), rules.matches(facts, labels))


def test_the_search_gives_the_same_rules_on_a_mesh():
    rng = np.random.default_rng(0)
    facts, labels = np.int8(rng.random((ROWS, CONCEPTS)) < 0.4), np.zeros(ROWS, np.int32)
    is_error = (facts[:, 2] > facts[:, 5]) | (rng.random(ROWS) < 0.05)
    rows, mask = cb.shard_rows(jax.make_mesh((8,), ("rows",)), (facts, labels, is_error))
    rules = jax.device_get(cb.find_rules(*rows, num_classes=2, mask=mask))
    assert rules.terms(0) == [(2, True), (5, False)]
    chex.assert_trees_all_equal(rules, jax.device_get(cb.find_rules(facts, labels, is_error, num_classes=2)))


def test_a_class_that_always_fails_shows_inside_a_rule_that_mostly_fails():
    rng = np.random.default_rng(0)
    facts, labels = np.int8(rng.random((ROWS, CONCEPTS)) < 0.4), np.int32(rng.random(ROWS) < 0.08)
    is_error = rng.random(ROWS) < np.where(facts[:, 0], np.where(labels, 1, 0.65), 0.2)
    rules = jax.device_get(cb.find_rules(facts, labels, is_error, num_classes=2))
    assert [(rules.label[i], rules.terms(i)) for i in range(2)] == [(1, [(0, True)]), (0, [(0, True)])]
